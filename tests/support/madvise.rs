//! Stands in for the C library's `madvise` in this executable, to count a thread's
//! `MADV_DONTFORK` and `MADV_DOFORK` calls and to make a chosen one fail.

#![allow(unsafe_code, dead_code, reason = "not every test target counts")]

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
    /// The value of `CALLS` at which to fail, and the errno.
    static FAULT: Cell<Option<(u64, c_int)>> = const { Cell::new(None) };
}

/// How many such calls this thread has made.
pub(crate) fn madvise_calls() -> u64 {
    CALLS.get()
}

/// Makes this thread's `nth` such call from now fail with `errno`. The next call is the first; 0
/// withdraws the fault.
pub(crate) fn fail_madvise(nth: u64, errno: c_int) {
    FAULT.set(Some((CALLS.get().saturating_add(nth), errno)));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int {
    if matches!(advice, libc::MADV_DONTFORK | libc::MADV_DOFORK) {
        CALLS.set(CALLS.get() + 1);
        if let Some((_, errno)) = FAULT.get().filter(|&(at, _)| at == CALLS.get()) {
            nix::errno::Errno::set_raw(errno);
            return -1;
        }
    }
    // SAFETY: this is the call that the caller asked for.
    unsafe { libc::syscall(libc::SYS_madvise, start, len, c_long::from(advice)) as c_int }
}
