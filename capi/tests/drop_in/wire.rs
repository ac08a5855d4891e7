//! C programs on the emulator's links between processes.

use crate::process::Library::Emulating;
use crate::process::dist;
use crate::{program, tools};

fn ends(model: &'static str) -> (tools::End<'static>, tools::End<'static>) {
    ((Emulating(model), ""), (Emulating(model), "127.0.0.1"))
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_device_works_after_main_has_called_pthread_exit() {
    program::tests(Emulating("mlx5"), &["leader-exit"]).run();
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_dead_peer_is_reported_although_its_child_lives() {
    for model in ["mlx5", "mthca-arbel"] {
        program::tests(Emulating(model), &["orphan"]).run();
    }
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn stock_ping_pongs_need_no_flags_on_infiniband() {
    for (model, transport) in [("mthca-tavor", "rc"), ("mthca-arbel", "ud")] {
        let (server, client) = ends(model);
        tools::pingpong(&format!("ibv_{transport}_pingpong"), server, client);
    }
}

#[test]
#[ignore = "needs perftest and target/dist"]
fn perftest_gets_one_event_for_each_read() {
    let (server, client) = ends("mlx5");
    tools::perftest("ib_read_lat -e", server, client);
}

#[test]
#[ignore = "needs strace and target/dist"]
fn messages_in_the_librarys_own_buffers_cost_no_system_call() {
    const ROUNDS: usize = 5000;
    for model in ["mlx5", "mthca-arbel"] {
        let output = std::process::Command::new("strace")
            .arg(dist().join("bin/uverbs"))
            .args(["pingpong", "--loopback", "-n", &ROUNDS.to_string()])
            .env("UVERBS_EMULATE", model)
            .env("SYSFS_PATH", env!("CARGO_MANIFEST_DIR"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        // Some machines can't read the clock without one.
        let trace = String::from_utf8_lossy(&output.stderr);
        let calls = trace.lines().filter(|it| !it.starts_with("clock_gettime"));
        assert!(calls.count() < ROUNDS / 2, "{model}");
    }
}
