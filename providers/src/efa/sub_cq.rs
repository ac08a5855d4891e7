//! One of the rings that a CQ consists of. Each work queue reports to just one of them.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use uverbs_abi::efa::io::{Cqe, CqeTail};

use crate::barrier;

/// An entry of the ring.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Slot {
    pub(super) cqe: Cqe,
    pub(super) tail: CqeTail,
}

#[derive(Debug)]
pub(super) struct SubCq {
    slots: NonNull<Slot>,
    /// A power of two.
    depth: u32,
    /// Only the poller changes it.
    consumed: AtomicU32,
}

// SAFETY: the ring is only read, and any thread may do so.
unsafe impl Send for SubCq {}
// SAFETY: as above.
unsafe impl Sync for SubCq {}

impl SubCq {
    /// # Safety
    ///
    /// `depth` slots, a power of two, stay mapped for as long as the result lives.
    pub(super) unsafe fn new(slots: NonNull<Slot>, depth: u32) -> Self {
        Self {
            slots,
            depth,
            consumed: AtomicU32::new(0),
        }
    }

    pub(super) fn extent(&self) -> (NonNull<Slot>, u32) {
        (self.slots, self.depth)
    }

    #[inline(always)]
    pub(super) fn consumed(&self) -> u32 {
        self.consumed.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(super) fn consume(&self) {
        let next = self.consumed().wrapping_add(1);
        self.consumed.store(next, Ordering::Relaxed);
    }

    /// The slot of CQE number `position`, if the adapter has written that.
    #[inline(always)]
    pub(super) fn arrived(&self, position: u32) -> Option<NonNull<Slot>> {
        // SAFETY: the mask keeps the index inside the ring, which is mapped.
        let (slot, flags) = unsafe {
            let slot = self.slots.add((position & (self.depth - 1)) as usize);
            (
                slot,
                (&raw const (*slot.as_ptr()).cqe.flags).read_volatile(),
            )
        };
        ((flags & Cqe::PHASE != 0) == (position & self.depth == 0)).then_some(slot)
    }

    /// How many CQEs the adapter has written, while the poller may be consuming them.
    pub(super) fn produced(&self) -> u32 {
        loop {
            let start = self.consumed();
            barrier::from_device();
            let arrived = |ahead: &u32| self.arrived(start.wrapping_add(*ahead)).is_some();
            let waiting = (0..self.depth).take_while(arrived).count() as u32;
            // The scan stops early at a slot that was consumed and written again meanwhile.
            barrier::from_device();
            if self.consumed().wrapping_sub(start) <= waiting {
                return start.wrapping_add(waiting);
            }
        }
    }
}
