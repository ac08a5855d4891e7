//! The receive half of a queue pair.

#![allow(unsafe_code)]

use uverbs_providers::{
    AnyRecvRing, Mlx5, Mthca, Provider, QuickReceives, QuickRing, RecvRing, outlined,
};

use crate::post::{Gather, PostError, Target, declined, is_ordinary};
use crate::slots::{Producer, RecvSlot};
use crate::{Level, QpControl, Raw, Rc, Result, Safe, Transport};

/// The receive half of a [`QueuePair`](crate::QueuePair). It can move to a thread of its own.
///
/// That of a queue pair with a [`SharedReceiveQueue`](crate::SharedReceiveQueue) has no slots.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct RecvQueue<T: Transport = Rc, L: Level = Safe> {
    ring: AnyRecvRing,
    slots: Producer<RecvSlot<L::Held>>,
    gather: Gather,
    control: QpControl<T, L>,
}

impl<T: Transport, L: Level> RecvQueue<T, L> {
    pub(crate) fn new(
        ring: AnyRecvRing,
        slots: Producer<RecvSlot<L::Held>>,
        gather: Gather,
        control: QpControl<T, L>,
    ) -> Self {
        Self {
            ring,
            slots,
            gather,
            control,
        }
    }

    /// Starts a batch: many requests, one doorbell.
    #[inline(always)]
    pub fn batch(&mut self) -> RecvBatch<'_, T, L> {
        RecvBatch(self)
    }

    /// How many more requests fit before completions have to be polled.
    #[inline]
    pub fn free_slots(&self) -> u32 {
        self.slots.free()
    }

    /// The queue pair's control handle.
    pub fn control(&self) -> &QpControl<T, L> {
        &self.control
    }

    /// Stages a request, and with `RING` posts it. Each adapter's quick way is inlined, and what
    /// that declines takes a call.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    unsafe fn submit<const RING: bool, P: Target<L>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            match self.ring {
                AnyRecvRing::Mlx5(_) => self.try_quickly::<Mlx5, RING, P>(cookie, target),
                _ => self.try_quickly::<Mthca, RING, P>(cookie, target),
            }
        };
        let Err(target) = outcome else { return Ok(()) };
        outlined(move || {
            // SAFETY: the caller's promise.
            unsafe { self.stage(cookie, target) }.map_err(PostError::returned)?;
            if RING {
                self.ring();
            }
            Ok(())
        })
    }

    /// Stages a common request on provider `A`, or with `ALONE` posts it. At anything else it gives
    /// the target back, and `stage` will do the work or tell what is wrong.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    pub(crate) unsafe fn try_quickly<A: Provider, const ALONE: bool, P: Target<L>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), P> {
        let Some(ring) = A::receives(&mut self.ring) else {
            return declined(target);
        };
        let Some(slot) = self.slots.vacancy() else {
            return declined(target);
        };
        if ALONE && !slot.is_first() {
            return declined(target);
        }
        let number = slot.number();
        let wqe = match self.gather.scatter(&target) {
            // SAFETY: as in `stage`.
            Ok(segments) if is_ordinary(segments) => unsafe { ring.write(number, segments) },
            _ => return declined(target),
        };
        let held = P::hold(target);
        // SAFETY: the WQE is the one just written, and with `ALONE` no other is staged.
        unsafe {
            if ALONE {
                slot.fill_and_publish(RecvSlot { cookie, held });
                ring.ring_alone(wqe, number);
            } else {
                ring.add(wqe);
                slot.fill(RecvSlot { cookie, held });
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
        match self.gather.scatter(&target) {
            // SAFETY: the slot is vacant and the segments are few enough. Buffers go into the
            // slot below; raw memory is the caller's promise.
            Ok(segments) => unsafe { self.ring.stage(slot.number(), segments) },
            Err(kind) => return Err(PostError::new(kind, target)),
        }
        let held = P::hold(target);
        slot.fill(RecvSlot { cookie, held });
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

impl<T: Transport> RecvQueue<T, Safe> {
    /// Offers the whole capacity of `target` for one message.
    ///
    /// The completion carries `cookie`, and gives the target back with the message's length.
    #[doc(alias = "ibv_post_recv")]
    #[inline(always)]
    pub fn post<P: Target<Safe>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: this is not the raw level.
        unsafe { self.submit::<true, P>(cookie, target) }
    }
}

impl<T: Transport> RecvQueue<T, Raw> {
    /// Offers `target` for one message. The completion carries `cookie`.
    ///
    /// # Safety
    /// As for a raw [`SendQueue`](crate::SendQueue)'s `post`: the adapter writes these entries.
    #[doc(alias = "ibv_post_recv")]
    #[inline(always)]
    pub unsafe fn post<P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.submit::<true, P>(cookie, target) }
    }
}

/// Receive requests that share one doorbell, which rings when the batch is dropped.
///
/// A request that is refused leaves those before it in the batch.
#[derive(Debug)]
pub struct RecvBatch<'q, T: Transport = Rc, L: Level = Safe>(&'q mut RecvQueue<T, L>);

impl<T: Transport, L: Level> RecvBatch<'_, T, L> {
    /// Ends the batch, as dropping it does.
    #[inline(always)]
    pub fn ring(self) {}
}

impl<T: Transport> RecvBatch<'_, T, Safe> {
    /// Adds a request.
    #[inline(always)]
    pub fn push<P: Target<Safe>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: this is not the raw level.
        unsafe { self.0.submit::<false, P>(cookie, target) }
    }
}

impl<T: Transport> RecvBatch<'_, T, Raw> {
    /// Adds a request.
    ///
    /// # Safety
    /// As for a raw [`RecvQueue`]'s `post`.
    #[inline(always)]
    pub unsafe fn push<P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.0.submit::<false, P>(cookie, target) }
    }
}

impl<T: Transport, L: Level> Drop for RecvBatch<'_, T, L> {
    #[inline(always)]
    fn drop(&mut self) {
        outlined(|| self.0.ring());
    }
}
