//! `pthread_cancel`, with which many programs stop a thread that waits for events.
//!
//! glibc cancels a thread by unwinding it out of a system call. That may pass through Rust frames
//! only if they have nothing to drop and catch nothing. So waiting for an event is the one place
//! where it can happen, and everywhere else it is postponed.

use std::ffi::{c_int, c_void};
use std::io;

use zerocopy::{FromBytes, IntoBytes};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C-unwind" {
    #[link_name = "read"]
    fn cancellable_read(fd: c_int, buffer: *mut c_void, size: usize) -> isize;
    fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
}

/// Reads one event, or gives an errno. The thread may be cancelled in here.
pub(crate) fn read<E: Copy + FromBytes + IntoBytes>(fd: c_int) -> Result<E, c_int> {
    let mut event = E::new_zeroed();
    let bytes = event.as_mut_bytes();
    // SAFETY: `bytes` is writable, and any bytes make an event.
    match usize::try_from(unsafe { cancellable_read(fd, bytes.as_mut_ptr().cast(), bytes.len()) }) {
        Ok(length) if length == size_of::<E>() => Ok(event),
        Ok(_) => Err(libc::EIO),
        Err(_) => Err(io::Error::last_os_error()
            .raw_os_error()
            .unwrap_or(libc::EIO)),
    }
}

/// Runs `action`, in which the thread can't be cancelled. `errno` stays as `action` leaves it.
pub(crate) fn postponed<T>(action: impl FnOnce() -> T) -> T {
    let mut before = 0;
    // SAFETY: the state is valid.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before) };
    let result = action();
    // SAFETY: glibc gave this state.
    unsafe { pthread_setcancelstate(before, &mut 0) };
    result
}
