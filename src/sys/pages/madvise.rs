//! The one place where pages are hidden from, or shown to, forked children.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use rustix::mm;

use crate::{Error, ErrorKind};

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
    let advice = match inherit {
        Inherit::Nothing => libc::MADV_DONTFORK,
        Inherit::Copy => libc::MADV_DOFORK,
    };
    let start = ptr::without_provenance_mut(pages.start);
    // Through libc, so that tests can interpose it.
    // SAFETY: neither advice changes anything that this process can read or write.
    match unsafe { libc::madvise(start, pages.len(), advice) } {
        0 => Ok(()),
        _ => Err(nix::errno::Errno::last_raw()),
    }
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
