//! The command needs no C library but libc.

use std::process::Command;

use crate::support::{UVERBS, run};

#[test]
#[ignore = "needs ldd"]
fn no_rdma_library_is_linked() {
    const RUNTIME: [&str; 5] = [
        "linux-vdso",
        "ld-linux",
        "libc.so",
        "libm.so",
        "libgcc_s.so",
    ];
    let outcome = run(Command::new("ldd").arg(UVERBS));
    for library in outcome.printed("libc.so").stdout.lines() {
        assert!(
            RUNTIME.iter().any(|name| library.contains(name)),
            "{library}"
        );
    }
}
