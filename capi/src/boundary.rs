//! The edge between C and Rust: failures become each verb's own convention, and panics stop here.

use std::ffi::c_int;
use std::fmt;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use uverbs::{ErrorKind, PostError, PostErrorKind};

use crate::cancel;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Why a verb failed.
pub(crate) enum Failure {
    Library(uverbs::Error),
    Post(PostErrorKind),
    /// The same, under the errno that the device's stock provider has for it.
    Renumbered(c_int, PostErrorKind),
    Errno(c_int, &'static str),
    /// An answer that programs expect, and that needs no explaining.
    Quiet(c_int),
    Unsupported(&'static str),
}

impl Failure {
    pub(crate) fn invalid(why: &'static str) -> Self {
        Self::Errno(libc::EINVAL, why)
    }

    pub(crate) fn errno(&self) -> c_int {
        match self {
            Self::Errno(errno, _) | Self::Renumbered(errno, _) | Self::Quiet(errno) => *errno,
            Self::Post(PostErrorKind::Full { .. } | PostErrorKind::NoSlots) => libc::ENOMEM,
            Self::Post(PostErrorKind::Unsupported) => libc::EOPNOTSUPP,
            Self::Post(_) => libc::EINVAL,
            Self::Unsupported(_) => libc::EOPNOTSUPP,
            Self::Library(error) => error.raw_os_error().unwrap_or(match error.kind() {
                ErrorKind::NotFound => libc::ENODEV,
                ErrorKind::PermissionDenied => libc::EACCES,
                ErrorKind::Unsupported => libc::EOPNOTSUPP,
                ErrorKind::InvalidInput | ErrorKind::InvalidState | ErrorKind::LimitExceeded => {
                    libc::EINVAL
                }
                ErrorKind::OutOfResources | ErrorKind::QueueFull => libc::ENOMEM,
                ErrorKind::Busy => libc::EBUSY,
                ErrorKind::TimedOut => libc::ETIMEDOUT,
                ErrorKind::Unreachable => libc::EHOSTUNREACH,
                _ => libc::EIO,
            }),
        }
    }

    /// Prints the message if `IBV_SHOW_WARNINGS` is set, then sets `errno` and returns it.
    #[cold]
    #[inline(never)]
    pub(crate) fn report(self) -> c_int {
        let errno = self.errno();
        let routine = matches!(self, Self::Quiet(_))
            || matches!(errno, libc::EAGAIN | libc::EINTR | libc::ENODATA);
        if !routine && std::env::var_os("IBV_SHOW_WARNINGS").is_some() {
            // One write keeps the line whole. There is nobody to tell if it fails.
            let line = format!("libibverbs: {self}\n");
            let _ = cancel::postponed(|| io::stderr().write_all(line.as_bytes()));
        }
        drop(self);
        // SAFETY: the address is that of this thread's `errno`.
        unsafe { *libc::__errno_location() = errno };
        errno
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(error) => error.fmt(f),
            Self::Post(kind) | Self::Renumbered(_, kind) => kind.fmt(f),
            Self::Quiet(errno) => io::Error::from_raw_os_error(*errno).fmt(f),
            Self::Errno(_, why) => f.write_str(why),
            Self::Unsupported(what) => write!(f, "{what} is not supported by the uverbs drop-in"),
        }
    }
}

impl From<uverbs::Error> for Failure {
    fn from(error: uverbs::Error) -> Self {
        Self::Library(error)
    }
}

impl From<uverbs::internal::providers::Error> for Failure {
    fn from(error: uverbs::internal::providers::Error) -> Self {
        Self::Library(error.into())
    }
}

impl<P> From<PostError<P>> for Failure {
    #[inline(always)]
    fn from(error: PostError<P>) -> Self {
        Self::Post(error.kind())
    }
}

/// Runs a verb of the data path. If it fails or panics, `failed` makes the result from the errno.
#[inline(always)]
pub(crate) fn guard_data_path<T>(
    failed: impl FnOnce(c_int) -> T,
    verb: impl FnOnce() -> Result<T>,
) -> T {
    let reported = AssertUnwindSafe(
        #[inline(always)]
        || verb().map_err(Failure::report),
    );
    catch_unwind(reported)
        .unwrap_or_else(|panic| Err(panicked(panic)))
        .unwrap_or_else(failed)
}

/// Runs any other verb, likewise.
pub(crate) fn guard<T>(failed: impl FnOnce(c_int) -> T, verb: impl FnOnce() -> Result<T>) -> T {
    cancel::postponed(|| guard_data_path(failed, verb))
}

#[cold]
#[inline(never)]
pub(crate) fn panicked(panic: Box<dyn std::any::Any + Send>) -> c_int {
    drop(panic);
    Failure::Errno(libc::EIO, "an internal error in uverbs").report()
}

/// The convention of constructors: the object, or null.
pub(crate) fn or_null<T>(verb: impl FnOnce() -> Result<*const T>) -> *const T {
    guard(|_| ptr::null(), verb)
}

/// The convention of most verbs: zero, or the errno.
pub(crate) fn or_errno(verb: impl FnOnce() -> Result<()>) -> c_int {
    guard(|errno| errno, || verb().map(|()| 0))
}

/// The same, on the data path.
#[inline(always)]
pub(crate) fn posted(verb: impl FnOnce() -> Result<()>) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        || verb().map(|()| 0),
    )
}

/// The convention of system calls: zero, or -1.
pub(crate) fn or_minus_one(verb: impl FnOnce() -> Result<()>) -> c_int {
    guard(|_| -1, || verb().map(|()| 0))
}

/// An argument that must not be null.
#[inline(always)]
pub(crate) fn required<T>(argument: Option<T>) -> Result<T> {
    match argument {
        Some(argument) => Ok(argument),
        None => Err(Failure::invalid("a required pointer is null")),
    }
}

/// Refuses a `comp_mask` or flags with bits outside `known`.
pub(crate) fn only(bits: impl Into<u64>, known: impl Into<u64>, what: &'static str) -> Result<()> {
    if bits.into() & !known.into() == 0 {
        Ok(())
    } else {
        Err(Failure::Unsupported(what))
    }
}

/// Refuses bits that no release of the stock library defines.
pub(crate) fn known(bits: impl Into<u64>, defined: impl Into<u64>) -> Result<()> {
    match bits.into() & !defined.into() {
        0 => Ok(()),
        _ => Err(Failure::invalid("there is no such flag or comp_mask")),
    }
}

/// A C array, whose pointer may be anything if it is empty.
///
/// # Safety
///
/// `start` is null, or points to `count` values that stay unchanged for `'a`.
#[inline(always)]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() || count > isize::MAX as usize / size_of::<T>() => Err(
            Failure::invalid("an array is null, or its length is negative"),
        ),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(start, count) }),
    }
}

/// Stores a structure that grows at its end, for a program whose header gives it `size` bytes.
///
/// # Safety
///
/// `to` is null, or `size` bytes may be written there.
pub(crate) unsafe fn store_sized<T>(value: &T, to: *mut u8, size: usize) -> Result<()> {
    let to = required(ptr::NonNull::new(to))?.as_ptr();
    // SAFETY: neither call goes past `size`, nor the copy past `value`.
    unsafe {
        to.write_bytes(0, size);
        to.copy_from_nonoverlapping(ptr::from_ref(value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure_in_the_verbs_own_convention() {
        assert!(or_null::<u8>(|| panic!()).is_null());
        assert_eq!(or_errno(|| panic!()), libc::EIO);
        assert_eq!(or_minus_one(|| panic!()), -1);
        assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::EIO));
    }

    #[test]
    fn a_structure_is_cut_or_padded_to_the_programs_size() {
        for (size, expected) in [(2, [1, 2, 9, 9, 9]), (4, [1, 2, 3, 0, 9])] {
            let mut bytes = [9; 5];
            // SAFETY: `bytes` is longer than `size`.
            assert!(unsafe { store_sized(&[1_u8, 2, 3], bytes.as_mut_ptr(), size) }.is_ok());
            assert_eq!(bytes, expected);
        }
    }
}
