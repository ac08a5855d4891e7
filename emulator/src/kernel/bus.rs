//! The process's memory as a device reaches it: by address, without trusting the address.
//!
//! Copies go through the kernel, so that a page that has gone gives an error and not a signal.
//! Which addresses the device may use is the promise of whoever called
//! [`File::ioctl`](crate::File::ioctl).

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::with_exposed_provenance_mut;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;

use crate::link::process;
use crate::memory::{Dma, Mapping};
use crate::transport::Denied;
use crate::{Errno, Result};

/// How many pages one call of `mincore` asks about.
const RESIDENCY_BATCH: usize = 4096;

/// The way from a device to the memory of its process.
#[derive(Debug)]
pub(crate) struct Bus {
    confinement: Option<Range<u64>>,
    /// A file to copy through, where `process_vm_readv` is filtered or missing (qemu-user).
    relay: Option<OwnedFd>,
    /// Whether the kernel can fault pages in on request: Linux 5.14 and later.
    can_populate: bool,
}

impl Bus {
    pub(crate) fn new(confinement: Option<Range<u64>>) -> Result<Self> {
        let page = Mapping::anonymous(page_size())?;
        let mut bus = Self {
            confinement,
            relay: None,
            can_populate: populate(page.address(), true).is_ok(),
        };
        if bus.copy(page.address(), page.address() + 1, 1).is_err() {
            bus.relay = Some(relay()?);
        }
        Ok(bus)
    }

    pub(crate) fn is_confined(&self) -> bool {
        self.confinement.is_some()
    }

    /// Refuses a range that wraps, or that leaves the confinement.
    pub(super) fn admit(&self, address: u64, length: u64) -> Result<()> {
        let end = address.checked_add(length).ok_or(Errno::FAULT)?;
        match &self.confinement {
            Some(allowed) if address < allowed.start || end > allowed.end => Err(Errno::FAULT),
            _ => Ok(()),
        }
    }

    /// Copies from an address that a command supplied.
    pub(crate) fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.admit(address, into.len() as u64)?;
        self.read_admitted(address, into)
    }

    /// Copies to an address that a command supplied.
    pub(crate) fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        self.admit(address, from.len() as u64)?;
        self.write_admitted(address, from)
    }

    fn read_admitted(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let destination = into.as_mut_ptr().expose_provenance() as u64;
        self.copy(destination, address, into.len())
    }

    fn write_admitted(&self, address: u64, from: &[u8]) -> Result<()> {
        let source = from.as_ptr().expose_provenance() as u64;
        self.copy(address, source, from.len())
    }

    fn copy(&self, to: u64, from: u64, length: usize) -> Result<()> {
        if length == 0 {
            return Ok(());
        }
        let (to, from) = (pointer(to), pointer(from));
        let whole = |copied: isize| match usize::try_from(copied) {
            Ok(copied) if copied == length => Ok(()),
            _ => Err(Errno::FAULT),
        };
        let Some(relay) = &self.relay else {
            let [to, from] = [to, from].map(|iov_base| libc::iovec {
                iov_base,
                iov_len: length,
            });
            // SAFETY: the kernel checks both ranges. The destination is a slice that the caller
            // lent, or memory that a command gave to the device.
            return whole(unsafe { libc::process_vm_readv(this_thread(), &to, 1, &from, 1, 0) });
        };
        // SAFETY: the kernel checks the source, and only reads it.
        whole(unsafe { libc::pwrite(relay.as_raw_fd(), from, length, 0) })?;
        // SAFETY: as for `process_vm_readv` above.
        whole(unsafe { libc::pread(relay.as_raw_fd(), to, length, 0) })
    }

    /// Checks what pinning would: that all of `pages` is mapped, and with the right protection.
    ///
    /// Only the first and the last page are tried for protection, since that faults them in.
    pub(super) fn probe(&self, pages: Range<u64>, writable: bool) -> Result<()> {
        self.residency(pages.clone(), |_, _| ())?;
        if self.can_populate {
            populate(pages.start, writable)?;
            let last = pages.end - page_size() as u64;
            if last != pages.start {
                populate(last, writable)?;
            }
        }
        Ok(())
    }

    /// Tells `visit` of each page in `pages` whether it is in memory. Fails at a hole.
    pub(super) fn residency(
        &self,
        pages: Range<u64>,
        mut visit: impl FnMut(u64, bool),
    ) -> Result<()> {
        let page = page_size();
        let mut resident = [0; RESIDENCY_BATCH];
        for start in pages.clone().step_by(RESIDENCY_BATCH * page) {
            let length = (pages.end - start).min((RESIDENCY_BATCH * page) as u64) as usize;
            // SAFETY: `resident` has a byte for each page, and the pages aren't touched.
            if unsafe { libc::mincore(pointer(start), length, resident.as_mut_ptr()) } != 0 {
                return Err(Errno::FAULT);
            }
            for (address, state) in (start..start + length as u64).step_by(page).zip(&resident) {
                visit(address, state & 1 != 0);
            }
        }
        Ok(())
    }
}

/// A region's addresses were admitted when it was made, or are the device's own pages.
impl Dma for Bus {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Denied> {
        self.read_admitted(address, into).map_err(|_| Denied)
    }

    fn write(&self, address: u64, from: &[u8]) -> Result<(), Denied> {
        self.write_admitted(address, from).map_err(|_| Denied)
    }

    fn admits(&self, address: u64, length: u64) -> bool {
        self.admit(address, length).is_ok()
    }
}

/// The calling thread's id. The process's own names no memory once its first thread has exited.
fn this_thread() -> libc::pid_t {
    thread_local! {
        /// With the process that it was asked in.
        static THREAD: Cell<(u32, libc::pid_t)> = const { Cell::new((0, 0)) };
    }
    let process = process::id();
    if THREAD.get().0 != process {
        THREAD.set((process, rustix::thread::gettid().as_raw_nonzero().get()));
    }
    THREAD.get().1
}

fn relay() -> Result<OwnedFd> {
    memfd_create("uverbs-emulator", MemfdFlags::CLOEXEC)
}

fn pointer(address: u64) -> *mut c_void {
    with_exposed_provenance_mut(address as usize)
}

fn populate(page: u64, writable: bool) -> Result<()> {
    let advice = match writable {
        true => Advice::LinuxPopulateWrite,
        false => Advice::LinuxPopulateRead,
    };
    // SAFETY: populating a page changes nothing that a program can read from it.
    unsafe { madvise(pointer(page), page_size(), advice) }.map_err(|_| Errno::FAULT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_of_copying_survive_a_fault() {
        let page = Mapping::anonymous(page_size()).unwrap();
        for relay in [None, Some(relay().unwrap())] {
            let mut bus = Bus::new(None).unwrap();
            bus.relay = relay.or(bus.relay);
            let (sent, mut received) = ([bus.relay.is_some().into(), 7], [0; 2]);
            bus.write(page.address(), &sent).unwrap();
            bus.read(page.address(), &mut received).unwrap();
            assert_eq!(received, sent);
            assert_eq!(bus.write(8, &sent), Err(Errno::FAULT));
            assert_eq!(bus.read(8, &mut received), Err(Errno::FAULT));
        }
    }
}
