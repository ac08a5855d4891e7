//! The one place where pages are hidden from, or shown to, forked children.
//!
//! Tests count the calls made here and make any one of them fail.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::ptr;

use rustix::mm::{self, Advice};

use crate::{Error, ErrorKind};

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
    /// The value of `CALLS` at which to fail, and how.
    static FAULT: Cell<Option<(u64, i32)>> = const { Cell::new(None) };
}

/// What a forked child gets of a range of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherit {
    /// `MADV_DONTFORK`
    Nothing,
    /// `MADV_DOFORK`
    Copy,
}

/// Advises the kernel on whole pages. On failure, it may have applied the advice to some of them.
pub(super) fn advise(pages: Range<usize>, inherit: Inherit) -> Result<(), i32> {
    let call = CALLS.get() + 1;
    CALLS.set(call);
    if let Some((_, errno)) = FAULT.get().filter(|&(at, _)| at == call) {
        return Err(errno);
    }
    let advice = match inherit {
        Inherit::Nothing => Advice::LinuxDontFork,
        Inherit::Copy => Advice::LinuxDoFork,
    };
    let start = ptr::without_provenance_mut(pages.start);
    // SAFETY: neither advice changes anything that this process can read or write.
    unsafe { mm::madvise(start, pages.len(), advice) }.map_err(|errno| errno.raw_os_error())
}

/// Whether every page of the range is mapped, which tells the two meanings of `ENOMEM` apart.
fn is_mapped(pages: Range<usize>) -> bool {
    let start = ptr::without_provenance_mut(pages.start);
    // SAFETY: on Linux, `MS_ASYNC` does nothing but check the range.
    unsafe { mm::msync(start, pages.len(), mm::MsyncFlags::ASYNC) }.is_ok()
}

/// Why `pages` could not be hidden from children.
pub(super) fn explain(pages: Range<usize>, errno: i32) -> Error {
    let (kind, cause) = match errno {
        libc::ENOMEM if !is_mapped(pages.clone()) => {
            (ErrorKind::InvalidInput, "part of the range is not mapped")
        }
        libc::ENOMEM | libc::EAGAIN => (
            ErrorKind::OutOfResources,
            "that splits a mapping, and the process has too many; raise the sysctl \
             vm.max_map_count, or register fewer and larger regions",
        ),
        _ => (ErrorKind::Other, "the kernel refused MADV_DONTFORK"),
    };
    Error::new(
        kind,
        format!("cannot protect {pages:#x?} from fork: {cause}"),
    )
    .with_errno(errno)
}

/// How many `MADV_DONTFORK` and `MADV_DOFORK` calls this thread has made.
pub fn madvise_calls() -> u64 {
    CALLS.get()
}

/// Makes this thread's `nth` such call from now fail with `errno`. The next call is the first; 0
/// withdraws the fault.
pub fn fail_madvise(nth: u64, errno: i32) {
    FAULT.set(Some((CALLS.get().saturating_add(nth), errno)));
}
