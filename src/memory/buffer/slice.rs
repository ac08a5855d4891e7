//! The one representation of every buffer, which is what the queues hold while work is in flight.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use super::allocation::{Allocation, Holder};
use super::chunks::Chunks;
use super::volatile;
use crate::memory::{LKey, RemoteBuf, bounds};
use crate::{Error, Result};

const KIND_SHIFT: u32 = usize::BITS - 2;
/// Set if the slice counts as a user of a pool's chunk.
const POOLED: usize = 1 << (KIND_SHIFT - 1);
/// The largest allocation that a slice can describe.
pub(super) const MAX_LEN: usize = POOLED - 1;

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
    /// From the top: the kind, `POOLED`, the capacity.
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

    /// A free chunk of `allocation`, at its full length.
    ///
    /// # Safety
    /// What `kind` says must hold, given that no other slice of this chunk exists.
    #[inline]
    pub(super) unsafe fn chunk(allocation: &Arc<Allocation>, kind: SliceKind) -> Option<Self> {
        let chunks = allocation.chunks.as_ref()?;
        Some(Self {
            offset: chunks.take()?,
            allocation: ManuallyDrop::new(Arc::clone(allocation)),
            len: chunks.size(),
            packed: (kind as usize) << KIND_SHIFT | POOLED | chunks.size(),
        })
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
            self.packed |= (SliceKind::Shared as usize) << KIND_SHIFT;
        }
        self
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

    #[inline]
    fn part(&self, range: Range<usize>) -> Self {
        let offset = self.offset + range.start;
        // An empty part may lie on the border of the next chunk, so it holds on to none.
        let chunks = self.chunks().filter(|_| !range.is_empty());
        let pooled = chunks.map_or(0, |chunks| {
            chunks.share(offset);
            POOLED
        });
        Self {
            allocation: self.allocation.clone(),
            offset,
            len: self.len.min(range.end).saturating_sub(range.start),
            packed: (self.kind() as usize) << KIND_SHIFT | pooled | range.len(),
        }
    }

    #[inline]
    fn chunks(&self) -> Option<&Chunks> {
        if self.packed & POOLED == 0 {
            return None;
        }
        self.allocation.chunks.as_ref()
    }
}

/// A drop that took the slice's address would force every buffer that is posted or polled out of
/// registers, so this one passes values.
impl Drop for Slice {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(allocation: Arc<Allocation>, offset: usize, packed: usize) {
            if let Some(chunks) = allocation.chunks.as_ref().filter(|_| packed & POOLED != 0) {
                chunks.release(offset);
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
