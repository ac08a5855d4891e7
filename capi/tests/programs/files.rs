//! `/dev/infiniband` and sysfs, as programs and shells see them.

use crate::sandbox::{ADDRESS, Sandbox, assert_has};

#[test]
#[ignore = "needs infiniband-diags and target/dist"]
fn ibstat_shows_an_active_port() {
    let sandbox = Sandbox::new();
    let active = ["State: Active", "Physical state: LinkUp"];
    for (devices, parts) in [
        (
            "mlx5",
            ["CA 'mlx5_emu0'", "Rate: 100", "Link layer: Ethernet"],
        ),
        (
            "mlx5:infiniband:name=ib0",
            ["CA 'ib0'", "CA type: MT4119", "Link layer: InfiniBand"],
        ),
    ] {
        assert_has(
            &sandbox.run(devices, "ibstat"),
            &[&active[..], &parts].concat(),
        );
    }
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn the_files_agree_with_the_verbs_and_all_else_is_as_before() {
    let sandbox = Sandbox::new();
    sandbox.compile("files", &["cc", "-libverbs"]);
    sandbox.run("mlx5:name=mlx5_0:pci=0000:3b:00.1:numa=1", "./files");
}

#[test]
#[ignore = "needs target/dist"]
fn a_shell_finds_its_way_about() {
    let sandbox = Sandbox::new();
    let shell = |script: &str| {
        sandbox.run(
            &format!("mlx5@{ADDRESS},mthca-arbel"),
            &format!("sh -ec '{script}'"),
        )
    };
    assert_eq!(shell("ls /dev/infiniband"), "rdma_cm\nuverbs0\nuverbs1\n");
    assert_has(&shell("ls -l /dev/infiniband/rdma_cm"), &["crw-rw-rw-"]);
    assert_eq!(
        shell("cd /sys/class/infiniband; cat */ports/1/state"),
        "4: ACTIVE\n".repeat(2)
    );
    assert_eq!(
        shell("ls /sys/class/infiniband/mlx5_emu0/device/net"),
        "eth0\n"
    );
    assert_eq!(
        shell("cat /sys/class/infiniband/mlx5_emu0/ports/1/gid_attrs/ndevs/3"),
        "eth0\n"
    );
    assert_eq!(
        shell("readlink -f /sys/class/infiniband/mthca_emu1/device"),
        "/sys/devices/pci0099:01/0099:01:00.0\n"
    );
    assert_has(
        &shell("grep -r ffff /sys/class/infiniband/mlx5_emu0/ports/1/gids"),
        &["gids/3:0000:0000:0000:0000:0000:ffff:c633:6401"],
    );
}

#[test]
#[ignore = "needs target/dist"]
fn real_devices_stay_visible() {
    let sandbox = Sandbox::new();
    sandbox.administer(
        "mount -t tmpfs tmpfs /sys/class; cd /sys/class; umask 022
         mkdir -p infiniband/rxe0 infiniband_verbs/uverbs0; echo real > infiniband/rxe0/node_desc",
    );
    let script = "sh -ec 'cd /sys/class; cat /sys/class/infiniband/*/node_desc; ls /sys/class/infiniband_verbs'";
    assert_eq!(
        sandbox.run("mlx5", script),
        "emulated mlx5_emu0\nreal\nabi_version\nuverbs0\nuverbs1\n"
    );
    assert_eq!(sandbox.run("", script), "real\nuverbs0\n");
}

#[test]
#[ignore = "needs target/dist"]
fn libc_is_left_alone_without_emulation() {
    let sandbox = Sandbox::new();
    let is_preloaded = |devices| {
        sandbox
            .run(devices, "cat /proc/self/maps")
            .contains("libuverbs-preload")
    };
    assert_eq!(
        ["mlx5", "", "false"].map(is_preloaded),
        [true, false, false]
    );
}
