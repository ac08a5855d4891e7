//! The receive queue: a ring of descriptors, of which a request takes one for each segment.

#![allow(unsafe_code)]

use uverbs_abi::efa::io::{LKEY_MASK, RxDescriptor};

use super::queues::{Layout, WorkRing};
use crate::{FastRecvRing, FastRing, RecvRing, Result, Segment, Segments, barrier};

/// A QP's receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    ring: WorkRing<RxDescriptor>,
    /// The descriptors written.
    produced: u32,
}

impl RecvQueue {
    pub(super) fn new(ring: WorkRing<RxDescriptor>) -> Self {
        Self { ring, produced: 0 }
    }

    pub(super) fn layout(&self) -> Result<Layout> {
        self.ring.layout(self.ring.entries())
    }

    /// # Safety
    ///
    /// The ring has room.
    #[inline(always)]
    unsafe fn put(&mut self, segment: Segment, tag: u32, marks: u32) {
        let descriptor = RxDescriptor {
            address: segment.address.into(),
            req_id: tag as u16,
            // No message is longer.
            length: segment.len.min(u16::MAX.into()) as u16,
            lkey_ctrl: segment.lkey & LKEY_MASK | marks,
        };
        let slot = self.ring.at(self.produced);
        self.produced = self.produced.wrapping_add(1);
        // SAFETY: the adapter has read what was there, as the caller says.
        unsafe { slot.write(descriptor) };
    }

    #[inline(always)]
    fn announce(&mut self) {
        let count = self.produced as u16;
        barrier::to_device();
        self.ring.doorbell.ring(count.into());
    }
}

impl RecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn stage(&mut self, tag: u32, segments: Segments<'_>) -> u32 {
        const WHOLE: u32 = RxDescriptor::FIRST | RxDescriptor::LAST;
        // SAFETY: the ring has room for each request's most segments, and at least for one.
        unsafe {
            match segments {
                Segments::One(only) | Segments::List(&[only]) => self.put(only, tag, WHOLE),
                Segments::List([]) => self.put(Segment::default(), tag, WHOLE),
                Segments::List(&[first, ref middle @ .., last]) => {
                    self.put(first, tag, RxDescriptor::FIRST);
                    for &segment in middle {
                        self.put(segment, 0, 0);
                    }
                    self.put(last, 0, RxDescriptor::LAST);
                }
            }
        }
        tag
    }

    #[inline(always)]
    unsafe fn ring(&mut self, _count: u32, _next: u32) {
        self.announce();
    }

    unsafe fn reset(&mut self) {
        self.produced = 0;
    }
}

impl FastRecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn write(&mut self, tag: u32, segments: Segments<'_>) -> ((), u32) {
        // SAFETY: the caller's promises are passed on.
        ((), unsafe { self.stage(tag, segments) })
    }
}

impl FastRing for RecvQueue {
    type Written = ();

    #[inline(always)]
    unsafe fn add(&mut self, (): ()) {}

    #[inline(always)]
    unsafe fn ring_alone(&mut self, (): (), _: u32) {
        self.announce();
    }
}
