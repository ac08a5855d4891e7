//! The send queue, whose ring is a write-combining mapping of the adapter's memory.
//!
//! The adapter takes only so many WQEs between two doorbells, and none can be withdrawn. So staged
//! WQEs wait in a shadow in host memory, unless the queue has forgone unstaging. Then they are
//! pushed at once, and a long batch is rung in parts.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::compose::{PHASE, Wqe, compose};
use super::queues::{Layout, WorkRing};
use crate::mmio::{Block, write_pairs, write_words};
use crate::{FastRing, FastSendRing, Ops, Refusal, Result, SendRequest, SendRing};
use crate::{barrier, unlikely};

/// Free WQEs in a row, with one phase and under one doorbell: taking one needs no arithmetic.
#[derive(Debug)]
struct Run {
    next: NonNull<Block>,
    end: NonNull<Block>,
    /// [`PHASE`], or zero.
    phase: u64,
}

// SAFETY: it lies in its queue's ring, which any thread may use.
unsafe impl Send for Run {}
// SAFETY: only a unique reference writes through it.
unsafe impl Sync for Run {}

impl Run {
    /// # Safety
    ///
    /// The run is not empty, and the adapter is done with its next entry.
    #[inline(always)]
    unsafe fn push(&mut self, wqe: Wqe) {
        let target = self.next;
        debug_assert!(target != self.end);
        // SAFETY: the caller's promises.
        unsafe {
            write_words(target, wqe, self.phase);
            self.next = target.add(1);
        }
    }
}

/// A QP's send queue. Positions count WQEs, and a position's lap gives its phase.
#[derive(Debug)]
pub struct SendQueue {
    ring: WorkRing<Block>,
    /// Staged WQEs, without their phases. It has room for a whole ring, unless the queue `pushes`.
    shadow: Vec<Block>,
    pushes: bool,
    /// Where the next WQEs are pushed.
    run: Run,
    /// The WQEs that were pushed since the last doorbell, and those of the run.
    reserved: u32,
    /// The position of the first staged WQE.
    announced: u32,
    /// The position from which the doorbell counts.
    origin: u32,
    /// At least one.
    max_batch: u32,
}

impl SendQueue {
    pub(super) fn new(ring: WorkRing<Block>, max_batch: u32) -> Self {
        Self {
            shadow: Vec::with_capacity(ring.entries() as usize),
            pushes: false,
            run: run_at(&ring, 0, 0).0,
            ring,
            reserved: 0,
            announced: 0,
            origin: 0,
            max_batch: max_batch.max(1),
        }
    }

    pub(super) fn layout(&self) -> Result<Layout> {
        self.ring.layout(self.max_batch)
    }

    /// Has `push` write the next WQE, with its phase, and rings for it. None may be unannounced.
    #[inline(always)]
    fn post(&mut self, push: impl FnOnce(NonNull<Block>, u64)) {
        // The message's bytes, and the last doorbell, come before the WQE.
        barrier::write_combining();
        let (run, _) = run_at(&self.ring, self.announced, 1);
        push(run.next, run.phase);
        self.announce(1);
    }

    /// Pushes the shadow's WQEs, and rings as seldom as the adapter allows.
    #[inline(never)]
    fn post_shadow(&mut self) {
        let (staged, mut rung) = (self.shadow.len() as u32, 0);
        while rung < staged {
            barrier::write_combining();
            let (count, mut pushed) = (self.max_batch.min(staged - rung), 0);
            while pushed < count {
                let position = self.announced.wrapping_add(pushed);
                let (run, len) = run_at(&self.ring, position, count - pushed);
                let wqes = &self.shadow[(rung + pushed) as usize..][..len as usize];
                for (index, wqe) in wqes.iter().enumerate() {
                    // SAFETY: the run is that long, and the ring had room for each staged WQE.
                    unsafe { write_pairs(run.next.add(index), wqe.0, run.phase) };
                }
                pushed += len;
            }
            self.announce(count);
            rung += count;
        }
    }

    /// Rings for `count` pushed WQEs.
    #[inline(always)]
    fn announce(&mut self, count: u32) {
        self.announced = self.announced.wrapping_add(count);
        let total = self.announced.wrapping_sub(self.origin) as u16;
        barrier::write_combining();
        self.ring.doorbell.ring(total.into());
    }

    #[inline(always)]
    fn end_run(&mut self) {
        (self.run.end, self.reserved) = (self.run.next, 0);
    }
}

/// The longest run from `position` that has at most `max_len` WQEs, and its length.
#[inline(always)]
fn run_at(ring: &WorkRing<Block>, position: u32, max_len: u32) -> (Run, u32) {
    let len = max_len.min(ring.entries() - ring.index(position) as u32);
    let run = Run {
        next: ring.at(position),
        // SAFETY: that is no further than the end of the ring.
        end: unsafe { ring.at(position).add(len as usize) },
        phase: u64::from(position & ring.entries() != 0) * PHASE,
    };
    (run, len)
}

impl SendRing for SendQueue {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        tag: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            let wqe = compose(tag, request)?;
            match self.pushes {
                true => self.push(wqe),
                false => self.add(wqe),
            }
        }
        Ok(tag)
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, _next: u32) -> Result<()> {
        match self.shadow[..] {
            // SAFETY: the ring had room for it.
            [Block(only)] => self.post(|target, phase| unsafe { write_pairs(target, only, phase) }),
            [] => {
                self.end_run();
                self.announce(count);
            }
            _ => self.post_shadow(),
        }
        self.shadow.clear();
        Ok(())
    }

    #[inline(always)]
    fn unstage(&mut self) {
        self.shadow.clear();
        self.end_run();
    }

    fn forgo_unstaging(&mut self) {
        (self.shadow, self.pushes) = (Vec::new(), true);
    }

    #[inline(always)]
    fn make_room(&mut self) -> bool {
        if self.run.next != self.run.end {
            return true;
        }
        unlikely();
        match self.reserved {
            // The last doorbell comes before these WQEs.
            0 => barrier::write_combining(),
            all if all == self.max_batch => return false,
            _ => {}
        }
        let position = self.announced.wrapping_add(self.reserved);
        let (run, len) = run_at(&self.ring, position, self.max_batch - self.reserved);
        (self.run, self.reserved) = (run, self.reserved + len);
        true
    }

    /// The ring starts again, in the phase that it had: that is what libefa does.
    unsafe fn reset(&mut self) {
        self.announced &= self.ring.entries();
        self.origin = self.announced;
        self.unstage();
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

    #[inline(always)]
    unsafe fn push(&mut self, wqe: Wqe) {
        // SAFETY: the caller has made room, and the ring had room when the WQE was written.
        unsafe { self.run.push(wqe) };
    }
}

impl FastRing for SendQueue {
    type Written = Wqe;

    #[inline(always)]
    unsafe fn add(&mut self, wqe: Wqe) {
        let staged = self.shadow.len();
        debug_assert!(staged < self.shadow.capacity());
        // SAFETY: the ring had room for the WQE when it was written, and the shadow has as much.
        unsafe {
            let target = NonNull::new_unchecked(self.shadow.as_mut_ptr().add(staged));
            write_pairs(target, wqe, 0);
            self.shadow.set_len(staged + 1);
        }
    }

    #[inline(always)]
    unsafe fn ring_alone(&mut self, wqe: Wqe, _: u32) {
        if self.reserved != 0 {
            // Room was made for a request that never came.
            unlikely();
            self.end_run();
        }
        // SAFETY: there was room for it when it was written, and no other is staged.
        self.post(|target, phase| unsafe { write_words(target, wqe, phase) });
    }
}
