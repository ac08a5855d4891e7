//! A ring that the kernel allocated and we have mapped.
//!
//! ```text
//! | geometry | producer index | consumer index | entry 0 | entry 1 | … | entry `mask` |
//! ```
//!
//! Equal indices mean empty, so one entry always stays free. The other side is a CPU, not a
//! device: acquire and release on the indices are all the ordering that it takes.
//!
//! The geometry is checked against the mapping once and then kept here, and every index is masked,
//! so nothing that lies in the ring can lead outside it.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use uverbs_abi::rxe::{MapInfo, RingHeader};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Host, Pages, Protection, Result};

const HEADER: usize = size_of::<RingHeader>();

/// A ring's header, which any thread may read.
#[derive(Clone, Debug)]
pub(super) struct Indices {
    /// At least [`HEADER`] bytes.
    pages: Arc<Pages>,
    mask: u32,
}

impl Indices {
    /// The most entries that can wait in the ring.
    pub(super) fn capacity(&self) -> u32 {
        self.mask
    }

    /// How many entries lie between `position` and the producer's index.
    pub(super) fn produced_since(&self, position: u32) -> u32 {
        let producer = self.word(offset_of!(RingHeader, producer_index));
        producer.load(Ordering::Acquire).wrapping_sub(position) & self.mask
    }

    /// Whether an entry at `position` would be one too many.
    pub(super) fn is_full_at(&self, position: u32) -> bool {
        position.wrapping_sub(self.consumer()) & self.mask == self.mask
    }

    pub(super) fn producer(&self) -> u32 {
        self.produced_since(0)
    }

    pub(super) fn consumer(&self) -> u32 {
        self.word(offset_of!(RingHeader, consumer_index))
            .load(Ordering::Acquire)
            & self.mask
    }

    fn store(&self, offset: usize, position: u32) {
        self.word(offset)
            .store(position & self.mask, Ordering::Release);
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the offsets are those of the header's aligned words, which the pages hold and
        // which both sides only ever load and store whole.
        unsafe { self.pages.start().add(offset).cast().as_ref() }
    }
}

/// A ring's entries, for the one thread that fills or empties them.
///
/// A position is a wrapping count, whose low bits are the entry's index.
#[derive(Debug)]
pub(super) struct Ring {
    indices: Indices,
    entry_size: usize,
}

impl Ring {
    /// Maps the ring, which must hold `entries` of `entry_size` bytes.
    pub(super) fn map(
        host: &dyn Host,
        info: MapInfo,
        entries: u32,
        entry_size: usize,
    ) -> Result<Self> {
        let malformed = |what, value: u32| Error::Malformed {
            what,
            value: value.into(),
        };
        if (info.size as usize) < HEADER {
            return Err(malformed("a ring's size", info.size));
        }
        let pages = Arc::new(host.map(info.offset, info.size as usize, Protection::ReadWrite)?);
        let room = pages.size().checked_sub(HEADER);
        let room = room.ok_or(malformed("a ring's size", info.size))?;

        let mut indices = Indices { pages, mask: 0 };
        let read = |offset| indices.word(offset).load(Ordering::Relaxed);
        let shift = read(offset_of!(RingHeader, log2_elem_size));
        let mask = read(offset_of!(RingHeader, index_mask));

        let entry_size = 1usize
            .checked_shl(shift)
            .filter(|size| (entry_size..=room).contains(size))
            .ok_or(malformed("the logarithm of a ring's entry size", shift))?;
        let slots = u64::from(mask) + 1;
        if !slots.is_power_of_two() || mask < entries || slots > (room / entry_size) as u64 {
            return Err(malformed("a ring's capacity", mask));
        }
        indices.mask = mask;
        Ok(Self {
            indices,
            entry_size,
        })
    }

    pub(super) fn indices(&self) -> &Indices {
        &self.indices
    }

    /// How many bytes of an entry follow its header, a `T`.
    pub(super) fn room_after<T>(&self) -> u32 {
        u32::try_from(self.entry_size.saturating_sub(size_of::<T>())).unwrap_or(u32::MAX)
    }

    /// Hands the entries before `position` to the kernel.
    pub(super) fn produce(&mut self, position: u32) {
        self.indices
            .store(offset_of!(RingHeader, producer_index), position);
    }

    /// Hands the entries before `position` back to the kernel.
    pub(super) fn consume(&mut self, position: u32) {
        self.indices
            .store(offset_of!(RingHeader, consumer_index), position);
    }

    /// Empties a work queue that the kernel has stopped reading, and returns where it resumes.
    pub(super) fn restart(&mut self) -> u32 {
        let position = self.indices.consumer();
        self.produce(position);
        position
    }

    /// Copies `value` to `offset` in the entry at `position`.
    pub(super) fn write<T>(&mut self, position: u32, offset: usize, value: &T)
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        let bytes = value.as_bytes();
        let target = self.locate(position, offset, bytes.len());
        // SAFETY: the target lies in the pages, to whose entries no reference exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target.as_ptr(), bytes.len()) }
    }

    /// A copy of the start of the entry at `position`.
    pub(super) fn read<T: FromBytes>(&self, position: u32) -> T {
        let source = self.locate(position, 0, size_of::<T>());
        // SAFETY: the source lies in the pages, and any bytes make a `T`.
        unsafe { source.cast().read_unaligned() }
    }

    fn locate(&self, position: u32, offset: usize, len: usize) -> NonNull<u8> {
        assert!(
            offset.saturating_add(len) <= self.entry_size,
            "the granted sizes fit an entry"
        );
        let index = (position & self.indices.mask) as usize;
        // SAFETY: `map` saw that the pages hold the header and `mask + 1` entries.
        unsafe {
            self.indices
                .pages
                .start()
                .add(HEADER + index * self.entry_size + offset)
        }
    }
}
