//! A port's counters, and the directory that they are in.

use std::fs;

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::{Device, ErrorKind};

use crate::sysfs::tree;
use crate::sysfs_contents::MLX5;
use crate::{assert_refused, exchange, until};

#[test]
fn every_number_is_read_and_nothing_else() {
    let root = tree(&[MLX5]);
    let device = &Device::list_in_sysfs(root.path()).unwrap()[0];
    let directory = device.sysfs_path().unwrap();
    assert_eq!(directory, root.path().join("class/infiniband/mlx5_0"));
    for (file, text) in [
        ("ports/1/counters/port_xmit_data", "18446744073709551615\n"),
        ("ports/1/counters/symbol_error", "N/A (no PMA)\n"),
        ("ports/1/hw_counters/lifespan", "10\n"),
        ("ports/1/hw_counters/out_of_buffer", "3\n"),
        ("hw_counters/completed_cmds", "0\n"),
    ] {
        let file = directory.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    let expected = [
        ("completed_cmds", 0),
        ("out_of_buffer", 3),
        ("port_xmit_data", u64::MAX),
    ];
    assert_eq!(
        device.counters(1).unwrap(),
        expected
            .map(|(name, value)| (name.to_owned(), value))
            .into()
    );
    assert_refused(
        device.counters(2),
        ErrorKind::NotFound,
        &["mlx5_0 has no port 2"],
    );
    drop(root);
    assert_refused(
        device.counters(1),
        ErrorKind::NotFound,
        &["cannot read the counters"],
    );
}

fn traffic_raises(device: &Device, counter: &str) {
    let before = device.counters(1).unwrap()[counter];
    let _ends = exchange(&device.open().unwrap().alloc_pd().unwrap(), || {});
    until(|| device.counters(1).unwrap()[counter] > before);
    assert_refused(device.counters(0), ErrorKind::NotFound, &["no port 0"]);
}

#[test]
fn an_emulated_port_counts_its_packets() {
    let device = Emulator::new(Model::Mlx5).unwrap().device();
    assert_eq!(device.sysfs_path(), None);
    traffic_raises(&device, "port_xmit_packets");
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn the_kernel_counts_rxes_packets() {
    traffic_raises(&Device::find("rxe0").unwrap(), "sent_pkts");
}
