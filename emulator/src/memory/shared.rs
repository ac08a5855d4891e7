//! Memory that the device and the program both work on in place: rings, records, device pages.
//!
//! The other side may write at any time, so every access is atomic, and within bounds.

#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use zerocopy::{FromBytes, IntoBytes};

use super::bus::errno;
use super::memlock::Charge;
use crate::{Errno, Result};

/// Pages of the device, as `mmap` on its file would give them. They live as long as any clone.
#[derive(Clone, Debug)]
pub struct Mapping(Arc<MmapRaw>);

impl Mapping {
    pub(crate) fn anonymous(length: usize) -> Result<Self> {
        let pages = MmapOptions::new().len(length).map_anon().map_err(errno)?;
        Ok(Self(Arc::new(pages.into())))
    }

    /// Maps the whole of a file that a command named.
    pub(crate) fn of_file(fd: RawFd, writable: bool) -> Result<Self> {
        if fd < 0 {
            return Err(Errno::BADF);
        }
        let options = MmapOptions::new();
        let pages = match writable {
            true => options.map_raw(fd),
            false => options.map_raw_read_only(fd),
        };
        Ok(Self(Arc::new(pages.map_err(errno)?)))
    }

    /// The first byte, which is page-aligned.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn address(&self) -> u64 {
        self.as_ptr().expose_provenance() as u64
    }
}

/// What keeps a [`Pinned`] range mapped.
#[derive(Debug)]
pub(super) enum Keeper {
    /// The program, as it promised with the command that named the range.
    Program {
        _charge: Charge,
    },
    Device {
        _pages: Mapping,
    },
}

/// A ring or a record that the device uses in place. It is aligned to, and moves, 32-bit words.
///
/// # Panics
///
/// On an access that is out of bounds or splits a word: a model masks every index that it reads.
#[derive(Debug)]
pub(crate) struct Pinned {
    address: usize,
    length: usize,
    _keeper: Keeper,
}

impl Pinned {
    /// The range must be word-aligned, and mapped for as long as `keeper` lives.
    pub(super) fn new(address: u64, length: usize, keeper: Keeper) -> Self {
        Self {
            address: address as usize,
            length,
            _keeper: keeper,
        }
    }

    /// The device's own view of anonymous pages that it hands out.
    pub(crate) fn of(pages: &Mapping) -> Self {
        let _pages = pages.clone();
        Self::new(pages.address(), pages.size(), Keeper::Device { _pages })
    }

    fn words(&self, offset: usize, length: usize) -> &[AtomicU32] {
        const WORD: usize = size_of::<u32>();
        assert!(offset <= self.length && length <= self.length - offset);
        assert!((offset | length).is_multiple_of(WORD));
        let first = with_exposed_provenance_mut::<AtomicU32>(self.address + offset);
        // SAFETY: the words are aligned and inside the range, which the keeper holds mapped.
        // Atomics allow the other side to write meanwhile.
        unsafe { std::slice::from_raw_parts(first, length / WORD) }
    }

    /// Loads in rising order. Whatever is read later is at least as new.
    pub(crate) fn read_bytes(&self, offset: usize, into: &mut [u8]) {
        let words = self.words(offset, into.len());
        for (bytes, word) in into.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.load(Ordering::Acquire).to_ne_bytes();
        }
    }

    pub(crate) fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read_bytes(offset, value.as_mut_bytes());
        value
    }

    /// Stores in rising order: whoever sees the last word can see all the others.
    pub(crate) fn write(&self, offset: usize, from: &[u8]) {
        let words = self.words(offset, from.len());
        for (bytes, word) in from.as_chunks().0.iter().zip(words) {
            word.store(u32::from_ne_bytes(*bytes), Ordering::Release);
        }
    }
}
