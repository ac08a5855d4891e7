//! Where WQEs lie in their rings. Every index is masked, so no pointer made here leaves its ring.
//!
//! ```text
//! QP     | receive WQEs, 2^n bytes each | send ring of 64-byte blocks |
//! SRQ    | WQEs, 2^n bytes each |
//! ```

#![allow(unsafe_code)]

use std::ptr::NonNull;

use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Control, Data, UNIT};

use zerocopy::{Immutable, IntoBytes};

use super::geometry::{RecvGeometry, SendGeometry};
use crate::{Pages, Segment, copy, unlikely};

pub(super) const UNITS_PER_BLOCK: usize = BASIC_BLOCK / UNIT;

/// One 16-byte unit of a WQE.
pub(super) type Unit = [u64; 2];

/// A block of a send ring, as a wrapping count of the blocks before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position(u32);

impl Position {
    #[inline(always)]
    pub(super) fn of(blocks: u32) -> Self {
        Self(blocks)
    }

    #[inline(always)]
    pub(super) fn counter(self) -> u16 {
        self.0 as u16
    }

    #[inline(always)]
    pub(super) fn after(self, blocks: usize) -> Self {
        Self(self.0.wrapping_add(blocks as u32))
    }
}

/// A send ring. It holds no memory: whoever follows its pointers keeps the pages.
#[derive(Clone, Copy, Debug)]
pub(super) struct SendWqes {
    start: NonNull<Unit>,
    /// The index of the last block: a mask, since the blocks are a power of two.
    last_block: u32,
}

/// A ring of receive WQEs, on the same terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct RecvWqes {
    start: NonNull<Unit>,
    mask: u32,
    units_per_wqe: u32,
}

// SAFETY: these only compute addresses.
unsafe impl Send for SendWqes {}
// SAFETY: as above.
unsafe impl Sync for SendWqes {}
// SAFETY: as above.
unsafe impl Send for RecvWqes {}
// SAFETY: as above.
unsafe impl Sync for RecvWqes {}

/// The ring of `len` bytes at `offset`. An empty ring gets the start of `pages`, so that even its
/// first WQE can be read.
fn ring_start(pages: &Pages, offset: usize, len: usize) -> NonNull<Unit> {
    let offset = if len == 0 { 0 } else { offset };
    pages
        .array(offset, len.max(BASIC_BLOCK) / UNIT)
        .expect("the pages were sized for this ring")
}

impl SendWqes {
    pub(super) fn new(pages: &Pages, offset: usize, geometry: SendGeometry) -> Self {
        Self {
            start: ring_start(pages, offset, geometry.bytes()),
            last_block: geometry.blocks.max(1) - 1,
        }
    }

    #[inline(always)]
    pub(super) fn block(self, position: Position) -> NonNull<Unit> {
        let index = position.0 & self.last_block;
        // SAFETY: the index is masked to the ring.
        unsafe { self.start.byte_add(index as usize * BASIC_BLOCK) }
    }

    /// Unit number `unit` of the WQE that starts at `position`.
    #[inline(always)]
    pub(super) fn unit(self, position: Position, unit: usize) -> NonNull<Unit> {
        let block = self.block(position.after(unit / UNITS_PER_BLOCK));
        // SAFETY: the unit is within its block.
        unsafe { block.add(unit % UNITS_PER_BLOCK) }
    }

    /// The head of the WQE that starts at `position`.
    ///
    /// # Safety
    ///
    /// The ring is mapped, and nothing writes to that WQE.
    #[inline(always)]
    pub(super) unsafe fn control(self, position: Position) -> Control {
        // SAFETY: the caller's promise; any bytes are a valid `Control`.
        unsafe { self.block(position).cast().read() }
    }

    /// Copies `len` bytes to `offset` bytes into the WQE at `position`.
    ///
    /// # Safety
    ///
    /// `source` is readable, the WQE's blocks are free, and they are no more than the ring has.
    #[inline(always)]
    pub(super) unsafe fn copy(
        self,
        position: Position,
        offset: usize,
        source: *const u8,
        len: usize,
    ) {
        let size = (self.last_block as usize + 1) * BASIC_BLOCK;
        let at = (position.0 as usize * BASIC_BLOCK + offset) & (size - 1);
        let ring = self.start.cast::<u8>().as_ptr();
        // SAFETY: the bytes go up to the ring's end at most, and the rest, which is less than the
        // ring, to its start.
        unsafe {
            if at + len <= size {
                copy::short(source, ring.add(at), len);
            } else {
                copy_wrapping(ring, size, at, source, len);
            }
        }
    }
}

#[cold]
#[inline(never)]
unsafe fn copy_wrapping(ring: *mut u8, size: usize, at: usize, source: *const u8, len: usize) {
    let before_end = size - at;
    // SAFETY: as in `SendWqes::copy`.
    unsafe {
        ring.add(at).copy_from_nonoverlapping(source, before_end);
        ring.copy_from_nonoverlapping(source.add(before_end), len - before_end);
    }
}

impl RecvWqes {
    pub(super) fn new(pages: &Pages, geometry: RecvGeometry) -> Self {
        Self {
            start: ring_start(pages, 0, geometry.bytes()),
            mask: geometry.wqes.max(1) - 1,
            units_per_wqe: (geometry.stride / UNIT as u32).max(1),
        }
    }

    /// The slot that `index` stands for.
    #[inline(always)]
    pub(super) fn slot(self, index: u32) -> u32 {
        index & self.mask
    }

    pub(super) fn slots(self) -> u32 {
        self.mask + 1
    }

    #[inline(always)]
    pub(super) fn units_per_wqe(self) -> usize {
        self.units_per_wqe as usize
    }

    #[inline(always)]
    pub(super) fn wqe(self, index: u32) -> NonNull<Unit> {
        // SAFETY: the index is masked to the ring.
        unsafe {
            self.start
                .add(self.slot(index) as usize * self.units_per_wqe())
        }
    }
}

/// Writes a segment of whole units with one store to each word. Field by field, it would take up to
/// three times the stores, and a BlueFlame copy would wait for them all to reach the cache.
///
/// # Safety
///
/// `target` has room for the segment.
#[inline(always)]
pub(super) unsafe fn store(target: NonNull<Unit>, segment: impl IntoBytes + Immutable) {
    for (index, word) in segment.as_bytes().as_chunks().0.iter().enumerate() {
        // SAFETY: the caller's promise. Volatile keeps the compiler from splitting the word again.
        unsafe {
            target
                .cast::<u64>()
                .add(index)
                .write_volatile(u64::from_ne_bytes(*word))
        };
    }
}

/// The entry for `segment`, cut to 2 GiB; `None` if it is empty.
#[inline(always)]
pub(super) fn data_entry(segment: Segment) -> Option<Data> {
    if segment.is_ordinary() {
        return Some(Data::new(segment.address, segment.len, segment.lkey));
    }
    unlikely();
    (segment.len != 0).then(|| Data::new(segment.address, 0, segment.lkey))
}
