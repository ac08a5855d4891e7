//! `SYSFS_PATH`, `UVERBS_EMULATE` and `UVERBS_LOG`.

use uverbs::emulator::{Builder, Emulator, Model};
use uverbs::{Device, ErrorKind, devices};

use crate::assert_refused;
use crate::child::{is_child, rerun};
use crate::sysfs::tree;
use crate::sysfs_contents::MLX5;

/// Whether this is the child that has these devices in sysfs and this `UVERBS_EMULATE`.
fn with_devices(real: &[&str], emulate: &str) -> bool {
    if !is_child() {
        let root = tree(real);
        rerun(|child| {
            child
                .env("SYSFS_PATH", root.path())
                .env("UVERBS_EMULATE", emulate)
        });
    }
    is_child()
}

#[test]
fn the_emulator_never_stands_in_unasked() {
    if with_devices(&[], "") {
        assert!(devices().unwrap().is_empty());
        assert_refused(
            Device::first(),
            ErrorKind::NotFound,
            &["UVERBS_EMULATE=mlx5"],
        );
    }
}

#[test]
fn emulated_devices_follow_the_real_ones_and_stay_the_same() {
    if with_devices(&[MLX5], "mlx5, mthca-tavor,mlx5,mthca-arbel") {
        let list = devices().unwrap();
        let kinds: Vec<_> = list
            .iter()
            .map(|it| (it.driver(), it.is_emulated()))
            .collect();
        let (mlx5, mthca) = (("mlx5", true), ("mthca", true));
        assert_eq!(kinds, [("mlx5", false), mlx5, mthca, mlx5, mthca]);

        let mut names: Vec<_> = list.iter().map(Device::name).collect();
        names.sort_unstable();
        names.dedup();
        assert_eq!(names.len(), list.len());

        Emulator::of(&list[3]).unwrap().set_port_up(false);
        let is_up = |at: usize| {
            Device::find(list[at].name())
                .unwrap()
                .open()
                .unwrap()
                .default_port()
                .is_ok()
        };
        assert!(is_up(1) && !is_up(3));
    }
}

#[test]
fn a_forked_child_finds_the_devices_under_the_same_names() {
    if with_devices(&[], " TRUE , mthca-tavor") {
        let opens = || {
            ["mlx5_emu0", "mthca_emu1"]
                .map(|name| Device::find(name).and_then(|it| it.open()).is_ok())
        };
        assert_eq!(opens(), [true; 2]);
        #[allow(unsafe_code)]
        // SAFETY: this process runs only this test, and the child ends without unwinding.
        let status = unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::_exit((opens() != [true; 2]).into());
            }
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!(status, 0);
    }
}

#[test]
fn an_emulated_device_cannot_take_a_real_ones_name() {
    if with_devices(&[MLX5], "mlx5:name=mlx5_0") {
        let words = ["two devices", "mlx5_0", "UVERBS_EMULATE"];
        assert_refused(devices(), ErrorKind::InvalidInput, &words);
    }
}

#[test]
fn the_log_is_a_switch_and_a_wrong_value_is_named_once() {
    if is_child() {
        let emulator = Emulator::new(Model::Mlx5).unwrap();
        return drop([emulator.open().unwrap(), emulator.open().unwrap()]);
    }
    for (value, traces) in [
        (" Trace ", true),
        ("1", true),
        ("TRUE", true),
        ("0", false),
        (" ", false),
    ] {
        let log = rerun(|child| child.env("UVERBS_LOG", value));
        assert_eq!(log.contains("uverbs: "), traces, "{value:?}: {log}");
    }
    let log = rerun(|child| child.env("UVERBS_LOG", "loud"));
    let complaint = "uverbs: UVERBS_LOG must be trace, or 0 or 1, or false or true, not \"loud\"";
    assert_eq!(log.matches(complaint).count(), 1, "{log}");
}

#[test]
fn an_unknown_name_is_answered_with_the_known_ones() {
    if with_devices(&["efa0|231:4000|1", MLX5], "") {
        assert_refused(
            Device::find("mlx\n9"),
            ErrorKind::NotFound,
            &["'mlx\\n9'", "efa0, mlx5_0"],
        );
        assert_eq!(Device::first().unwrap().name(), "mlx5_0");
    }
}

#[test]
fn a_mistyped_model_fails_the_listing() {
    if with_devices(&[], "mlx5,mlx6") {
        assert_refused(
            devices(),
            ErrorKind::InvalidInput,
            &["\"mlx6\"", "mthca-tavor", "UVERBS_EMULATE"],
        );
    }
}

#[test]
fn an_entry_can_pick_the_address() {
    // Unique to this process, so that test runs side by side don't meet.
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let address = format!("127.{}.{middle}.{low}", high | 0x80);
    let builder: Builder = format!("mlx5@{address}").parse().unwrap();
    let context = builder.clone().build().unwrap().open().unwrap();
    assert_eq!(
        context.default_gid(1).unwrap().gid().to_ip().to_string(),
        address
    );

    assert_refused(builder.build(), ErrorKind::Busy, &[&address]);
    assert_refused(
        "mlx5@nowhere".parse::<Builder>(),
        ErrorKind::InvalidInput,
        &["\"nowhere\""],
    );
    let infiniband_only: Builder = "mthca-tavor@127.0.0.1".parse().unwrap();
    assert_refused(
        infiniband_only.build(),
        ErrorKind::InvalidInput,
        &["InfiniBand"],
    );
}

#[test]
fn the_trace_shows_each_command_with_its_result() {
    if is_child() {
        let emulator = Emulator::builder(Model::Mlx5).infiniband().build().unwrap();
        let context = emulator.open().unwrap();
        emulator.fail_command(0, libc::ENOMEM).unwrap();
        context.query_port(1).unwrap_err();
        eprintln!("commands: {}", emulator.counters().commands());
        return;
    }
    let log = rerun(|child| child.env("UVERBS_LOG", "trace"));
    for words in [
        "get_context(",
        "CORE_IN=ExQueryDevice { comp_mask: 0, reserved: 0 }) = ok(CORE_OUT=ExQueryDeviceResp {",
        "query_port(PORT_NUM=0x1) = ENOMEM",
    ] {
        assert!(log.contains(words), "no {words:?} in:\n{log}");
    }
    let (before, count) = log.split_once("commands: ").unwrap();
    let logged = before
        .lines()
        .filter(|line| !line.contains("mmap("))
        .count();
    assert_eq!(count.lines().next().unwrap(), logged.to_string());

    assert!(!rerun(|child| child).contains("uverbs: "));
}
