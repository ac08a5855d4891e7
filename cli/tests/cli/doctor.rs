//! `uverbs doctor`: each fault is found, and comes with its cure.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::inspection::sysfs_with_unreachable_device;
use crate::support::{UVERBS, eventually, on_real_devices, run, uverbs};

/// Checks that the report has a line with this verdict and all of `words`, and that only a report
/// without faults ends in success.
#[track_caller]
fn assert_finds(command: &mut Command, verdict: &str, words: &[&str]) {
    let outcome = run(command);
    let matches =
        |line: &str| line.starts_with(verdict) && words.iter().all(|word| line.contains(word));
    assert!(outcome.stdout.lines().any(matches), "{outcome:#?}");
    assert_eq!(
        outcome.status,
        Some(outcome.stdout.contains("FAULT").into())
    );
}

fn doctor_in(sysfs: &Path) -> Command {
    let mut command = uverbs("doctor");
    command.env("SYSFS_PATH", sysfs);
    command
}

#[test]
fn a_missing_module_is_named() {
    let root = tempfile::tempdir().unwrap();
    assert_finds(
        &mut doctor_in(root.path()),
        "FAULT",
        &["rdma link add", "UVERBS_EMULATE"],
    );

    let function = root.path().join("bus/pci/devices/0000:3b:00.0");
    fs::create_dir_all(&function).unwrap();
    fs::write(function.join("vendor"), "0x15b3\n").unwrap();
    assert_finds(&mut doctor_in(root.path()), "FAULT", &["modprobe mlx5_ib"]);

    fs::create_dir_all(root.path().join("class/infiniband/mlx5_0")).unwrap();
    assert_finds(
        &mut doctor_in(root.path()),
        "FAULT",
        &["modprobe ib_uverbs"],
    );
}

#[test]
fn a_missing_node_is_named() {
    let root = sysfs_with_unreachable_device();
    assert_finds(
        &mut doctor_in(root.path()),
        "FAULT",
        &["--device /dev/infiniband/uverbs4000"],
    );
}

#[test]
fn an_emulated_device_is_examined_too() {
    assert_finds(
        uverbs("doctor").env("UVERBS_EMULATE", "mlx5"),
        "ok",
        &["GID", "RoCE v2"],
    );
}

#[test]
fn a_mistyped_variable_is_a_fault() {
    assert_finds(
        uverbs("doctor").env("UVERBS_FORK", "often"),
        "FAULT",
        &["fork", "often"],
    );
    assert_finds(
        uverbs("doctor").env("UVERBS_EMULATE", "mlx6"),
        "FAULT",
        &["mlx6"],
    );
}

#[test]
#[ignore = "needs the lab"]
fn the_kernel_lab_is_healthy_but_for_its_mtu() {
    run(&mut on_real_devices("doctor"))
        .printed("/dev/infiniband/uverbs1")
        .printed("::ffff:192.0.2.2");
    assert_finds(
        &mut on_real_devices("doctor"),
        "warning",
        &["1024 of 4096", "mtu 4200"],
    );
}

#[test]
#[ignore = "needs the lab"]
fn kernel_limits_are_named_with_their_cures() {
    let mut limited = Command::new("prlimit");
    limited.args([
        "--memlock=65536",
        "setpriv",
        "--bounding-set=-ipc_lock",
        UVERBS,
        "doctor",
    ]);
    assert_finds(
        &mut limited,
        "FAULT",
        &["64 KiB", "ulimit -l", "--ulimit", "LimitMEMLOCK"],
    );

    let mut confined = Command::new("strace");
    confined.args([
        "-f",
        "-o",
        "/dev/null",
        "-e",
        "inject=userfaultfd:error=EPERM",
        UVERBS,
        "doctor",
    ]);
    assert_finds(&mut confined, "warning", &["userfaultfd", "seccomp"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_kernel_port_that_is_down_or_unroutable_is_named() {
    let admin = |line: &str| {
        let (program, arguments) = line.split_once(' ').unwrap();
        run(Command::new(program).args(arguments.split(' '))).printed("");
    };
    let report = || run(&mut on_real_devices("doctor")).stdout;

    admin("ip link add sick0 type veth peer name sick1");
    admin("rdma link add sick type rxe netdev sick0");
    let down = report();
    admin("ip link set sick0 up");
    admin("ip link set sick1 up");
    let unroutable = eventually("a GID", || {
        Some(report()).filter(|text| text.contains("fe80"))
    });
    admin("rdma link delete sick");
    admin("ip link delete sick0");

    assert!(
        down.contains("FAULT") && down.contains("port 1 is down"),
        "{down}"
    );
    assert!(unroutable.contains("ip address add"), "{unroutable}");
}

#[test]
#[ignore = "needs the lab"]
fn kernel_5_10_needs_fork_protection() {
    assert_finds(
        &mut on_real_devices("doctor"),
        "ok",
        &["hidden from children"],
    );
    assert_finds(
        on_real_devices("doctor").env("UVERBS_FORK", "never"),
        "warning",
        &["unset UVERBS_FORK"],
    );
}
