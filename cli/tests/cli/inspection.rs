//! `uverbs devices`, `uverbs info` and `uverbs completions`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{on_real_devices, run, uverbs};

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&run(command).printed("[").stdout).unwrap()
}

/// A sysfs tree with one device, whose node no machine has.
pub(crate) fn sysfs_with_unreachable_device() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let chardev = root.path().join("class/infiniband_verbs/uverbs4000");
    fs::create_dir_all(root.path().join("class/infiniband/rxe9")).unwrap();
    fs::create_dir_all(&chardev).unwrap();
    for (name, text) in [("ibdev", "rxe9"), ("dev", "231:4000"), ("abi_version", "2")] {
        fs::write(chardev.join(name), text).unwrap();
    }
    root
}

#[test]
fn with_no_device_the_emulator_is_shown_and_announced() {
    let outcome = run(&mut uverbs("devices"));
    outcome
        .printed("DEVICE")
        .printed("mlx5 (emulated)")
        .printed("active  Ethernet  100 Gb/s");
    assert!(
        outcome
            .stderr
            .contains("no RDMA device found; using the emulated")
    );
    run(&mut uverbs("info"))
        .printed("max_qp_wr")
        .printed("(RoCE v2, default)");
}

#[test]
fn json_describes_each_device_and_port() {
    let emulate = ("UVERBS_EMULATE", "mlx5,mthca-arbel");
    let list = json_of(uverbs("devices --json").envs([emulate]));
    assert_eq!(
        (&list[0]["driver"], &list[1]["driver"]),
        (&json!("mlx5"), &json!("mthca"))
    );
    assert_eq!(
        (&list[1]["emulated"], &list[1]["error"]),
        (&json!(true), &Value::Null)
    );
    assert_eq!(list[1]["ports"][0]["link_layer"], "InfiniBand");

    let name = list[1]["name"].as_str().unwrap();
    let info = json_of(uverbs(&format!("info --json -d {name} -i 1")).envs([emulate]));
    assert_eq!(
        (info.as_array().unwrap().len(), &info[0]["name"]),
        (1, &json!(name))
    );
    assert_eq!(info[0]["odp_explicit"], false);
    assert_eq!(info[0]["ports"][0]["gids"][0]["type"], "InfiniBand");
}

#[test]
fn a_device_that_cannot_be_opened_hides_no_other() {
    let root = sysfs_with_unreachable_device();
    let run = |line| {
        run(uverbs(line)
            .env("SYSFS_PATH", root.path())
            .env("UVERBS_EMULATE", "mlx5"))
    };
    let cure = "--device /dev/infiniband/uverbs4000";
    assert!(
        run("devices")
            .printed("rxe9")
            .printed("(emulated)")
            .stderr
            .contains(cure)
    );

    let info = run("info");
    info.refused(&["rxe9", cure]);
    assert!(info.stdout.contains("max_qp_wr"));
}

#[test]
fn a_wrong_device_port_or_shell_is_refused() {
    run(&mut uverbs("info -d mlx9_9")).refused(&["mlx9_9"]);
    run(&mut uverbs("info -i 7")).refused(&["no port 7"]);
    run(&mut uverbs("info -i 256")).refused(&["256"]);
    run(uverbs("devices").env("UVERBS_EMULATE", "mlx6")).refused(&["mlx6", "UVERBS_EMULATE"]);
    run(&mut uverbs("completions sh")).refused(&["bash"]);
}

#[test]
fn completions_know_the_subcommands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        run(&mut uverbs(&format!("completions {shell}")))
            .printed("doctor")
            .printed("loopback");
    }
}

/// A value of `ibv_devinfo`'s, without the number in brackets that may follow it.
fn spelled_alike(text: &str) -> String {
    let word = text
        .split(" (")
        .next()
        .unwrap()
        .trim_start_matches("PORT_")
        .to_lowercase();
    let hex = word
        .strip_prefix("0x")
        .and_then(|digits| u64::from_str_radix(digits, 16).ok());
    hex.map_or(word, |number| number.to_string())
}

#[test]
#[ignore = "needs the lab"]
fn info_agrees_with_ibv_devinfo_on_the_kernel() {
    let stock = run(Command::new("ibv_devinfo").args(["-v", "-d", "rxe1"]));
    let lines = stock.printed("hca_id").stdout.lines();
    let mut stock_fields: BTreeMap<_, _> = lines
        .filter_map(|line| line.split_once(':'))
        .map(|(key, value)| (key.trim(), value.trim()))
        .collect();
    stock_fields.insert("name", stock_fields["hca_id"]);
    stock_fields.insert("device_cap_flags", stock_fields["device_cap_flags_ex"]);

    let device = &json_of(&mut on_real_devices("info --json -d rxe1"))[0];
    let port = &device["ports"][0];
    let mut compared = 0;
    for (key, ours) in [device, port]
        .into_iter()
        .flat_map(|object| object.as_object().unwrap())
    {
        let ours = match ours {
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => continue,
        };
        if let Some(theirs) = stock_fields.get(key.as_str()) {
            assert_eq!(spelled_alike(&ours), spelled_alike(theirs), "{key}");
            compared += 1;
        }
    }
    assert!(compared >= 49, "only {compared} fields were compared");

    let gids = port["gids"].as_array().unwrap();
    assert_eq!(
        gids.len(),
        stock_fields
            .keys()
            .filter(|key| key.starts_with("GID["))
            .count()
    );
    for gid in gids {
        let text = |key: &str| gid[key].as_str().unwrap();
        let key = format!("GID[{:3}]", gid["index"].as_u64().unwrap());
        assert_eq!(
            stock_fields[key.as_str()],
            format!("{}, {}", text("gid"), text("type"))
        );
    }

    let number = |key, unit| {
        stock_fields[key]
            .split(unit)
            .next()
            .unwrap()
            .trim()
            .parse::<f64>()
            .unwrap()
    };
    assert_eq!(
        port["rate_mbps"].as_f64().unwrap(),
        number("active_width", "X") * number("active_speed", "G") * 1e3
    );
    assert_eq!(
        device["odp_explicit"],
        stock.stdout.contains("ODP_SUPPORT\n")
    );
}
