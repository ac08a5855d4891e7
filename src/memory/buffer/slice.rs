//! The one representation of every buffer, which is what the queues hold while work is in flight.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::allocation::{Allocation, Holder};
use super::recycler::Recycler;
use super::volatile;
use crate::memory::{Access, LKey, RemoteBuf, bounds};
use crate::{Error, ErrorKind, Result};

const KIND_SHIFT: u32 = usize::BITS - 2;
/// Set if the slice counts as a user of a block that a pool or an allocator handed out.
const POOLED: usize = 1 << (KIND_SHIFT - 1);
/// Set if a shared slice was once unique. Others may lie in memory that is only borrowed.
const FROZEN: usize = POOLED >> 1;
/// The largest allocation that a slice can describe.
pub(super) const MAX_LEN: usize = FROZEN - 1;

/// Which of the public types a [`Slice`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SliceKind {
    /// `BufMut`: no other slice overlaps it.
    Unique,
    /// `Buf`: nothing writes to it.
    Shared,
    /// `VolatileBuf`: anyone may write to it at any time.
    Volatile,
    /// `DeviceBuf`: the CPU can't reach it.
    Opaque,
}

/// A part of an allocation, which it keeps mapped and registered.
///
/// Always `len <= capacity` and `offset + capacity <= allocation.len`.
pub struct Slice {
    allocation: ManuallyDrop<Arc<Allocation>>,
    offset: usize,
    len: usize,
    /// From the top: the kind, `POOLED`, `FROZEN`, the capacity.
    packed: usize,
}

const _: () = assert!(size_of::<Option<Slice>>() == 4 * size_of::<usize>());

impl Slice {
    /// All of `allocation`.
    ///
    /// # Safety
    /// What `kind` says must hold for as long as the slice, or any made from it, lives.
    pub(in crate::memory) unsafe fn whole(allocation: &Arc<Allocation>, kind: SliceKind) -> Self {
        Self {
            allocation: ManuallyDrop::new(Arc::clone(allocation)),
            offset: 0,
            len: allocation.len,
            packed: (kind as usize) << KIND_SHIFT | allocation.len,
        }
    }

    /// A block that the allocation's recycler has just handed out.
    ///
    /// # Safety
    /// The block has one user, which is this slice, and holds `len` bytes at `offset`. What `kind`
    /// says must hold, given that no other slice of the block exists.
    #[inline]
    pub(super) unsafe fn block(
        allocation: &Arc<Allocation>,
        offset: usize,
        len: usize,
        kind: SliceKind,
    ) -> Self {
        Self {
            allocation: ManuallyDrop::new(Arc::clone(allocation)),
            offset,
            len,
            packed: (kind as usize) << KIND_SHIFT | POOLED | len,
        }
    }

    /// The address and key by which the adapter of this protection domain reaches the first byte.
    #[inline]
    pub(crate) fn sge(&self, pd_id: usize) -> Option<(u64, LKey)> {
        let (keys, _) = self.allocation.keys.find(pd_id)?;
        Some((keys.iova.wrapping_add(self.offset as u64), keys.lkey))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.packed & MAX_LEN
    }

    /// Stops at the capacity, so that a wrong length from an adapter does no harm.
    #[inline]
    pub(crate) fn set_len(&mut self, len: usize) {
        self.len = len.min(self.capacity());
    }

    #[inline]
    pub(crate) fn kind(&self) -> SliceKind {
        match self.packed >> KIND_SHIFT {
            0 => SliceKind::Unique,
            1 => SliceKind::Shared,
            2 => SliceKind::Volatile,
            _ => SliceKind::Opaque,
        }
    }

    /// Whether the adapter may be asked to write to it.
    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.kind() != SliceKind::Shared
    }

    /// The bytes up to the length, unless a peer may change them or the CPU can't reach them.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        matches!(self.kind(), SliceKind::Unique | SliceKind::Shared)
            // SAFETY: the range is mapped and initialised, and these kinds have no other writer.
            .then(|| unsafe { NonNull::slice_from_raw_parts(self.start(), self.len).as_ref() })
    }

    /// The first byte. Meaningless for an opaque slice.
    #[inline]
    pub(in crate::memory) fn start(&self) -> NonNull<u8> {
        let offset = self.offset;
        self.allocation
            .start
            .map_addr(|start| start.saturating_add(offset))
    }

    /// What a peer of this protection domain needs, for the bytes up to the length.
    pub(in crate::memory) fn remote(&self, pd_id: usize) -> Result<RemoteBuf> {
        let (keys, _) = self.allocation.keys.find(pd_id).ok_or_else(unregistered)?;
        let addr = keys.iova.wrapping_add(self.offset as u64);
        Ok(RemoteBuf::new(addr, self.len, keys.rkey))
    }

    /// The same, if the registration lets peers do all of `access`.
    pub(super) fn remote_for(&self, pd_id: usize, access: Access) -> Result<RemoteBuf> {
        let granted = match self.holder(pd_id).ok_or_else(unregistered)? {
            Holder::Own(mr) => mr.access(),
            Holder::Wider { .. } => Access::empty(),
        };
        access.check_remote()?;
        let lacking: Vec<_> = (access & Access::REMOTE)
            .difference(granted)
            .iter_names()
            .map(|(name, _)| name)
            .collect();
        if lacking.is_empty() {
            return self.remote(pd_id);
        }
        let message = format!(
            "the region's registration lacks {}: register it with that, or lend the buffer with `grant`",
            lacking.join(" and ")
        );
        Err(Error::new(ErrorKind::PermissionDenied, message).with_errno(libc::EACCES))
    }

    /// The allocation, and where in it the first byte is.
    pub(in crate::memory) fn place(&self) -> (&Allocation, usize) {
        (&self.allocation, self.offset)
    }

    pub(in crate::memory) fn holder(&self, pd_id: usize) -> Option<&Holder> {
        Some(self.allocation.keys.find(pd_id)?.1)
    }

    pub(in crate::memory) fn shares_region(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation)
    }

    /// Copies `bytes` to the start, as the adapter would have. False if they exceed the capacity,
    /// or the CPU may not write here.
    pub(crate) fn overwrite(&mut self, bytes: &[u8]) -> bool {
        match self.kind() {
            _ if bytes.len() > self.capacity() => return false,
            SliceKind::Shared | SliceKind::Opaque => return false,
            // SAFETY: the bytes fit, and this is the only slice of them, borrowed mutably.
            SliceKind::Unique => unsafe {
                self.start()
                    .copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len());
            },
            // SAFETY: the bytes fit this slice, which is volatile.
            SliceKind::Volatile => unsafe { volatile::store(self.start(), bytes) },
        }
        true
    }

    /// Gives up the right to write. Only a unique slice changes.
    #[inline]
    pub(super) fn freeze(mut self) -> Self {
        if self.kind() == SliceKind::Unique {
            self.packed |= (SliceKind::Shared as usize) << KIND_SHIFT | FROZEN;
        }
        self
    }

    /// Regains the right to write, if it once had it and no other slice of its block is left.
    pub(super) fn thaw(mut self) -> Result<Self, Self> {
        if self.packed & FROZEN == 0 || !self.is_alone() {
            return Err(self);
        }
        self.packed &= POOLED | MAX_LEN;
        Ok(self)
    }

    fn is_alone(&self) -> bool {
        match self.recycler() {
            _ if self.capacity() == 0 => true,
            Some(recycler) => recycler.is_sole_user(self.offset),
            // It came from `Region::buf_mut`, so there is at most that one region. If that still
            // lives after the count was read, then it is in the count.
            None => {
                let references = Arc::strong_count(&self.allocation);
                fence(Ordering::Acquire);
                references == 1
                    || references == 2 && !self.allocation.orphaned.load(Ordering::Relaxed)
            }
        }
    }

    /// Another slice of the same bytes. For the kinds that may overlap.
    #[inline]
    pub(in crate::memory) fn duplicate(&self) -> Self {
        debug_assert_ne!(self.kind(), SliceKind::Unique);
        self.part(0..self.capacity())
    }

    /// A slice of some of the bytes up to the length. For the kinds that may overlap.
    #[inline]
    pub(in crate::memory) fn narrow(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        debug_assert_ne!(self.kind(), SliceKind::Unique);
        Ok(self.part(bounds::resolve(range, self.len)?))
    }

    /// Keeps the capacity before `at`, and returns the rest.
    pub(super) fn split_off(&mut self, at: usize) -> Result<Self> {
        let tail = self.part(bounds::resolve(at.., self.capacity())?);
        *self = self.part(0..at);
        Ok(tail)
    }

    /// Whether `next` starts where this one's capacity ends, in the same block.
    pub(super) fn adjoins(&self, next: &Self) -> bool {
        self.shares_region(next)
            && self.offset + self.capacity() == next.offset
            && self
                .recycler()
                .is_none_or(|blocks| blocks.is_one_block(self.offset, next.offset))
    }

    /// Takes over the capacity of `next`.
    ///
    /// # Safety
    /// Both are unique, neither has a capacity of zero, and this one [`adjoins`](Self::adjoins) `next`.
    pub(super) unsafe fn absorb(&mut self, next: Self) {
        self.packed += next.capacity();
    }

    #[inline]
    fn part(&self, range: Range<usize>) -> Self {
        let offset = self.offset + range.start;
        // An empty part may lie on the border of the next block, so it holds on to none.
        let recycler = self.recycler().filter(|_| !range.is_empty());
        let pooled = recycler.map_or(0, |recycler| {
            recycler.share(self.offset, offset);
            POOLED
        });
        Self {
            allocation: self.allocation.clone(),
            offset,
            len: self.len.min(range.end).saturating_sub(range.start),
            packed: self.packed & !(POOLED | MAX_LEN) | pooled | range.len(),
        }
    }

    #[inline]
    fn recycler(&self) -> Option<&Recycler> {
        if self.packed & POOLED == 0 {
            return None;
        }
        self.allocation.recycler.as_ref()
    }
}

/// A drop that took the slice's address would force every buffer that is posted or polled out of
/// registers, so this one passes values.
impl Drop for Slice {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(allocation: Arc<Allocation>, offset: usize, packed: usize) {
            if let Some(recycler) = allocation
                .recycler
                .as_ref()
                .filter(|_| packed & POOLED != 0)
            {
                recycler.release(offset);
            }
        }

        // SAFETY: the field is never used again.
        let allocation = unsafe { ManuallyDrop::take(&mut self.allocation) };
        release(allocation, self.offset, self.packed);
    }
}

impl fmt::Debug for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, len, .. } = self;
        write!(f, "{len} of {} bytes at offset {offset}", self.capacity())
    }
}

pub(in crate::memory) fn unregistered() -> Error {
    bounds::invalid("the region is not registered on this protection domain: call reg_mr first")
}
