//! Posting and polling in steps that borrow nothing, as C's calls need them.

#![allow(unsafe_code)]

use std::mem;
use std::ops::ControlFlow;

use uverbs_providers::{CompletionRing, dispatch, unslotted};

use super::{Arrival, Destination, FastProvider, Op, SendFlags, Untyped};
use crate::poll::{CqState, FastPoll};
use crate::{
    AddressHandle, Completion, CompletionQueue, Level, Payload, PostError, Raw, RecvQueue,
};
use crate::{Request, Result, SendQueue, Target};

expose! {
    impl[L: Level] CompletionExt for Completion<L> {
        fn arrival(self: &Self) -> &Arrival;
    }
}

/// A request whose transport is chosen at run time.
pub trait RequestExt<'a, P> {
    /// Any request.
    fn untyped(op: Op, flags: SendFlags, payload: P, to: Destination<&'a AddressHandle>) -> Self;
}

impl<'a, P> RequestExt<'a, P> for Request<'a, Untyped, P> {
    #[inline(always)]
    fn untyped(op: Op, flags: SendFlags, payload: P, to: Destination<&'a AddressHandle>) -> Self {
        Self::untyped(op, flags, payload, to)
    }
}

/// A batch of sends.
pub trait SendQueueExt {
    /// Writes a request's WQE.
    ///
    /// # Safety
    /// As for a raw `post`. Inline pieces are readable, and an address handle outlives its requests.
    unsafe fn stage<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> Result<(), PostError<P::Returned>>;

    /// Stages a common request on provider `A`, or with `ALONE` posts it, and says whether it did.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    unsafe fn try_fast<A: FastProvider, const ALONE: bool, P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> bool;

    /// Rings the doorbell for the staged requests.
    fn ring(&mut self) -> Result<()>;

    /// The same, for a queue of provider `A`.
    fn ring_fast<A: FastProvider>(&mut self) -> Result<()>;

    /// Forgets the staged requests.
    fn unstage(&mut self);
}

impl SendQueueExt for SendQueue<Untyped, Raw> {
    #[inline(always)]
    unsafe fn stage<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        let staged = unsafe {
            match unslotted::sends(&mut self.sender.ring) {
                Some(_) => self.sender.stage_unslotted(request),
                None => self.sender.stage(request),
            }
        };
        staged.map_err(PostError::returned)
    }

    #[inline(always)]
    unsafe fn try_fast<A: FastProvider, const ALONE: bool, P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.sender.try_fast::<A, ALONE, _, _>(request) }.is_ok()
    }

    #[inline(always)]
    fn ring(&mut self) -> Result<()> {
        Ok(match unslotted::sends(&mut self.sender.ring) {
            Some(ring) => ring.ring_if_staged(),
            None => self.sender.ring(),
        }?)
    }

    #[inline(always)]
    fn ring_fast<A: FastProvider>(&mut self) -> Result<()> {
        Ok(self.sender.ring_fast::<A>()?)
    }

    fn unstage(&mut self) {
        self.sender.unstage();
    }
}

/// A batch of receives.
pub trait RecvQueueExt {
    /// Writes a request's WQE.
    ///
    /// # Safety
    /// As for a raw `post`.
    unsafe fn stage<P: Target<Raw>>(&mut self, cookie: u64, target: P) -> Result<(), PostError<P>>;

    /// Stages a common request on provider `A`, or with `ALONE` posts it, and says whether it did.
    ///
    /// # Safety
    /// As for a raw `post`.
    unsafe fn try_fast<A: FastProvider, const ALONE: bool, P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> bool;

    /// Announces the staged requests.
    fn ring(&mut self);
}

impl RecvQueueExt for RecvQueue<Untyped, Raw> {
    #[inline(always)]
    unsafe fn stage<P: Target<Raw>>(&mut self, cookie: u64, target: P) -> Result<(), PostError<P>> {
        // SAFETY: the caller's promise.
        unsafe { self.receiver.stage(cookie, target) }
    }

    #[inline(always)]
    unsafe fn try_fast<A: FastProvider, const ALONE: bool, P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.receiver.try_fast::<A, ALONE, P>(cookie, target) }.is_ok()
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.receiver.ring();
    }
}

/// Polling for a caller that posts nothing meanwhile, so that the CQEs can be handed back at the
/// end, as the stock providers do.
pub trait PollExt {
    /// Whether a poll is sure to find nothing, on provider `A`.
    fn is_idle<A: FastProvider>(&mut self) -> bool;

    /// Passes up to `max` of provider `A`'s plain completions to `each`, and counts them.
    ///
    /// At anything else it breaks off, and `poll_batch` must finish.
    fn poll_plain<A: FastProvider>(
        &mut self,
        max: usize,
        each: impl FnMut(Completion<Raw>),
    ) -> ControlFlow<usize, usize>;

    /// The same for any completions. The count starts at `found`: what `poll_plain` had, or zero.
    fn poll_batch(&mut self, found: usize, max: usize, each: impl FnMut(Completion<Raw>)) -> usize;
}

impl PollExt for CompletionQueue<Raw> {
    #[inline(always)]
    fn is_idle<A: FastProvider>(&mut self) -> bool {
        (self.reader).with_fast::<A, _>(|_, ring| ring.peek().is_none()) == Some(true)
    }

    #[inline(always)]
    #[expect(
        clippy::redundant_closure,
        reason = "`&mut each` would not be inlined twice"
    )]
    fn poll_plain<A: FastProvider>(
        &mut self,
        max: usize,
        mut each: impl FnMut(Completion<Raw>),
    ) -> ControlFlow<usize, usize> {
        let outcome = self.reader.with_fast::<A, _>(
            #[inline(always)]
            |poller, ring| {
                let mut count = 0;
                while count < max {
                    match poller.try_fast::<A, false, _>(
                        ring,
                        #[inline(always)]
                        |completion| each(completion),
                    ) {
                        FastPoll::Found(()) => count += 1,
                        FastPoll::Empty => break,
                        FastPoll::Declined => return ControlFlow::Break(count),
                    }
                }
                if count != 0 {
                    ring.publish();
                }
                ControlFlow::Continue(count)
            },
        );
        outcome.unwrap_or(ControlFlow::Break(0))
    }

    #[inline(always)]
    fn poll_batch(
        &mut self,
        found: usize,
        max: usize,
        mut each: impl FnMut(Completion<Raw>),
    ) -> usize {
        let mut look = |CqState { ring, poller, .. }: &mut CqState<Raw>| {
            let each = &mut each;
            dispatch!(AnyCompletionRing, ring, ring: A => {
                let (start, mut count) = (ring.consumed(), found);
                while count < max
                    && let Some(completion) = poller.next_of_any_kind::<A, false>(ring)
                {
                    each(completion);
                    count += 1;
                }
                if found != 0 || ring.consumed() != start {
                    ring.publish();
                }
                count
            })
        };
        let mut has_idled = false;
        loop {
            let count = self.reader.with(&mut look);
            if count != 0 || mem::replace(&mut has_idled, true) || !self.reader.idle() {
                return count;
            }
        }
    }
}
