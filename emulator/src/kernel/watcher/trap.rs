//! Makes the next access to a page wake a thread, through a userfaultfd.
//!
//! The page is discarded, so the access faults and waits. Nothing is read from the descriptor or
//! copied into the page: lifting the trap lets the fault finish as any other does.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use linux_raw_sys::general::{UFFD_USER_MODE_ONLY, uffdio_api, uffdio_range, uffdio_register};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER};
use rustix::ioctl::{Opcode, Updater, ioctl};
use rustix::mm::{Advice, UserfaultfdFlags, madvise, userfaultfd};

use crate::{Mapping, Result};

// Macros of <linux/userfaultfd.h> that linux-raw-sys lacks.
const UFFD_API: u64 = 0xaa;
const MODE_MISSING: u64 = 1 << 0;

/// It is readable while an access waits.
#[derive(Debug)]
pub(super) struct Trap(OwnedFd);

impl Trap {
    /// Fails where a sandbox or an old kernel forbids it.
    pub(super) fn open() -> Result<Self> {
        // `poll` works only on a descriptor that doesn't block.
        let privileged = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK;
        let unprivileged = privileged | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        // SAFETY: this only makes a descriptor, through which no page is ever given contents.
        let fd = unsafe { userfaultfd(unprivileged).or_else(|_| userfaultfd(privileged)) }?;
        let (trap, api, features, ioctls) = (Self(fd), UFFD_API, 0, 0);
        let handshake = uffdio_api {
            api,
            features,
            ioctls,
        };
        // SAFETY: the argument is this ioctl's.
        unsafe { trap.call::<{ UFFDIO_API as Opcode }, _>(handshake) }?;
        Ok(trap)
    }

    /// Erases `page`. Until [`lift`](Self::lift), whoever touches it waits.
    pub(super) fn set(&self, page: &Mapping) -> Result<()> {
        let request = uffdio_register {
            range: range(page),
            mode: MODE_MISSING,
            ioctls: 0,
        };
        // SAFETY: the argument is this ioctl's. A mapping is reached only by atomics and by the
        // program's own stores, so its contents may change at any time.
        unsafe {
            self.call::<{ UFFDIO_REGISTER as Opcode }, _>(request)?;
            madvise(page.as_ptr().cast(), page.size(), Advice::LinuxDontNeed)
        }
    }

    /// Lets accesses to `page` go on, whether or not the trap was set.
    pub(super) fn lift(&self, page: &Mapping) {
        // SAFETY: the argument is this ioctl's.
        let _ = unsafe { self.call::<{ UFFDIO_UNREGISTER as Opcode }, _>(range(page)) };
    }

    /// # Safety
    ///
    /// `T` is the argument of the ioctl `OPCODE`.
    unsafe fn call<const OPCODE: Opcode, T>(&self, mut argument: T) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ioctl(&self.0, Updater::<OPCODE, T>::new(&mut argument)) }
    }
}

impl AsFd for Trap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn range(page: &Mapping) -> uffdio_range {
    uffdio_range {
        start: page.as_ptr().addr() as u64,
        len: page.size() as u64,
    }
}
