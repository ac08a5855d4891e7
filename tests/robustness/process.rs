//! What the whole process holds, and a process of its own for a test that measures it.

use std::process::Command;
use std::{env, fs};

const ALONE: &str = "UVERBS_TEST_ALONE";

/// Runs `body` in a process that runs only the test `name`, which must be the caller.
pub(crate) fn alone(name: &str, body: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return body();
    }
    let output = Command::new(env::current_exe().expect("this executable"))
        .args(["--exact", name, "--include-ignored", "--nocapture"])
        .env(ALONE, "1")
        .env("UVERBS_FORK", "always")
        .output()
        .expect("this executable runs");
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    println!("{errors}");
    assert!(output.status.success() && out.contains("1 passed"), "{out}");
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
