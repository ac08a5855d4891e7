//! Whole pages that the library maps for an adapter to use. They share no page with the heap.

#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use super::DontFork;
use crate::sys::{Epoch, page_size};
use crate::{Error, ErrorKind, Result};

/// The size of the pages behind [`Mapping::huge`], which x86-64 and aarch64 both have.
const HUGE_PAGE_SHIFT: u8 = 21;

/// Whole pages: zeroed and anonymous, unless they are a device's.
///
/// A forked child never unmaps them: it may not have inherited them, and may have put something
/// else at their address.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
    mapping: Option<MmapRaw>,
    /// Counted with the users' marks, so that releasing one of those can't expose these pages.
    mark: Option<DontFork>,
    epoch: Epoch,
}

// SAFETY: `start` only repeats the address of `mapping`, which is `Send`.
unsafe impl Send for Mapping {}
// SAFETY: as above; nothing here reads or writes the pages.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Ordinary pages that hold at least `len` bytes.
    pub(crate) fn new(len: usize) -> Result<Self> {
        Self::map(MmapOptions::new(), len, page_size()).map_err(|error| {
            let cure = "the process is out of memory, address space or mappings (vm.max_map_count)";
            refusal(len, &error, cure)
        })
    }

    /// 2 MiB pages that hold at least `len` bytes.
    pub(crate) fn huge(len: usize) -> Result<Self> {
        let mut options = MmapOptions::new();
        options.huge(Some(HUGE_PAGE_SHIFT));
        Self::map(options, len, 1 << HUGE_PAGE_SHIFT).map_err(|error| {
            let cure = "too few 2 MiB pages are free; raise the sysctl vm.nr_hugepages";
            refusal(len, &error, cure)
        })
    }

    /// Pages that no child inherits, for rings, doorbell records and bounce buffers.
    pub(crate) fn unforked(len: usize) -> Result<Self> {
        Self::new(len)?.hide_from_children()
    }

    /// Takes over a mapping of a device, which no child then inherits.
    pub(crate) fn of_device(mapping: MmapRaw) -> Result<Self> {
        Self::own(mapping).hide_from_children()
    }

    fn hide_from_children(mut self) -> Result<Self> {
        let start = self.start.addr().get();
        let end = (start + self.len).next_multiple_of(page_size());
        self.mark = Some(DontFork::new(start..end)?);
        Ok(self)
    }

    fn map(mut options: MmapOptions, len: usize, page_size: usize) -> io::Result<Self> {
        let len = len
            .checked_next_multiple_of(page_size)
            .filter(|&len| len > 0 && isize::try_from(len).is_ok())
            .ok_or(rustix::io::Errno::INVAL)?;
        Ok(Self::own(options.len(len).map_anon()?.into()))
    }

    fn own(mapping: MmapRaw) -> Self {
        Self {
            // The kernel never picks address zero.
            start: NonNull::new(mapping.as_mut_ptr()).unwrap_or(NonNull::dangling()),
            len: mapping.len(),
            mapping: Some(mapping),
            mark: None,
            epoch: Epoch::current(),
        }
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The form in which providers hold their rings and registers.
    pub(crate) fn into_pages(self) -> uverbs_providers::Pages {
        // SAFETY: the pages stay mapped while `self` lives, which lends no reference to them.
        unsafe { uverbs_providers::Pages::new(self.start, self.len, self) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(mark) = self.mark.take() {
            mark.abandon();
        }
        if !self.epoch.is_current() {
            std::mem::forget(self.mapping.take());
        }
    }
}

fn refusal(len: usize, error: &io::Error, shortage: &str) -> Error {
    let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
    let (kind, cause) = match errno {
        libc::ENOMEM => (ErrorKind::OutOfResources, shortage),
        _ if len == 0 || isize::try_from(len).is_err() => (
            ErrorKind::InvalidInput,
            "the size must be from 1 to isize::MAX",
        ),
        _ => (ErrorKind::Other, "the kernel refused"),
    };
    Error::new(kind, format!("cannot map {len} bytes: {cause}")).with_errno(errno)
}
