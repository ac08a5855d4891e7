//! Receive queues, a QP's own and shared ones. The kernel looks at them when a message arrives,
//! so they have no doorbell.

#![allow(unsafe_code)]

use uverbs_abi::siw::{RecvWqe, WqeFlags};

use super::ring::{WorkRing, sges};
use crate::{RecvRing, Segments, SharedRing};

/// # Safety
///
/// As for [`WorkRing::stage`].
unsafe fn stage(ring: &mut WorkRing<RecvWqe>, tag: u32, segments: Segments<'_>) {
    let (sge, num_sge) = sges(segments);
    let wqe = RecvWqe {
        id: tag.into(),
        num_sge,
        sge,
        ..RecvWqe::default()
    };
    // SAFETY: the caller's promise.
    unsafe { ring.stage(wqe, WqeFlags::empty()) };
}

/// A QP's receive queue, if it has one. A WQE's tag is its request's number.
#[derive(Debug)]
pub struct RecvQueue(pub(super) Option<WorkRing<RecvWqe>>);

impl RecvRing for RecvQueue {
    unsafe fn stage(&mut self, number: u32, segments: Segments<'_>) -> u32 {
        if let Some(ring) = &mut self.0 {
            // SAFETY: the caller says that the queue has room.
            unsafe { stage(ring, number, segments) };
        }
        number
    }

    unsafe fn ring(&mut self, _count: u32, _next: u32) {
        if let Some(ring) = &mut self.0 {
            ring.announce();
        }
    }

    /// An iWARP QP is never reset.
    unsafe fn reset(&mut self) {}
}

/// A shared receive queue. The kernel takes its WQEs in order, so a slot only names a request.
#[derive(Debug)]
pub struct SharedQueue {
    ring: WorkRing<RecvWqe>,
    free: Vec<u32>,
}

impl SharedQueue {
    pub(super) fn new(ring: WorkRing<RecvWqe>) -> Self {
        Self {
            free: (0..ring.len()).rev().collect(),
            ring,
        }
    }
}

impl SharedRing for SharedQueue {
    fn slots(&self) -> u32 {
        self.ring.len()
    }

    unsafe fn stage(&mut self, segments: Segments<'_>) -> u32 {
        let slot = self.free.pop().expect("the caller saw a free slot");
        // SAFETY: there are as many slots as entries.
        unsafe { stage(&mut self.ring, slot, segments) };
        slot
    }

    unsafe fn ring(&mut self, _count: u32) {
        self.ring.announce();
    }

    unsafe fn release(&mut self, slot: u32) {
        self.free.push(slot);
    }
}
