//! The receive half of a queue pair.

#![allow(unsafe_code)]

use std::fmt;

use uverbs_providers::{Provider, dispatch, outlined};

use crate::post::{PostError, Receiver, Target, declined};
use crate::transport::may_carry;
use crate::{Level, QpControl, Raw, Rc, Result, Safe, Transport};

/// The receive half of a [`QueuePair`](crate::QueuePair). It can move to a thread of its own.
///
/// That of a queue pair with a [`SharedReceiveQueue`](crate::SharedReceiveQueue) has no slots.
#[repr(C, align(64))]
pub struct RecvQueue<T: Transport = Rc, L: Level = Safe> {
    pub(crate) receiver: Receiver<L>,
    control: QpControl<T, L>,
}

// A derived one would lack the `where` clause that was released.
impl<T: fmt::Debug + Transport, L: fmt::Debug + Level> fmt::Debug for RecvQueue<T, L>
where
    L::Held: fmt::Debug,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecvQueue")
            .field("receiver", &self.receiver)
            .field("control", &self.control)
            .finish()
    }
}

impl<T: Transport, L: Level> RecvQueue<T, L> {
    pub(crate) fn new(receiver: Receiver<L>, control: QpControl<T, L>) -> Self {
        Self { receiver, control }
    }

    /// Starts a batch: many requests, one doorbell.
    #[inline(always)]
    pub fn batch(&mut self) -> RecvBatch<'_, T, L> {
        RecvBatch(self)
    }

    /// How many more requests fit before completions have to be polled.
    #[inline]
    pub fn free_slots(&self) -> u32 {
        self.receiver.slots.free()
    }

    /// The queue pair's control handle.
    pub fn control(&self) -> &QpControl<T, L> {
        &self.control
    }

    /// Stages a request, and with `RING` posts it. Each provider's fast path is inlined, and what
    /// that declines takes a call.
    ///
    /// # Safety
    /// At the raw level, as for `post`.
    #[inline(always)]
    unsafe fn submit<const RING: bool, P: Target<L>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        let receiver = &mut self.receiver;
        let outcome = dispatch!(AnyRecvRing, receiver.ring, A if may_carry::<T>(A::QUIRKS) => {
            // SAFETY: the caller's promise.
            unsafe { receiver.try_fast::<A, RING, P>(cookie, target) }
        }, else => declined(target));
        let Err(target) = outcome else { return Ok(()) };
        outlined(move || {
            // SAFETY: the caller's promise.
            unsafe { receiver.stage(cookie, target) }.map_err(PostError::returned)?;
            if RING {
                receiver.ring();
            }
            Ok(())
        })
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
        outlined(|| self.0.receiver.ring());
    }
}
