//! Memory that the device and the program both work on in place: rings, records, device pages.
//!
//! The other side may write at any time, so every access is atomic, and within bounds.

#![allow(unsafe_code)]

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use zerocopy::{FromBytes, IntoBytes};

use super::errno;
use crate::{Errno, Result};

const WORD: usize = size_of::<u32>();

/// Pages of the device, as `mmap` on its file would give them. They live as long as any clone.
#[derive(Clone, Debug)]
pub struct Mapping(Arc<MmapRaw>);

impl Mapping {
    /// New pages of zeros.
    pub fn anonymous(length: usize) -> Result<Self> {
        let pages = MmapOptions::new().len(length).map_anon().map_err(errno)?;
        Ok(Self(Arc::new(pages.into())))
    }

    /// New pages of zeros, which can be mapped a second time.
    pub(crate) fn shared(length: usize) -> Result<Self> {
        let file = memfd_create("uverbs-ring", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, length as u64)?;
        Ok(MmapRaw::map_raw(&file).map_err(errno)?.into())
    }

    pub(crate) fn downgrade(&self) -> WeakMapping {
        WeakMapping(Arc::downgrade(&self.0))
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

/// A [`Mapping`] that doesn't keep its pages.
#[derive(Debug)]
pub(crate) struct WeakMapping(Weak<MmapRaw>);

impl WeakMapping {
    pub(crate) fn upgrade(&self) -> Option<Mapping> {
        self.0.upgrade().map(Mapping)
    }
}

impl From<MmapRaw> for Mapping {
    fn from(pages: MmapRaw) -> Self {
        Self(Arc::new(pages))
    }
}

/// A part of a [`Pinned`] range that is contiguous in this process.
#[derive(Debug)]
struct Piece {
    offsets: Range<usize>,
    address: usize,
    _keeper: Box<dyn Any + Send + Sync>,
}

/// A ring or a record that the device uses in place. It is aligned to, and moves, 32-bit words.
///
/// # Panics
///
/// On an access that is out of bounds or splits a word: a model masks every index that it reads.
#[derive(Debug)]
pub struct Pinned {
    pieces: Vec<Piece>,
}

impl Pinned {
    /// # Safety
    ///
    /// The range must be word-aligned, and mapped for writing for as long as `keeper` lives.
    pub(crate) unsafe fn new(address: u64, length: usize, keeper: impl Any + Send + Sync) -> Self {
        let pieces = vec![Piece {
            offsets: 0..length,
            address: address as usize,
            _keeper: Box::new(keeper),
        }];
        Self { pieces }
    }

    /// The device's own view of anonymous pages that it hands out.
    pub fn of(pages: &Mapping) -> Self {
        // SAFETY: a mapping is page-aligned, and its clone keeps it.
        unsafe { Self::new(pages.address(), pages.size(), pages.clone()) }
    }

    /// These ranges of writable mappings, one after another, if each is inside and word-aligned.
    pub fn join(parts: impl IntoIterator<Item = (Mapping, Range<usize>)>) -> Option<Self> {
        let mut pinned = Self { pieces: Vec::new() };
        for (pages, range) in parts {
            let inside = range.start < range.end && range.end <= pages.size();
            if !inside || !(range.start | range.end).is_multiple_of(WORD) {
                return None;
            }
            let start = pinned.size();
            pinned.pieces.push(Piece {
                offsets: start..start + range.len(),
                address: pages.address() as usize + range.start,
                _keeper: Box::new(pages),
            });
        }
        Some(pinned)
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.pieces.last().map_or(0, |last| last.offsets.end)
    }

    /// Gives `visit` the words of a range, piece by piece, each with its place within the range.
    fn visit(
        &self,
        offset: usize,
        length: usize,
        mut visit: impl FnMut(&[AtomicU32], Range<usize>),
    ) {
        assert!(offset <= self.size() && length <= self.size() - offset);
        assert!((offset | length).is_multiple_of(WORD));
        let passed = |piece: &Piece| piece.offsets.end <= offset;
        for piece in &self.pieces[self.pieces.partition_point(passed)..] {
            let start = offset.max(piece.offsets.start);
            let end = piece.offsets.end.min(offset + length);
            if start >= end {
                break;
            }
            let address = piece.address + (start - piece.offsets.start);
            let first = with_exposed_provenance_mut::<AtomicU32>(address);
            // SAFETY: the words are aligned and inside the piece, which its keeper holds mapped.
            // Atomics allow the other side to write meanwhile.
            let words = unsafe { std::slice::from_raw_parts(first, (end - start) / WORD) };
            visit(words, start - offset..end - offset);
        }
    }

    /// Loads in rising order. Whatever is read later is at least as new.
    pub fn read_bytes(&self, offset: usize, into: &mut [u8]) {
        self.visit(offset, into.len(), |words, part| {
            for (bytes, word) in into[part].as_chunks_mut().0.iter_mut().zip(words) {
                *bytes = word.load(Ordering::Acquire).to_ne_bytes();
            }
        });
    }

    /// Loads a struct, in rising order.
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read_bytes(offset, value.as_mut_bytes());
        value
    }

    /// Stores in rising order: whoever sees the last word can see all the others.
    pub fn write(&self, offset: usize, from: &[u8]) {
        self.visit(offset, from.len(), |words, part| {
            for (bytes, word) in from[part].as_chunks().0.iter().zip(words) {
                word.store(u32::from_ne_bytes(*bytes), Ordering::Release);
            }
        });
    }
}

/// A doorbell record. Many may share a page.
#[derive(Debug)]
pub struct Record<T> {
    page: Arc<Pinned>,
    offset: usize,
    layout: PhantomData<T>,
}

impl<T: FromBytes + IntoBytes> Record<T> {
    /// The record at `offset` in `page`.
    pub fn new(page: Arc<Pinned>, offset: usize) -> Self {
        Self {
            page,
            offset,
            layout: PhantomData,
        }
    }

    /// Its present value.
    pub fn read(&self) -> T {
        self.page.read(self.offset)
    }

    /// Overwrites the field that lies `offset` bytes into it.
    pub fn write_field(&self, offset: usize, value: &[u8]) {
        self.page.write(self.offset + offset, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_runs_from_one_piece_into_the_next() {
        let pages = Mapping::anonymous(64).unwrap();
        let join = |ranges: &[Range<usize>]| {
            Pinned::join(ranges.iter().map(|range| (pages.clone(), range.clone())))
        };
        let ring = join(&[32..40, 0..4, 16..24]).unwrap();
        ring.write(4, [1u32, 2, 3].as_bytes());
        assert_eq!(ring.read::<[u32; 5]>(0), [0, 1, 2, 3, 0]);
        let whole: [u32; 10] = Pinned::of(&pages).read(0);
        assert_eq!(whole, [2, 0, 0, 0, 3, 0, 0, 0, 0, 1]);
        assert!(join(&[0..4, 60..68]).is_none() && join(&[0..4, 2..6]).is_none());
    }
}
