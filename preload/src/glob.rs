//! `glob`, which inside libc reads folders by calls that no library can replace.

use std::ffi::{CStr, c_char, c_int, c_void};

use crate::path::is_candidate;

type Status = unsafe extern "C-unwind" fn(*const c_char, *mut libc::stat) -> c_int;

/// glibc's `glob_t`, whose last five fields count under `GLOB_ALTDIRFUNC`.
#[repr(C)]
pub(crate) struct Glob {
    _count: usize,
    _paths: *mut *mut c_char,
    _offset: usize,
    flags: c_int,
    closedir: Option<unsafe extern "C" fn(*mut libc::DIR) -> c_int>,
    readdir: Option<unsafe extern "C" fn(*mut libc::DIR) -> *mut libc::dirent>,
    opendir: Option<unsafe extern "C-unwind" fn(*const c_char) -> *mut c_void>,
    lstat: Option<Status>,
    stat: Option<Status>,
}

const _: () = assert!(size_of::<Glob>() == size_of::<libc::glob_t>());

/// Calls `glob` with the flags that it needs to see emulated files.
///
/// # Safety
///
/// The arguments are those of `glob`.
pub(crate) unsafe fn expand(
    pattern: *const c_char,
    flags: c_int,
    glob: *mut Glob,
    call: impl Fn(c_int) -> c_int,
) -> c_int {
    let is_ours_to_change =
        !pattern.is_null() && !glob.is_null() && flags & libc::GLOB_ALTDIRFUNC == 0;
    // SAFETY: the caller's promise.
    if !is_ours_to_change || !is_candidate(unsafe { CStr::from_ptr(pattern) }) {
        return call(flags);
    }
    // SAFETY: the caller lends the struct. These fields are unused without the flag, and `glob`
    // sets `flags` when it succeeds.
    unsafe {
        (*glob).closedir = Some(libc::closedir);
        (*glob).readdir = Some(libc::readdir);
        (*glob).opendir = Some(crate::opendir);
        (*glob).lstat = Some(crate::lstat);
        (*glob).stat = Some(crate::stat);
        let outcome = call(flags | libc::GLOB_ALTDIRFUNC);
        if outcome == 0 {
            (*glob).flags &= !libc::GLOB_ALTDIRFUNC;
        }
        outcome
    }
}
