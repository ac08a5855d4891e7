//! `uverbs counters`, on a made-up sysfs tree and on an emulated device.

use std::fs;

use serde_json::{Value, json};

use crate::inspection::sysfs_with_unreachable_device;
use crate::support::{run, start, uverbs};

#[test]
fn counters_are_shown_once_or_as_they_change() {
    let root = sysfs_with_unreachable_device();
    let ports = root.path().join("class/infiniband/rxe9/ports");
    let set = |port: u8, name: &str, value: u64| {
        let folder = ports.join(format!("{port}/hw_counters"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(root.path().join("new"), format!("{value}\n")).unwrap();
        fs::rename(root.path().join("new"), folder.join(name)).unwrap();
    };
    let command = |flags: &str| {
        let mut command = uverbs(&format!("counters {flags}"));
        command.env("SYSFS_PATH", root.path());
        command
    };
    set(1, "sent_pkts", 5);
    set(2, "odd\x1b[2Jname", 1);
    set(2, "rcvd_pkts", 9);

    let table = run(&mut command(""));
    table
        .printed("rxe9    1     sent_pkts  5")
        .printed("rxe9    2     rcvd_pkts  9");
    assert!(!table.stdout.contains('\x1b'));
    let second: Value =
        serde_json::from_str(&run(&mut command("-d rxe9 -i 2 --json")).stdout).unwrap();
    let ports = json!([{ "port": 2, "counters": { "rcvd_pkts": 9 } }]);
    assert_eq!(second, json!([{ "name": "rxe9", "ports": ports }]));
    run(&mut command("-i 3")).refused(&["rxe9 has no port 3"]);
    run(&mut command("--watch 0")).refused(&["--watch", "100ms"]);

    let mut watch = start(&mut command("--watch 20ms"));
    let mut lines = start(&mut command("--json -i 1 -w 0.02"));
    let reading = r#"[{"name":"rxe9","ports":[{"port":1,"counters":{"sent_pkts":"#;
    watch.await_line("rxe9    1     sent_pkts  5");
    lines.await_line(&format!("{reading}5}}}}]}}]"));
    set(1, "sent_pkts", 12);
    assert!(
        watch
            .await_line("rxe9    1     sent_pkts  12")
            .contains("+7")
    );
    lines.await_line(&format!("{reading}12}}}}]}}]"));
}

#[test]
fn an_emulated_device_has_counters_too() {
    run(&mut uverbs("counters")).printed("port_xmit_packets");
}
