//! The one place where pages are hidden from, or shown to, forked children.
//!
//! Tests count the calls made here and make any one of them fail.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::ptr;

use rustix::io::Errno;
use rustix::mm::{self, Advice};

use crate::{Error, ErrorKind};

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
    /// The value of `CALLS` at which to fail, and how.
    static FAULT: Cell<Option<(u64, Errno)>> = const { Cell::new(None) };
}

/// What a forked child gets of a range of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inherit {
    /// `MADV_DONTFORK`
    Nothing,
    /// `MADV_DOFORK`
    Copy,
}

/// Advises the kernel on whole pages. On failure, it may have applied the advice to some of them.
pub(crate) fn advise(pages: Range<usize>, inherit: Inherit) -> Result<(), Errno> {
    let call = CALLS.get() + 1;
    CALLS.set(call);
    if let Some((_, errno)) = FAULT.get().filter(|&(at, _)| at == call) {
        return Err(errno);
    }
    let advice = match inherit {
        Inherit::Nothing => Advice::LinuxDontFork,
        Inherit::Copy => Advice::LinuxDoFork,
    };
    // SAFETY: neither advice changes anything that this process can read or write.
    unsafe {
        mm::madvise(
            ptr::without_provenance_mut(pages.start),
            pages.len(),
            advice,
        )
    }
}

/// Whether every page of the range is mapped, which tells the two meanings of `ENOMEM` apart.
pub(crate) fn is_mapped(pages: Range<usize>) -> bool {
    let start = ptr::without_provenance_mut(pages.start);
    // SAFETY: on Linux, `MS_ASYNC` does nothing but check the range.
    unsafe { mm::msync(start, pages.len(), mm::MsyncFlags::ASYNC) }.is_ok()
}

/// Why `pages` could not be hidden from children.
pub(crate) fn explain(pages: Range<usize>, errno: Errno) -> Error {
    let (kind, cause) = match errno {
        Errno::NOMEM if !is_mapped(pages.clone()) => {
            (ErrorKind::InvalidInput, "part of the range is not mapped")
        }
        Errno::NOMEM | Errno::AGAIN => (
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
    .with_errno(errno.raw_os_error())
}

/// How many `MADV_DONTFORK` and `MADV_DOFORK` calls this thread has made.
#[doc(hidden)]
pub fn madvise_calls() -> u64 {
    CALLS.get()
}

/// Makes this thread's `nth` such call from now fail with `errno`. The next call is the first; 0
/// withdraws the fault.
#[doc(hidden)]
pub fn fail_madvise(nth: u64, errno: i32) {
    let errno = Errno::from_io_error(&std::io::Error::from_raw_os_error(errno));
    FAULT.set(errno.map(|errno| (CALLS.get().saturating_add(nth), errno)));
}
