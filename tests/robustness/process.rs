//! What the whole process holds, and a process of its own for a test that measures it.

use std::fs;

/// Runs the calling test's `body` in a process of its own, which tracks regions for fork.
pub(crate) fn alone(body: impl FnOnce()) {
    crate::isolation::isolated(&[("UVERBS_FORK", "always")], body);
}

pub(crate) fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").expect("procfs").count()
}

/// How many mappings are marked `MADV_DONTFORK`.
pub(crate) fn unforked_mappings() -> usize {
    let smaps = fs::read_to_string("/proc/self/smaps").expect("procfs");
    let flags = smaps.lines().filter(|line| line.starts_with("VmFlags:"));
    flags.filter(|line| line.contains(" dc")).count()
}

/// The anonymous memory in use. `statm` would count code too, and may be 32 pages off for each CPU.
pub(crate) fn resident_bytes() -> usize {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").expect("procfs");
    let line = rollup
        .lines()
        .find_map(|line| line.strip_prefix("Anonymous:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<usize>().ok());
    kibibytes.expect("a size") << 10
}
