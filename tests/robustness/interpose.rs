//! Stands in for the C library's `ioctl`, `mmap` and `munmap` in this executable, to count a
//! thread's mappings and to make its chosen call fail.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_ulong, c_void};
use std::thread::LocalKey;

use uverbs_abi::ioctl::RDMA_VERBS_IOCTL;

/// How many calls are still to succeed, if one is then to fail.
pub(crate) type Countdown = LocalKey<Cell<Option<u64>>>;

thread_local! {
    pub(crate) static IOCTL: Cell<Option<u64>> = const { Cell::new(None) };
    pub(crate) static MMAP: Cell<Option<u64>> = const { Cell::new(None) };
    /// Mappings made, less those removed.
    pub(crate) static MAPPINGS: Cell<i64> = const { Cell::new(0) };
}

fn fails(countdown: &'static Countdown) -> bool {
    let left = countdown.get();
    countdown.set(left.and_then(|left| left.checked_sub(1)));
    if left == Some(0) {
        nix::errno::Errno::ENOMEM.set();
    }
    left == Some(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    if request as u32 == RDMA_VERBS_IOCTL && fails(&IOCTL) {
        return -1;
    }
    // SAFETY: this is the call that the caller asked for.
    unsafe { libc::syscall(libc::SYS_ioctl, c_long::from(fd), request, argument) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(
    address: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    if fails(&MMAP) {
        return libc::MAP_FAILED;
    }
    let [protection, flags, fd] = [protection, flags, fd].map(c_long::from);
    // SAFETY: as above.
    let start = unsafe {
        libc::syscall(
            libc::SYS_mmap,
            address,
            length,
            protection,
            flags,
            fd,
            offset,
        )
    };
    MAPPINGS.set(MAPPINGS.get() + i64::from(start != -1));
    std::ptr::with_exposed_provenance_mut(start as usize)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(address: *mut c_void, length: usize) -> c_int {
    MAPPINGS.set(MAPPINGS.get() - 1);
    // SAFETY: as above.
    unsafe { libc::syscall(libc::SYS_munmap, address, length) as c_int }
}
