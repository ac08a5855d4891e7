//! What lies under every kind of QP's receive queue: stages a request, and fills its slot.

#![allow(unsafe_code)]

use uverbs_providers::{AnyRecvRing, FastProvider, FastRecvRing, FastRing, Quirks, RecvRing};

use super::{Gather, PostError, Target, declined, is_ordinary};
use crate::Level;
use crate::slots::{Producer, RecvSlot};

/// The ring comes first, so that its address takes no register of its own.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Receiver<L: Level> {
    pub(crate) ring: AnyRecvRing,
    pub(crate) slots: Producer<RecvSlot<L::Held>>,
    pub(super) gather: Gather,
    quirks: Quirks,
}

impl<L: Level> Receiver<L> {
    pub(crate) fn new(
        ring: AnyRecvRing,
        slots: Producer<RecvSlot<L::Held>>,
        gather: Gather,
        quirks: Quirks,
    ) -> Self {
        Self {
            ring,
            slots,
            gather,
            quirks,
        }
    }

    /// The fast path: stages a common request on provider `A`, or with `ALONE` posts it. At anything
    /// else it gives the target back, and `stage` does the work or says what is wrong.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    pub(crate) unsafe fn try_fast<A: FastProvider, const ALONE: bool, P: Target<L>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), P> {
        let Some(ring) = A::recv_ring(&mut self.ring) else {
            return declined(target);
        };
        let Some(slot) = self.slots.vacancy() else {
            return declined(target);
        };
        if ALONE && !slot.is_first() {
            return declined(target);
        }
        let number = slot.number(A::QUIRKS);
        let (wqe, tag) = match self.gather.scatter(&target) {
            // SAFETY: as in `stage`.
            Ok(segments) if is_ordinary(segments) => unsafe { ring.write(number, segments) },
            _ => return declined(target),
        };
        let held = P::hold(target);
        // SAFETY: the WQE is the one just written, and with `ALONE` no other is staged.
        unsafe {
            if ALONE {
                slot.fill_and_publish(RecvSlot { cookie, tag, held });
                ring.ring_alone(wqe, number);
            } else {
                ring.add(wqe);
                slot.fill(RecvSlot { cookie, tag, held });
            }
        }
        Ok(())
    }

    /// Writes any request's WQE, which the adapter sees at the next [`ring`](Self::ring).
    ///
    /// # Safety
    /// At the raw level, the adapter may write the target until the request has completed.
    #[inline(always)]
    pub(crate) unsafe fn stage<P: Target<L>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P>> {
        let Some(slot) = self.slots.vacancy() else {
            return Err(PostError::no_vacancy(&self.slots, target));
        };
        let tag = match self.gather.scatter(&target) {
            // SAFETY: the slot is vacant and the segments are few enough. Buffers go into the
            // slot below; raw memory is the caller's promise.
            Ok(segments) => unsafe { self.ring.stage(slot.number(self.quirks), segments) },
            Err(kind) => return Err(PostError::new(kind, target)),
        };
        let held = P::hold(target);
        slot.fill(RecvSlot { cookie, tag, held });
        Ok(())
    }

    /// Announces the staged requests.
    #[inline(always)]
    pub(crate) fn ring(&mut self) {
        let (next, count) = (self.slots.next(), self.slots.publish());
        if count != 0 {
            // SAFETY: each staged WQE has one slot.
            unsafe { self.ring.ring(count, next) };
        }
    }

    /// # Safety
    /// The queue pair is in the reset state.
    pub(crate) unsafe fn reset(&mut self, slots: Producer<RecvSlot<L::Held>>) {
        // SAFETY: the caller's promise.
        unsafe { self.ring.reset() };
        self.slots = slots;
    }
}
