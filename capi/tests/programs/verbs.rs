//! The stock tools that use verbs alone, with the flags that recipes give them.

use crate::sandbox::{Port, Sandbox, assert_has};

const PORT: Port = Port::Tcp(18515);

/// Checks that a benchmark printed a row of results that begins with `first`.
#[track_caller]
pub(crate) fn assert_reports(output: &str, first: &str) {
    let mut rows = output.lines().map(|row| row.split_whitespace().next());
    assert!(rows.any(|word| word == Some(first)), "{output}");
}

fn pingpong(sandbox: &Sandbox, devices: &str, line: &str) {
    let line = format!("{line} -n 20 -c -e");
    for output in sandbox.exchange(devices, &line, PORT, &format!("{line} 127.0.0.1")) {
        assert_has(&output, &["20 iters in"]);
        assert!(!output.contains("invalid data"), "{output}");
    }
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn infiniband_needs_no_flags() {
    let sandbox = Sandbox::new();
    let client = "ibv_rc_pingpong 127.0.0.1";
    for output in sandbox.exchange("mlx5:infiniband", "ibv_rc_pingpong", PORT, client) {
        assert_has(&output, &["1000 iters in"]);
    }
    for devices in ["mlx5:infiniband", "mthca-tavor", "mthca-arbel"] {
        for program in ["ibv_rc_pingpong", "ibv_ud_pingpong"] {
            pingpong(&sandbox, devices, program);
        }
    }
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn the_names_and_gid_indices_of_recipes_work() {
    let sandbox = Sandbox::new();
    for (index, kind) in ["rc", "rc", "ud", "rc"].into_iter().enumerate() {
        let line = format!("ibv_{kind}_pingpong -d mlx5_0 -g {index}");
        pingpong(&sandbox, "mlx5:name=mlx5_0", &line);
    }
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn a_wrong_variable_is_explained_to_a_c_program() {
    let sandbox = Sandbox::new();
    for (setting, parts) in [
        ("UVERBS_EMULATE=mlx6", ["UVERBS_EMULATE", "mthca-tavor"]),
        (
            "UVERBS_EMULATE=mlx5:mtu=9000",
            ["UVERBS_EMULATE", "2048 or 4096"],
        ),
        (
            "UVERBS_FORK=often",
            ["UVERBS_FORK", "auto, always or never"],
        ),
        ("UVERBS_LOG=debug", ["UVERBS_LOG", "trace"]),
    ] {
        let line = format!("env -u IBV_SHOW_WARNINGS {setting} ibv_devices");
        let (_, output) = sandbox.spawn("", &line).finish();
        let complaints: Vec<_> = output
            .lines()
            .filter(|it| it.starts_with("uverbs: "))
            .collect();
        assert_eq!(complaints.len(), 1, "{output}");
        assert_has(complaints[0], &parts);
    }
}

#[test]
#[ignore = "needs ibverbs-utils, tshark and target/dist"]
fn a_setting_captures_packets_that_tshark_decodes() {
    let sandbox = Sandbox::new();
    for (link, flags) in [("roce", "-g 0"), ("infiniband", "")] {
        let devices = format!("mlx5:{link}:pcap={link}@1.pcap");
        pingpong(&sandbox, &devices, &format!("ibv_rc_pingpong {flags}"));
        let columns = "-T fields -e _ws.col.Info -e _ws.malformed";
        let rows = sandbox.run("", &format!("tshark -r {link}@1.pcap {columns}"));
        assert_has(&rows, &["RC Send First", "RC Send Last", "RC Acknowledge"]);
        assert!(!rows.to_lowercase().contains("malformed"), "{rows}");
    }
}
