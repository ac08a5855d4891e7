//! A poster's place in a ring of WQEs, kept in the form that links and doorbells need.

#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uverbs_abi::mthca::QueueGeometry;

use super::memory::WORD;
use super::wqes::{HEADER_WORDS, Wqes};
use crate::unlikely;

/// All of its offsets are those of WQEs, which lie whole in `wqes`.
#[derive(Debug)]
pub(super) struct Cursor {
    wqes: Wqes,
    /// The WQE that was staged last, where the link to the next one goes.
    previous: Place,
    first: u32,
    last: u32,
    /// At least [`QueueGeometry::MIN_STRIDE`].
    stride: u32,
}

impl Cursor {
    pub(super) fn new(wqes: Wqes) -> Self {
        let geometry = wqes.geometry;
        // Nothing is ever posted to an empty queue, which may lie at the region's very end.
        let (first, last, stride) = match geometry.slots {
            0 => (0, 0, QueueGeometry::MIN_STRIDE),
            slots => (geometry.base, geometry.offset(slots - 1), geometry.stride()),
        };
        assert!(
            stride >= QueueGeometry::MIN_STRIDE
                && first.is_multiple_of(stride)
                && last as usize + stride as usize <= size_of_val(wqes.words()),
            "the region was sized for this ring"
        );
        Self {
            wqes,
            previous: Place(last),
            first,
            last,
            stride,
        }
    }

    #[inline(always)]
    pub(super) fn wqes(&self) -> &Wqes {
        &self.wqes
    }

    #[inline(always)]
    pub(super) fn previous(&self) -> Place {
        self.previous
    }

    #[inline(always)]
    pub(super) fn next(&self) -> Place {
        self.after(self.previous)
    }

    #[inline(always)]
    pub(super) fn after(&self, place: Place) -> Place {
        if place.0 == self.last {
            unlikely();
            return Place(self.first);
        }
        Place(place.0 + self.stride)
    }

    /// A WQE's header, and all that follows it.
    ///
    /// # Safety
    ///
    /// `place` came from this cursor.
    #[inline(always)]
    pub(super) unsafe fn wqe(&self, place: Place) -> (&[AtomicU64], &[AtomicU64]) {
        // SAFETY: the fields' invariants. Knowing the least size spares most bounds checks.
        let words = unsafe {
            let len = self.stride as usize / WORD;
            std::hint::assert_unchecked(len >= QueueGeometry::MIN_STRIDE as usize / WORD);
            slice::from_raw_parts(self.word(place.0), len)
        };
        words.split_at(HEADER_WORDS)
    }

    /// Replaces a link by an encoded one. One store, so the adapter never sees half of it.
    ///
    /// # Safety
    ///
    /// `place` came from this cursor.
    #[inline(always)]
    pub(super) unsafe fn set_link(&self, place: Place, link: u64) {
        // SAFETY: it is the offset of a WQE.
        unsafe { &*self.word(place.0) }.store(link.to_be(), Relaxed);
    }

    #[inline(always)]
    fn word(&self, offset: u32) -> *const AtomicU64 {
        self.wqes
            .words()
            .as_ptr()
            .wrapping_byte_add(offset as usize)
    }

    /// Moves past the next WQE, which is at `place`, and returns the place of the link to it.
    ///
    /// # Safety
    ///
    /// `place` came from this cursor.
    #[inline(always)]
    pub(super) unsafe fn pass(&mut self, place: Place) -> Place {
        std::mem::replace(&mut self.previous, place)
    }

    /// Goes to `slot`, if the ring has it.
    pub(super) fn move_to(&mut self, slot: u32) {
        let geometry = self.wqes.geometry;
        if slot < geometry.slots {
            self.previous = Place(geometry.offset(geometry.previous(slot)));
        }
    }
}

/// A WQE in a cursor's ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place(u32);

impl Place {
    #[inline(always)]
    pub(super) fn offset(self) -> u32 {
        self.0
    }
}
