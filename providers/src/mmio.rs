//! Stores to an adapter's registers. Every doorbell goes through [`Register::write`].

#![allow(unsafe_code)]

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{DoorbellTap, Error, Host, Pages, Protection, Result};

/// A mapped page of an adapter's registers.
pub struct RegisterPage {
    pages: Pages,
    mmap_offset: u64,
    tap: Option<DoorbellTap>,
}

impl RegisterPage {
    /// Maps `len` bytes of registers.
    pub fn map(host: &dyn Host, mmap_offset: u64, len: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            pages: host.map(mmap_offset, len, Protection::Write)?,
            mmap_offset,
            tap: host.doorbell_tap(),
        }))
    }

    /// The register of `len` bytes at `offset`. Both are multiples of eight.
    pub fn register(self: &Arc<Self>, offset: usize, len: usize) -> Result<Register> {
        let start = self
            .pages
            .array(offset, len.div_ceil(size_of::<u64>()).max(1))
            .ok_or(Error::Malformed {
                what: "a doorbell register's offset",
                value: offset as u64,
            })?;
        Ok(Register {
            start,
            tapped: self.tap.is_some(),
            page: Arc::clone(self),
        })
    }
}

impl fmt::Debug for RegisterPage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RegisterPage(mmap offset {:#x})", self.mmap_offset)
    }
}

/// A doorbell or BlueFlame register. Barriers and locking are the caller's.
#[derive(Clone, Debug)]
pub struct Register {
    start: NonNull<u64>,
    tapped: bool,
    page: Arc<RegisterPage>,
}

// SAFETY: `page` keeps the mapping alive, and any thread may store to a device register.
unsafe impl Send for Register {}
// SAFETY: the stores are volatile and go to a device; the program never reads them.
unsafe impl Sync for Register {}

impl Register {
    /// The register's address, for a program that stores to it itself.
    pub fn address(&self) -> NonNull<u8> {
        self.start.cast()
    }

    /// The address and the mmap offset of its page.
    pub fn page(&self) -> (NonNull<u8>, u64) {
        (self.page.pages.start(), self.page.mmap_offset)
    }

    /// Its own mmap offset.
    pub fn mmap_offset(&self) -> u64 {
        let (page, offset) = self.page();
        offset.wrapping_add((self.start.addr().get() - page.addr().get()) as u64)
    }

    /// Stores one 64-bit doorbell at the register's start.
    #[inline(always)]
    pub fn ring(&self, value: [u8; 8]) {
        // SAFETY: a register holds at least one word.
        unsafe { self.write(0, value) };
    }

    /// Stores `first` at `offset` bytes into the register, and returns its address, after which a
    /// BlueFlame copy goes on.
    ///
    /// An emulated adapter is handed `first` at once instead, and the result is `None`: some
    /// registers are shared and carry increments, so they could not be read later. That branch is
    /// all that hardware pays.
    ///
    /// # Safety
    ///
    /// `offset` is a multiple of eight and less than the register's length.
    #[inline(always)]
    pub unsafe fn write(&self, offset: usize, first: [u8; 8]) -> Option<NonNull<u64>> {
        // SAFETY: the caller keeps `offset` inside the register.
        let target = unsafe { self.start.byte_add(offset) };
        if self.tapped {
            self.hand_over(target, first);
            return None;
        }
        // SAFETY: `target` is an aligned word of a live mapping.
        unsafe { target.write_volatile(u64::from_ne_bytes(first)) };
        Some(target)
    }

    #[cold]
    #[inline(never)]
    fn hand_over(&self, target: NonNull<u64>, value: [u8; 8]) {
        let page = &*self.page;
        let within = target.addr().get() - page.pages.start().addr().get();
        if let Some(tap) = &page.tap {
            tap(page.mmap_offset.wrapping_add(within as u64), value);
        }
    }
}
