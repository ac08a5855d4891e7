//! Posting and polling in the steps that C's calls need.

#![allow(
    unsafe_code,
    missing_docs,
    clippy::missing_safety_doc,
    reason = "it only forwards"
)]

use std::ops::ControlFlow;

use super::{Arrival, Op, Provider, SendFlags, Untyped};
use crate::{
    AddressHandle, Completion, CompletionQueue, Level, Payload, PostError, Raw, RecvQueue, Request,
    Result, SendQueue, Target,
};

expose! {
    impl[L: Level] CompletionExt for Completion<L> {
        fn arrival(self: &Self) -> &Arrival;
    }
}

pub trait RequestExt<'a, P> {
    fn untyped(
        op: Op,
        flags: SendFlags,
        payload: P,
        to: Option<(&'a AddressHandle, u32, u32)>,
    ) -> Self;
}

impl<'a, P> RequestExt<'a, P> for Request<'a, Untyped, P> {
    #[inline(always)]
    fn untyped(
        op: Op,
        flags: SendFlags,
        payload: P,
        to: Option<(&'a AddressHandle, u32, u32)>,
    ) -> Self {
        Self::untyped(op, flags, payload, to)
    }
}

pub trait SendQueueExt {
    unsafe fn stage<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> Result<(), PostError<P::Returned>>;
    unsafe fn try_quickly<A: Provider, const ALONE: bool, P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> bool;
    fn ring(&mut self) -> Result<()>;
    fn unstage(&mut self);
}

impl SendQueueExt for SendQueue<Untyped, Raw> {
    #[inline(always)]
    unsafe fn stage<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.stage(request) }
    }

    #[inline(always)]
    unsafe fn try_quickly<A: Provider, const ALONE: bool, P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.try_quickly::<A, ALONE, P>(request) }
    }

    #[inline(always)]
    fn ring(&mut self) -> Result<()> {
        self.ring()
    }

    #[inline(always)]
    fn unstage(&mut self) {
        self.unstage();
    }
}

pub trait RecvQueueExt {
    unsafe fn stage<P: Target<Raw>>(&mut self, cookie: u64, target: P) -> Result<(), PostError<P>>;
    unsafe fn try_quickly<A: Provider, const ALONE: bool, P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), P>;
    fn ring(&mut self);
}

impl RecvQueueExt for RecvQueue<Untyped, Raw> {
    #[inline(always)]
    unsafe fn stage<P: Target<Raw>>(&mut self, cookie: u64, target: P) -> Result<(), PostError<P>> {
        // SAFETY: the caller's promise.
        unsafe { self.stage(cookie, target) }
    }

    #[inline(always)]
    unsafe fn try_quickly<A: Provider, const ALONE: bool, P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), P> {
        // SAFETY: the caller's promise.
        unsafe { self.try_quickly::<A, ALONE, P>(cookie, target) }
    }

    #[inline(always)]
    fn ring(&mut self) {
        self.ring();
    }
}

pub trait PollExt {
    fn poll_batch(&mut self, found: usize, max: usize, each: impl FnMut(Completion<Raw>)) -> usize;
    fn is_idle<P: Provider>(&mut self) -> bool;
    fn poll_plain<P: Provider>(
        &mut self,
        max: usize,
        each: impl FnMut(Completion<Raw>),
    ) -> ControlFlow<usize, usize>;
}

impl PollExt for CompletionQueue<Raw> {
    #[inline(always)]
    fn poll_batch(&mut self, found: usize, max: usize, each: impl FnMut(Completion<Raw>)) -> usize {
        self.poll_batch(found, max, each)
    }

    #[inline(always)]
    fn is_idle<P: Provider>(&mut self) -> bool {
        self.is_idle::<P>()
    }

    #[inline(always)]
    fn poll_plain<P: Provider>(
        &mut self,
        max: usize,
        each: impl FnMut(Completion<Raw>),
    ) -> ControlFlow<usize, usize> {
        self.poll_plain::<P>(max, each)
    }
}
