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

pub(crate) fn resident_bytes() -> usize {
    let statm = fs::read_to_string("/proc/self/statm").expect("procfs");
    let pages = statm
        .split(' ')
        .nth(1)
        .and_then(|pages| pages.parse::<usize>().ok());
    pages.expect("a page count") * rustix::param::page_size()
}
