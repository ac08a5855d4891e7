//! With no RDMA device: C programs under `uverbs run --emulate`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::process::Library::{Emulating, Ours, Stock};
use crate::process::dist;
use crate::{program, tools};

const MODELS: [&str; 3] = ["mlx5", "mthca-tavor", "mthca-arbel"];

fn on_each_model(test: &str) {
    for model in MODELS {
        program::tests(Emulating(model), &[test])
            .env(&[("IBV_SHOW_WARNINGS", "1")])
            .run();
    }
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn devinfo_describes_each_model() {
    for (model, part) in MODELS.into_iter().zip([0x1017, 0x5a44, 0x6282]) {
        let output = Emulating(model).launch("ibv_devinfo").args(["-v"]).run();
        for expected in [
            &format!("vendor_part_id:\t\t\t{part}\n"),
            "PORT_ACTIVE (4)",
            "GID[  0]",
        ] {
            assert!(output.contains(expected), "no {expected:?} in {output}");
        }
    }
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn every_transport_moves_checked_data() {
    on_each_model("loopback");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn lists_may_mix_kinds_of_request_and_stop_at_a_bad_one() {
    on_each_model("lists");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn the_extended_verbs_and_thread_domains_work() {
    on_each_model("extended");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn data_arrives_under_the_variables_of_libmlx5() {
    let variables = [
        ("MLX5_SINGLE_THREADED", "1"),
        ("MLX5_CQE_SIZE", "128"),
        ("MLX5_SCATTER_TO_CQE", "1"),
    ];
    program::tests(Emulating("mlx5"), &["loopback", "extended"])
        .env(&variables)
        .run();
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn eight_threads_on_shared_queues_lose_no_completion() {
    on_each_model("threads");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn each_verb_fails_in_its_own_convention() {
    on_each_model("conventions");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn events_name_their_objects_and_destruction_waits_for_them() {
    on_each_model("events");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn windows_device_memory_and_on_demand_paging_work() {
    program::tests(Emulating("mlx5"), &["memory"]).run();
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn what_we_lack_is_refused_and_explained_on_request() {
    let refusals = |variables| {
        program::tests(Emulating("mlx5"), &["refusals"])
            .env(variables)
            .spawn()
            .succeed()
            .stderr()
    };
    assert_eq!(refusals(&[]), "");
    let warnings = refusals(&[("IBV_SHOW_WARNINGS", "1")]);
    for expected in ["mlx5dv_devx_alloc_uar is not supported", "limit"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn fork_protection_is_opt_in() {
    let fork = |variables| {
        program::tests(Emulating("mlx5"), &["fork"])
            .env(variables)
            .run()
    };
    let protected = "enabled absent present, late ibv_fork_init: 0\n";
    assert_eq!(fork(&[("UVERBS_FORK", "always")]), protected);
    let by_default = fork(&[]);
    let asked = [
        fork(&[("CALL_FORK_INIT", "1")]),
        fork(&[("IBV_FORK_SAFE", "1")]),
    ];
    if by_default.starts_with("unneeded") {
        assert_eq!(
            by_default,
            "unneeded present present, late ibv_fork_init: 0\n"
        );
        assert_eq!(asked, [by_default.as_str(); 2]);
    } else {
        assert_eq!(
            by_default,
            "disabled present present, late ibv_fork_init: 22\n"
        );
        assert_eq!(asked, [protected; 2]);
    }
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn the_helper_functions_give_what_the_stock_ones_give() {
    for variables in [&[][..], &[("SYSFS_PATH", "/somewhere/else//")]] {
        let [stock, ours] =
            [Stock, Ours].map(|library| program::tests(library, &["helpers"]).env(variables).run());
        assert_eq!(ours, stock);
    }
}

#[test]
#[ignore = "needs valgrind, a C compiler, libibverbs-dev and target/dist"]
fn valgrind_finds_no_error_and_no_leak() {
    let flags = [
        "--error-exitcode=1",
        "--leak-check=full",
        "--errors-for-leak-kinds=definite",
        "--fair-sched=yes",
        concat!(
            "--suppressions=",
            env!("CARGO_MANIFEST_DIR"),
            "/../tests/valgrind.supp"
        ),
    ];
    for model in MODELS {
        let valgrind = Emulating(model)
            .launch("valgrind")
            .args(flags)
            .args([program::path()]);
        valgrind
            .args(["loopback", "extended", "conventions", "events"])
            .args((model == "mlx5").then_some("memory"))
            .run();
    }
}

#[test]
#[ignore = "needs ibverbs-utils, perftest and target/dist"]
fn stock_tools_talk_between_two_processes() {
    let (server, client) = ((Emulating("mlx5"), ""), (Emulating("mlx5"), "127.0.0.1"));
    for flags in ["-e", "-N -t", "-j", "-o -P"] {
        tools::pingpong(&format!("ibv_rc_pingpong -g 0 {flags}"), server, client);
    }
    tools::perftest("ib_write_bw", server, client);
}

#[test]
#[ignore = "needs target/dist"]
fn run_passes_on_arguments_and_status_and_explains_its_own_failures() {
    let run = |args: &[&str]| {
        let output = Command::new(dist().join("bin/uverbs"))
            .arg("run")
            .args(args)
            .output()
            .unwrap();
        let text = [output.stdout, output.stderr].concat();
        (
            output.status.code().unwrap(),
            String::from_utf8(text).unwrap(),
        )
    };
    assert_eq!(
        run(&["sh", "-c", "echo \"$0\"; exit 7", "a $b --help"]),
        (7, "a $b --help\n".to_owned())
    );

    let (status, message) = run(&["--", "no-such\x1bprogram"]);
    assert_eq!((status, message.lines().count()), (127, 1));
    assert!(
        message.contains("no-such") && !message.contains('\x1b'),
        "{message}"
    );

    let (status, message) = run(&["--emulate", "mlx9", "true"]);
    assert!(status != 0 && message.contains("mthca-tavor"), "{message}");
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn run_names_an_adapter_that_has_no_provider_and_goes_on() {
    let sysfs = tempfile::tempdir().unwrap();
    let devices = || {
        let launch = Emulating("mlx5").launch("ibv_devices");
        let variables = [("SYSFS_PATH", sysfs.path().to_str().unwrap())];
        launch.env(&variables).spawn().succeed()
    };
    assert_eq!(devices().stderr(), "");

    let (verbs, device) = ("class/infiniband_verbs/uverbs0", "class/infiniband/irdma0");
    for folder in [verbs, &format!("{device}/device")] {
        fs::create_dir_all(sysfs.path().join(folder)).unwrap();
    }
    for (file, text) in [
        ("ibdev", "irdma0"),
        ("abi_version", "5"),
        ("dev", "231:192"),
    ] {
        fs::write(sysfs.path().join(verbs).join(file), text).unwrap();
    }
    symlink(
        "drivers/ice",
        sysfs.path().join(device).join("device/driver"),
    )
    .unwrap();
    let process = devices();
    let (listed, warning) = (process.stdout(), process.stderr());
    assert!(
        listed.contains("mlx5") && !listed.contains("irdma0"),
        "{listed}"
    );
    assert_eq!(warning.lines().count(), 1, "{warning}");
    for expected in ["won't see irdma0", "(ice) has no provider", "mlx5"] {
        assert!(warning.contains(expected), "{warning}");
    }
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn the_tree_works_when_moved_and_a_lone_command_says_what_is_missing() {
    let elsewhere = tempfile::Builder::new()
        .prefix("two words")
        .tempdir()
        .unwrap();
    let copy = |folder| {
        assert!(
            Command::new("cp")
                .arg("-a")
                .arg(dist().join(folder))
                .arg(elsewhere.path())
                .status()
                .unwrap()
                .success()
        )
    };
    let devices = || {
        Command::new(elsewhere.path().join("bin/uverbs"))
            .args(["run", "--emulate", "mlx5", "ibv_devices"])
            .output()
            .unwrap()
    };
    copy("bin");
    let lone = devices();
    assert!(
        !lone.status.success()
            && String::from_utf8_lossy(&lone.stderr).contains("cargo xtask install --prefix"),
        "{lone:?}"
    );
    copy("lib");
    let moved = devices();
    assert!(
        moved.stderr.is_empty() && String::from_utf8_lossy(&moved.stdout).contains("mlx5"),
        "{moved:?}"
    );
}
