//! What the lab's emulated ConnectX has counted, which its configuration space tells.

#![allow(dead_code, reason = "each suite uses its own part")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(crate) const DEVICE: &str = "/sys/class/infiniband/mlx5_0/device";

/// The fields of `uverbs_pci::Counters`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counters {
    pub(crate) commands: u32,
    pub(crate) refused: u32,
    pub(crate) doorbells: u32,
    pub(crate) stores: u32,
    pub(crate) pushed_wqes: u32,
    pub(crate) page_faults: u32,
    pub(crate) uars: u32,
}

/// The read follows every store that was made before it.
pub(crate) fn counters() -> Counters {
    const OFFSET: u64 = 0xe0;
    let space = File::open(Path::new(DEVICE).join("config")).expect("the lab's mlx5 device");
    let mut words = [[0; 4]; 7];
    space
        .read_exact_at(words.as_flattened_mut(), OFFSET)
        .expect("root's rights");
    let [
        commands,
        refused,
        doorbells,
        stores,
        pushed_wqes,
        page_faults,
        uars,
    ] = words.map(u32::from_le_bytes);
    Counters {
        commands,
        refused,
        doorbells,
        stores,
        pushed_wqes,
        page_faults,
        uars,
    }
}

/// How far `counter` moves during `work`.
pub(crate) fn counted(counter: fn(Counters) -> u32, work: impl FnOnce()) -> u32 {
    let before = counter(counters());
    work();
    counter(counters()).wrapping_sub(before)
}

pub(crate) fn is_roce() -> bool {
    Path::new(DEVICE).join("net").exists()
}

/// The flag that gives a ping-pong the GID of 192.0.2.1, if the port has it.
pub(crate) fn gid_flag() -> &'static str {
    if is_roce() { "-g 3" } else { "" }
}
