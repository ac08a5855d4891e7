//! The send queue, whose ring is a write-combining mapping of the adapter's memory.
//!
//! The adapter takes only so many WQEs between two doorbells, and none can be withdrawn. So staged
//! WQEs wait in host memory, and are pushed when the batch is rung.

#![allow(unsafe_code)]

use super::compose::{PHASE, Wqe, compose};
use super::queues::{Layout, WorkRing};
use crate::{FastRing, FastSendRing, Ops, Refusal, Result, SendRequest, SendRing, barrier};

/// The adapter's side of a send queue.
#[derive(Debug)]
struct Pusher {
    ring: WorkRing<Wqe>,
    /// The position of the next WQE, whose lap gives its phase.
    position: u32,
    /// The position from which the doorbell counts.
    origin: u32,
}

impl Pusher {
    /// Pushes no more WQEs than one doorbell may announce, and announces them.
    ///
    /// # Safety
    ///
    /// The ring has room.
    #[inline(always)]
    unsafe fn push(&mut self, wqes: &[Wqe]) {
        // The messages' bytes, and the last doorbell, come before these WQEs.
        barrier::write_combining();
        let mut position = self.position;
        for &(mut wqe) in wqes {
            if position & self.ring.entries() != 0 {
                wqe[0] |= PHASE;
            }
            let words = self.ring.at(position).cast::<u64>();
            for (index, word) in wqe.into_iter().enumerate() {
                // SAFETY: the word lies in a free WQE. The adapter wants whole words, in order.
                unsafe { words.add(index).write_volatile(word) };
            }
            position = position.wrapping_add(1);
        }
        self.position = position;
        let count = position.wrapping_sub(self.origin) as u16;
        barrier::write_combining();
        self.ring.doorbell.ring(count.into());
    }
}

/// A QP's send queue.
#[derive(Debug)]
pub struct SendQueue {
    pusher: Pusher,
    /// It has room for the whole depth.
    staged: Vec<Wqe>,
    max_batch: u32,
}

impl SendQueue {
    pub(super) fn new(ring: WorkRing<Wqe>, max_batch: u32) -> Self {
        Self {
            staged: Vec::with_capacity(ring.entries() as usize),
            pusher: Pusher {
                ring,
                position: 0,
                origin: 0,
            },
            max_batch,
        }
    }

    pub(super) fn layout(&self) -> Result<Layout> {
        self.pusher.ring.layout(self.max_batch)
    }
}

impl SendRing for SendQueue {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        tag: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.add(compose(tag, request)?) };
        Ok(tag)
    }

    #[inline]
    unsafe fn ring(&mut self, _count: u32, _next: u32) -> Result<()> {
        for batch in self.staged.chunks(self.max_batch.max(1) as usize) {
            // SAFETY: there was room for each WQE that was staged.
            unsafe { self.pusher.push(batch) };
        }
        self.staged.clear();
        Ok(())
    }

    fn unstage(&mut self) {
        self.staged.clear();
    }

    /// The ring starts again, in the phase that it had: that is what libefa does.
    unsafe fn reset(&mut self) {
        let pusher = &mut self.pusher;
        pusher.position &= pusher.ring.entries();
        pusher.origin = pusher.position;
        self.staged.clear();
    }
}

impl FastSendRing for SendQueue {
    #[inline(always)]
    fn fast_ops(&self) -> Ops {
        Ops::all()
    }

    #[inline(always)]
    unsafe fn write(&self, tag: u32, request: &SendRequest<'_>) -> Option<(Wqe, u32)> {
        // SAFETY: the caller's promises are passed on.
        Some((unsafe { compose(tag, request) }.ok()?, tag))
    }
}

impl FastRing for SendQueue {
    type Written = Wqe;

    #[inline(always)]
    unsafe fn add(&mut self, wqe: Wqe) {
        let count = self.staged.len();
        // SAFETY: fewer WQEs than the depth are staged, so the next is within the capacity.
        unsafe {
            self.staged.as_mut_ptr().add(count).write(wqe);
            self.staged.set_len(count + 1);
        }
    }

    #[inline(always)]
    unsafe fn ring_alone(&mut self, wqe: Wqe, _: u32) {
        // SAFETY: there was room for it when it was written.
        unsafe { self.pusher.push(&[wqe]) };
    }
}
