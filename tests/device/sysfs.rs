//! Discovery in made-up sysfs trees.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;
use uverbs::internal::prelude::*;
use uverbs::{Device, ErrorKind};

use crate::assert_refused;
use crate::sysfs_contents::{self, MLX5, write_device};

/// A tree with these devices, whose units count from 4000.
pub(crate) fn tree(devices: &[&str]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (unit, contents) in (4000..).zip(devices) {
        write_device(root.path(), unit, contents.as_bytes());
    }
    root
}

fn list(root: &TempDir) -> Vec<Device> {
    Device::list_in_sysfs(root.path()).unwrap()
}

#[test]
fn a_device_tells_what_it_is_and_where_it_sits() {
    let root = tree(&[MLX5]);
    let device = &list(&root)[0];
    assert_eq!((device.name(), device.driver()), ("mlx5_0", "mlx5"));
    assert_eq!(u64::from(device.guid()), 0x0002_c903_0001_0203);
    assert_eq!(device.guid().to_string(), "0002:c903:0001:0203");
    assert_eq!(device.pci_address().unwrap(), "0000:3b:00.4000");
    assert_eq!(device.numa_node(), Some(1));
    assert!(device.is_supported() && !device.is_emulated());
}

#[test]
fn drivers_are_told_apart_without_netlink() {
    let arbel = MLX5
        .replace("mlx5_0", "ib0")
        .replace("1017", "6282")
        .replace("|1\n", "|-1\n");
    let arbel = arbel.replacen("|-1\n", "|1\n", 1);
    let root = tree(&[MLX5, &arbel, "soft|231:4002|2|0|1|rxe"]);
    let devices = list(&root);
    let drivers: Vec<_> = devices.iter().map(Device::driver).collect();
    assert_eq!(drivers, ["mlx5", "mthca", "rxe"]);
    assert_eq!(devices[1].numa_node(), None);
    assert_eq!(devices[2].pci_address(), None);
}

#[test]
fn a_machine_without_rdma_has_an_empty_list() {
    assert!(list(&tree(&[])).is_empty());
}

#[test]
fn a_broken_entry_hides_no_other_device() {
    let root = tree(&[
        "half|not a number|1",
        "../escape|231:1|1",
        "gone|231:1|1",
        MLX5,
    ]);
    fs::remove_dir_all(root.path().join("class/infiniband/gone")).unwrap();
    let devices = list(&root);
    assert_eq!(
        devices.iter().map(Device::name).collect::<Vec<_>>(),
        ["mlx5_0"]
    );
}

#[test]
fn a_pipe_in_place_of_an_attribute_does_not_block() {
    let root = tree(&["rxe0|231:4000|2"]);
    let pipe = root.path().join("class/infiniband/rxe0/node_guid");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RUSR).unwrap();
    assert_eq!(u64::from(list(&root)[0].guid()), 0);
}

#[test]
fn control_characters_in_a_name_are_escaped() {
    assert_eq!(
        list(&tree(&["a\x1b[2Jb|231:4000|1"]))[0].name(),
        "a\\u{1b}[2Jb"
    );
}

#[test]
fn a_missing_node_is_named_with_its_cure() {
    let root = tree(&[MLX5]);
    let words = ["mlx5_0", "--device /dev/infiniband/uverbs4000"];
    assert_refused(list(&root)[0].open(), ErrorKind::NotFound, &words);
}

#[test]
fn an_adapter_without_a_provider_is_named_with_its_driver() {
    let root = tree(&[&MLX5.replace("mlx5_0", "rdmap0s6").replace("15B3", "1D0F")]);
    symlink(
        "../../bus/pci/drivers/ena",
        root.path().join("devices/0000:3b:00.4000/driver"),
    )
    .unwrap();
    let device = &list(&root)[0];
    assert!(!device.is_supported());
    assert_refused(
        device.open(),
        ErrorKind::Unsupported,
        &["rdmap0s6", "(ena)", "mlx5, mthca, "],
    );
}

#[test]
fn arbitrary_contents_are_survived() {
    let mut random = fastrand::Rng::with_seed(1);
    for seed in sysfs_contents::seeds().iter().cycle().take(150) {
        let mut data = seed.clone();
        for _ in 0..random.usize(..6) {
            data[random.usize(..seed.len())] = random.u8(..);
        }
        sysfs_contents::check(&data);
    }
}
