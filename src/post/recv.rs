//! The receive half of a queue pair.

#![allow(unsafe_code)]

use uverbs_providers::{AnyProvider, AnyRecvRing, Family, RecvRing, Segment};

use super::sender::no_vacancy;
use super::{Gather, PostError, PostErrorKind, Target};
use crate::slots::{Producer, RecvSlot};
use crate::{Level, QpControl, Raw, Rc, Result, Safe, Transport};

/// The receive half of a [`QueuePair`](crate::QueuePair). It can move to a thread of its own.
///
/// That of a queue pair with a [`SharedReceiveQueue`](crate::SharedReceiveQueue) has no slots.
#[derive(Debug)]
#[repr(align(64))]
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

    /// Writes a request's WQE. A queue that isn't of the family `F` refuses it.
    ///
    /// # Safety
    /// At the raw level, the adapter may write the target until the request has completed.
    #[inline(always)]
    #[doc(hidden)]
    pub unsafe fn stage<F: Family, P: Target<L>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P>> {
        let Some(ring) = F::recv(&mut self.ring) else {
            return Err(PostError::new(PostErrorKind::Unsupported, target));
        };
        let Some(slot) = self.slots.vacancy() else {
            return Err(PostError::new(no_vacancy(&self.slots), target));
        };
        let mut single = Segment::default();
        match self.gather.scatter(&target, &mut single) {
            // SAFETY: the slot is vacant and the segments are few enough. Buffers go into the
            // slot below; raw memory is the caller's promise.
            Ok(segments) => unsafe { ring.stage(slot.number(), segments) },
            Err(kind) => return Err(PostError::new(kind, target)),
        }
        let held = P::hold(target);
        slot.fill(RecvSlot { cookie, held });
        Ok(())
    }

    /// Announces the staged requests, if the queue is of the family `F`.
    #[inline(always)]
    #[doc(hidden)]
    pub fn ring<F: Family>(&mut self) {
        let Some(ring) = F::recv(&mut self.ring) else {
            return;
        };
        let count = self.slots.publish();
        if count != 0 {
            // SAFETY: each staged WQE has one slot.
            unsafe { ring.ring(count, self.slots.next()) };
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
        unsafe { self.stage::<AnyProvider, _>(cookie, target) }.map_err(PostError::returned)?;
        self.ring::<AnyProvider>();
        Ok(())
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
        unsafe { self.stage::<AnyProvider, _>(cookie, target) }.map_err(PostError::returned)?;
        self.ring::<AnyProvider>();
        Ok(())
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
        unsafe { self.0.stage::<AnyProvider, _>(cookie, target) }.map_err(PostError::returned)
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
        unsafe { self.0.stage::<AnyProvider, _>(cookie, target) }.map_err(PostError::returned)
    }
}

impl<T: Transport, L: Level> Drop for RecvBatch<'_, T, L> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.ring::<AnyProvider>();
    }
}
