//! The connection manager's descriptors.
//!
//! Each is a socket that the kernel refuses to write to, and that has permissions of its own. So
//! nothing here keeps a table, and `dup`, `close`, `poll` and `fork` need no stand-in.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::hooks::MANAGER_MODE;
use crate::next::{Outcome, errno, hooks, keeping_errno, set_errno, status};

/// The device number of its node. It is 0 until that has been opened.
static NUMBER: AtomicU64 = AtomicU64::new(0);

const NODE_MODE: u32 = libc::S_IFCHR | 0o666;

// A thread that waits for an event is often cancelled.
unsafe extern "C-unwind" {
    fn recv(fd: c_int, buffer: *mut c_void, size: usize, flags: c_int) -> isize;
    safe fn pause() -> c_int;
}

/// Turns `fd` into a descriptor of the connection manager. Returns 0 or an errno.
///
/// # Safety
///
/// `fd` is the caller's.
pub(crate) unsafe fn open(fd: c_int) -> c_int {
    let mut number = 0;
    // SAFETY: the caller's promise.
    let failure = hooks().map_or(libc::ENODEV, |hooks| unsafe {
        (hooks.open_manager)(fd, &mut number)
    });
    if failure == 0 {
        NUMBER.store(number, Relaxed);
    }
    failure
}

/// The type, permissions and device number to show in place of `mode`, if that is a manager's.
fn disguise(mode: u32) -> Option<(u32, u64)> {
    let number = NUMBER.load(Relaxed);
    (mode == MANAGER_MODE && number != 0).then_some((NODE_MODE, number))
}

/// Makes a manager's descriptor a character device in the result of `fstat`.
///
/// # Safety
///
/// `status` has been filled, if `outcome` is 0.
pub(crate) unsafe fn amend(outcome: c_int, status: *mut libc::stat) -> c_int {
    // SAFETY: the caller's promise.
    if let Some(status) = (outcome == 0).then(|| unsafe { &mut *status })
        && let Some(node) = disguise(status.st_mode)
    {
        (status.st_mode, status.st_rdev) = node;
    }
    outcome
}

/// The same for `statx`.
///
/// # Safety
///
/// As for [`amend`].
pub(crate) unsafe fn amend_statx(outcome: c_int, status: *mut libc::statx) -> c_int {
    // SAFETY: the caller's promise.
    if let Some(status) = (outcome == 0).then(|| unsafe { &mut *status })
        && let Some((mode, number)) = disguise(status.stx_mode.into())
    {
        status.stx_mode = mode as u16;
        (status.stx_rdev_major, status.stx_rdev_minor) = (libc::major(number), libc::minor(number));
    }
    outcome
}

/// Which of the manager's files `fd` is, if it is one.
fn identity(fd: c_int) -> Option<u64> {
    let status = status(fd).filter(|status| status.st_mode == MANAGER_MODE)?;
    Some(status.st_ino)
}

/// Follows up a `write` that has failed. If it was a command, runs that, and on success puts
/// `earlier_errno` back.
///
/// # Safety
///
/// The command's answer is stored wherever it points.
#[cold]
pub(crate) unsafe fn retry_as_command(
    fd: c_int,
    bytes: *const c_void,
    size: usize,
    earlier_errno: c_int,
) -> isize {
    let Some(file) = (errno() == libc::EPIPE).then(|| identity(fd)).flatten() else {
        return isize::FAILED;
    };
    let Some(hooks) = hooks() else {
        return isize::FAILED;
    };
    let mut has_waited = false;
    loop {
        // SAFETY: the caller's promise.
        let mut failure = unsafe { (hooks.command)(fd, bytes, size) };
        if failure == libc::EAGAIN {
            has_waited = true;
            // This blocks, restarts after a signal and is cancelled just as the device's `write`.
            // SAFETY: the buffer has that one byte.
            let peeked = unsafe { recv(fd, [0_u8].as_mut_ptr().cast(), 1, libc::MSG_PEEK) };
            if peeked >= 0 && identity(fd) == Some(file) {
                continue;
            }
            failure = if peeked < 0 { errno() } else { libc::EBADF };
        }
        return match failure {
            0 => {
                set_errno(earlier_errno);
                size as isize
            }
            libc::EAGAIN | libc::EINTR => isize::failure(failure),
            // Another thread has closed it. The kernel would go on waiting, and no event can come.
            _ if has_waited && identity(fd) != Some(file) => loop {
                pause();
            },
            _ => isize::failure(failure),
        };
    }
}

/// Follows up a `bind` that has failed, and says whether to try again.
///
/// RDMA's ports are apart from TCP's, but a listener takes the TCP port too, for peers elsewhere.
/// It gives way to a program that wants both, as UCX does.
///
/// # Safety
///
/// `address` was passed to that call.
#[cold]
pub(crate) unsafe fn make_room(fd: c_int, address: *const libc::sockaddr) -> bool {
    if errno() != libc::EADDRINUSE || NUMBER.load(Relaxed) == 0 {
        return false;
    }
    keeping_errno(|| {
        let (mut protocol, mut size) = (0, size_of::<c_int>() as libc::socklen_t);
        let value = (&raw mut protocol).cast();
        // SAFETY: `protocol` has that size.
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PROTOCOL, value, &mut size) };
        // SAFETY: the kernel took it as an IP address, and both families keep the port there.
        let port = || unsafe { address.cast::<libc::sockaddr_in>().read_unaligned() }.sin_port;
        protocol == libc::IPPROTO_TCP
            && hooks().is_some_and(|hooks| (hooks.release_tcp_port)(u16::from_be(port())))
    })
}
