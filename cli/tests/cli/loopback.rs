//! Both ends in one process, on emulated devices.

use std::process::Command;

use crate::support::{Outcome, UVERBS, run, uverbs};

const CHECKED: &str = "checked every byte";

fn loopback(flags: &str) -> Outcome {
    run(&mut uverbs(&format!("pingpong --loopback -n 20 {flags}")))
}

#[test]
fn with_no_device_it_says_so_and_runs_on_the_emulator() {
    let outcome = run(&mut uverbs("pingpong --loopback"));
    outcome
        .printed("8192000 bytes in")
        .printed("1000 iters in")
        .printed(", p99 ")
        .printed(CHECKED);
    // Nor is there a progress bar, since this is no terminal.
    assert_eq!(outcome.stderr.lines().count(), 1);
    assert!(
        outcome
            .stderr
            .starts_with("uverbs: no RDMA device found; using the emulated")
    );
}

#[test]
fn every_transport_runs_on_every_model() {
    for model in ["mlx5", "mthca-tavor", "mthca-arbel"] {
        for flags in ["rc", "uc", "ud", "rc --srq -e", "ud --srq -e"] {
            let line = format!("pingpong --loopback -n 20 -r 3 --transport {flags}");
            let outcome = run(uverbs(&line).env("UVERBS_EMULATE", model));
            assert_eq!(outcome.printed(CHECKED).stderr, "");
        }
    }
}

#[test]
fn an_efa_has_srd_and_ud_and_nothing_else_has_srd() {
    assert!(
        loopback("--transport srd")
            .printed(CHECKED)
            .stderr
            .contains("emulated efa")
    );
    let on = |model, flags| {
        let line = format!("pingpong --loopback -n 20 -r 3 --transport {flags}");
        run(uverbs(&line).env("UVERBS_EMULATE", model))
    };
    on("efa", "srd -e -s 8928").printed(CHECKED);
    on("efa", "ud").printed(CHECKED);
    on("efa", "srd -s 8929").refused(&["limit", "8928"]);
    on("efa", "rc").refused(&["SRD and UD", "not supported"]);
    on("mlx5", "srd").refused(&["SRD", "not supported"]);
}

#[test]
fn the_stock_flags_are_understood_in_both_forms() {
    loopback("-p 1 -i 1 -g 0 -s 100 -m 256 -r 1 -l 3 -e -c -N").printed("4000 bytes in");
    loopback("--port=1 --ib-port=1 --gid-idx=0 --size=100 --mtu=256 --rx-depth=1 --iters=5 --sl=3 --events --chk --new_send")
        .printed("1000 bytes in");
}

#[test]
fn messages_may_be_tiny_odd_or_large() {
    for size in [1, 1025, 300_001] {
        loopback(&format!("-n 3 -s {size}")).printed(&format!("{} bytes in", 6 * size));
    }
}

#[test]
fn messages_may_live_in_device_memory() {
    loopback("-j -s 1001").printed(CHECKED);
    loopback("-j --transport ud").printed(CHECKED);
    loopback("-j -s 10000000").refused(&["device memory", "limit"]);
}

#[test]
fn timestamps_give_the_adapters_own_intervals() {
    let outcome = loopback("-t");
    assert!(
        !outcome
            .printed("adapter clock cycles between receives")
            .stdout
            .contains("max 0\n")
    );
}

#[test]
fn prefetching_takes_the_page_faults_to_zero() {
    const NO_FAULTS: &str = "page faults on the emulated adapter: 0\n";
    for flag in ["-o", "-O"] {
        assert!(
            !loopback(flag)
                .printed("page faults")
                .stdout
                .contains(NO_FAULTS)
        );
        loopback(&format!("{flag} -P")).printed(NO_FAULTS);
    }
}

#[test]
#[ignore = "needs util-linux's script"]
fn a_terminal_gets_a_progress_bar() {
    let mut script = Command::new("script");
    script.args([
        "--quiet",
        "--return",
        "--command",
        r#""$PROGRAM" pingpong --loopback"#,
        "/dev/null",
    ]);
    script
        .env("PROGRAM", UVERBS)
        .env("TERM", "xterm")
        .env("SHELL", "/bin/sh");
    script.env("SYSFS_PATH", env!("CARGO_MANIFEST_DIR"));
    run(&mut script)
        .printed("/1000 round trips")
        .printed(CHECKED);
}
