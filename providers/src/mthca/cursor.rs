//! A poster's place in a ring of WQEs, kept in the form that links and doorbells need.

#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uverbs_abi::mthca::{Link, QueueGeometry};

use super::memory::WORD;
use super::wqes::{HEADER_WORDS, Wqes};
use crate::unlikely;

/// The offsets of the next WQE and of the one before it, each of which lies whole in `wqes`.
#[derive(Debug)]
pub(super) struct Cursor {
    wqes: Wqes,
    next: u32,
    previous: u32,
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
            next: first,
            previous: last,
            first,
            last,
            stride,
        }
    }

    #[inline(always)]
    pub(super) fn wqes(&self) -> &Wqes {
        &self.wqes
    }

    /// The offset of the next WQE.
    #[inline(always)]
    pub(super) fn offset(&self) -> u32 {
        self.next
    }

    /// The next WQE's header, and all that follows it.
    #[inline(always)]
    pub(super) fn wqe(&self) -> (&[AtomicU64], &[AtomicU64]) {
        // SAFETY: it is the offset of a WQE.
        unsafe { self.split(self.next) }
    }

    /// The same of the WQE before it.
    #[inline(always)]
    pub(super) fn previous_wqe(&self) -> (&[AtomicU64], &[AtomicU64]) {
        // SAFETY: it is the offset of a WQE.
        unsafe { self.split(self.previous) }
    }

    /// # Safety
    ///
    /// `offset` is that of a WQE.
    #[inline(always)]
    unsafe fn split(&self, offset: u32) -> (&[AtomicU64], &[AtomicU64]) {
        // SAFETY: the fields' invariants. Knowing the least size spares most bounds checks.
        let words = unsafe {
            let len = self.stride as usize / WORD;
            std::hint::assert_unchecked(len >= QueueGeometry::MIN_STRIDE as usize / WORD);
            slice::from_raw_parts(self.word(offset), len)
        };
        words.split_at(HEADER_WORDS)
    }

    /// Where the link to the next WQE goes.
    #[inline(always)]
    pub(super) fn lead(&self) -> Lead {
        Lead(self.previous)
    }

    /// Replaces a link. One store, so the adapter never sees half of it.
    ///
    /// # Safety
    ///
    /// `lead` came from this cursor.
    #[inline(always)]
    pub(super) unsafe fn set_link(&self, lead: Lead, link: Link) {
        // SAFETY: it is the offset of a WQE.
        unsafe { &*self.word(lead.0) }.store(link.encode().to_be(), Relaxed);
    }

    #[inline(always)]
    fn word(&self, offset: u32) -> *const AtomicU64 {
        self.wqes
            .words()
            .as_ptr()
            .wrapping_byte_add(offset as usize)
    }

    #[inline(always)]
    pub(super) fn advance(&mut self) {
        self.previous = self.next;
        if self.next == self.last {
            unlikely();
            self.next = self.first;
        } else {
            self.next += self.stride;
        }
    }

    /// Goes to `slot`, if the ring has it.
    pub(super) fn move_to(&mut self, slot: u32) {
        let geometry = self.wqes.geometry;
        if slot < geometry.slots {
            self.next = geometry.offset(slot);
            self.previous = geometry.offset(geometry.previous(slot));
        }
    }
}

/// The place of the link that leads to a WQE.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lead(u32);
