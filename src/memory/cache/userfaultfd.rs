//! The userfaultfd calls that tell when watched memory goes away.
//!
//! Ranges are registered in write-protect mode and never protected. So no access to them ever
//! faults into user space, as it would in missing-page mode, yet the events come.

#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER, UFFDIO_ZEROPAGE};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};
use rustix::ioctl::{Opcode, Updater, ioctl};
use rustix::mm::UserfaultfdFlags;

// Macros of <linux/userfaultfd.h> that linux-raw-sys lacks.
const API: u64 = 0xAA;
const REGISTER_MODE_WP: u64 = 1 << 1;
const ZEROPAGE_MODE_DONTWAKE: u64 = 1 << 0;

#[derive(Debug)]
pub(super) struct Userfaultfd {
    fd: OwnedFd,
    /// Whether [`watch`](Self::watch) accepts more than private anonymous memory (Linux 5.19).
    pub(super) accepts_files: bool,
}

impl Userfaultfd {
    pub(super) fn open() -> Result<Self> {
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK;
        let user_mode_only = UserfaultfdFlags::from_bits_retain(linux::UFFD_USER_MODE_ONLY);
        // SAFETY: a new descriptor, through which no page is ever protected or given contents.
        let open = |flags| unsafe { rustix::mm::userfaultfd(flags) };
        // The flag is what lets an unprivileged process in, but Linux 5.10 doesn't know it.
        let fd = match open(flags | user_mode_only) {
            Err(Errno::INVAL) => open(flags),
            outcome => outcome,
        }?;

        let events = linux::UFFD_FEATURE_EVENT_UNMAP
            | linux::UFFD_FEATURE_EVENT_REMAP
            | linux::UFFD_FEATURE_EVENT_REMOVE;
        let mut api = linux::uffdio_api {
            api: API,
            features: events.into(),
            ioctls: 0,
        };
        // SAFETY: the argument is this ioctl's.
        unsafe { ioctl(&fd, Updater::<{ UFFDIO_API as Opcode }, _>::new(&mut api)) }?;
        let has = |feature: u32| api.features & u64::from(feature) != 0;
        if !has(linux::UFFD_FEATURE_PAGEFAULT_FLAG_WP) {
            return Err(Errno::OPNOTSUPP);
        }
        let accepts_files = has(linux::UFFD_FEATURE_WP_HUGETLBFS_SHMEM);
        Ok(Self { fd, accepts_files })
    }

    pub(super) fn watch(&self, pages: Range<usize>) -> Result<()> {
        let mut request = linux::uffdio_register {
            range: range(pages),
            mode: REGISTER_MODE_WP,
            ioctls: 0,
        };
        // SAFETY: the argument is this ioctl's, and in this mode the memory behaves as before.
        unsafe {
            ioctl(
                &self.fd,
                Updater::<{ UFFDIO_REGISTER as Opcode }, _>::new(&mut request),
            )
        }
    }

    pub(super) fn unwatch(&self, pages: Range<usize>) -> Result<()> {
        let mut pages = range(pages);
        // SAFETY: the argument is this ioctl's.
        unsafe {
            ioctl(
                &self.fd,
                Updater::<{ UFFDIO_UNREGISTER as Opcode }, _>::new(&mut pages),
            )
        }
    }

    /// Succeeds if `page` is watched and no event waits. `EAGAIN` if one does, else `ENOENT`.
    ///
    /// It asks for zeroes where there is no page, which changes nothing. `UFFDIO_WRITEPROTECT`
    /// gives the same answers, but rewrites the page table, splitting transparent huge pages.
    pub(super) fn probe(&self, page: Range<usize>) -> Result<()> {
        let mut request = linux::uffdio_zeropage {
            range: range(page),
            mode: ZEROPAGE_MODE_DONTWAKE,
            zeropage: 0,
        };
        // SAFETY: the argument is this ioctl's, and a missing anonymous page read as zeroes before.
        match unsafe {
            ioctl(
                &self.fd,
                Updater::<{ UFFDIO_ZEROPAGE as Opcode }, _>::new(&mut request),
            )
        } {
            Err(Errno::EXIST) => Ok(()),
            outcome => outcome,
        }
    }

    /// Sleeps until an event may be waiting.
    pub(super) fn wait(&self) -> Result<()> {
        rustix::event::poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], None).map(drop)
    }

    /// Reads one event, which lets the call that caused it return. Gives the range that is gone.
    pub(super) fn read(&self) -> Result<Range<usize>> {
        let mut bytes = [0u8; size_of::<linux::uffd_msg>()];
        rustix::io::read(self.fd.as_fd(), &mut bytes)?;
        // SAFETY: the message is made of integers, so any bytes are valid for it and for every
        // member of its union.
        let (start, end) = unsafe {
            let message: linux::uffd_msg = std::mem::transmute(bytes);
            let (moved, removed) = (message.arg.remap, message.arg.remove);
            match u32::from(message.event) {
                linux::UFFD_EVENT_REMAP => (moved.from, moved.from.saturating_add(moved.len)),
                linux::UFFD_EVENT_UNMAP | linux::UFFD_EVENT_REMOVE => (removed.start, removed.end),
                _ => (0, 0),
            }
        };
        Ok(start as usize..end as usize)
    }
}

fn range(pages: Range<usize>) -> linux::uffdio_range {
    linux::uffdio_range {
        start: pages.start as u64,
        len: pages.len() as u64,
    }
}
