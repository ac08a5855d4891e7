//! The posting side of the data path.
//!
//! Posting has two steps, so that a batch costs one doorbell: `stage` writes a WQE that the
//! adapter cannot see yet, and `ring` announces all that were staged. The caller counts what is
//! outstanding, so a ring keeps no tail. Each ring keeps its own memory alive.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::fmt::Debug;

use crate::{DriverData, Refusal, Result, Segments, SendRequest};

/// A QP's send queue.
pub trait SendRing: Debug + Send {
    /// Writes a WQE and returns its tag: the number that [`Entry::tag`](crate::Entry::tag) will
    /// give for its CQE. Outstanding WQEs differ in the low 31 bits of their tags.
    ///
    /// `number` counts this queue's requests from zero, since its creation or last reset,
    /// unless they complete in [any order](crate::Quirks::ANY_ORDER).
    ///
    /// # Safety
    ///
    /// - Fewer than the granted `max_send_wr` requests are staged or outstanding.
    /// - `number` is right.
    /// - A ring that has forgone unstaging has made room for this WQE.
    /// - The operation is among the granted `ops`. Segments number at most `max_send_sge`, and
    ///   inline data is at most `max_inline` bytes, on sends and writes only.
    /// - Inline segments are readable now, and the adapter may use all others until the request
    ///   has completed.
    unsafe fn stage(
        &mut self,
        number: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal>;

    /// Announces the `count` staged WQEs, with every barrier that this takes. `next` is the number
    /// of the request that will follow them.
    ///
    /// # Safety
    ///
    /// Both are right, and `count` is not zero.
    unsafe fn ring(&mut self, count: u32, next: u32) -> Result<()>;

    /// Forgets the WQEs that were staged since the last doorbell.
    fn unstage(&mut self);

    /// Says, before the first request, that no staged WQE will be withdrawn. The ring may then
    /// stage them in the adapter's memory, and needs `make_room` before each.
    fn forgo_unstaging(&mut self) {}

    /// Prepares to stage a WQE. False if those that are staged must be rung for first.
    #[inline(always)]
    fn make_room(&mut self) -> bool {
        true
    }

    /// Starts afresh, after the QP has moved to the reset state.
    ///
    /// # Safety
    ///
    /// The QP is in that state.
    unsafe fn reset(&mut self);
}

/// A QP's receive queue.
pub trait RecvRing: Debug + Send {
    /// Writes the WQE of request `number`, counted as for sends. Returns its tag, which
    /// [`Entry::names_receive`](crate::Entry::names_receive) will recognise.
    ///
    /// # Safety
    ///
    /// Fewer than the granted `max_recv_wr` requests are staged or outstanding, the segments
    /// number at most `max_recv_sge`, and the adapter may write them until the request completes.
    unsafe fn stage(&mut self, number: u32, segments: Segments<'_>) -> u32;

    /// Announces the `count` staged WQEs. `next` is the number of the request that
    /// will follow them.
    ///
    /// # Safety
    ///
    /// Both are right, and `count` is not zero.
    unsafe fn ring(&mut self, count: u32, next: u32);

    /// Starts afresh, after the QP has moved to the reset state.
    ///
    /// # Safety
    ///
    /// The QP is in that state.
    unsafe fn reset(&mut self);
}

/// A shared receive queue. Its requests complete in any order, so each has a slot.
pub trait SharedRing: Debug + Send {
    /// One more than the highest slot. It never shrinks.
    fn slots(&self) -> u32;

    /// Writes a WQE into a free slot and returns that slot, which its CQE will name.
    ///
    /// # Safety
    ///
    /// Fewer than the granted `max_wr` slots are in use, the segments number at most `max_sge`,
    /// and the adapter may write them until the request completes.
    unsafe fn stage(&mut self, segments: Segments<'_>) -> u32;

    /// Announces the `count` staged WQEs.
    ///
    /// # Safety
    ///
    /// `count` is right, and not zero.
    unsafe fn ring(&mut self, count: u32);

    /// Takes back the slot of a completed request.
    ///
    /// # Safety
    ///
    /// `slot` is in use, and the adapter is done with it.
    unsafe fn release(&mut self, slot: u32);

    /// Stages a copy of the WQE in `slot`, on an adapter that [hands requests back](crate::Entry::lacked_pages).
    ///
    /// # Safety
    ///
    /// `slot` was released, nothing has been staged since, and the adapter may write its segments.
    unsafe fn stage_again(&mut self, _slot: u32) -> Option<u32> {
        None
    }

    /// Makes room for `max_wr` requests, and returns the number granted. Nothing is staged.
    fn resize(
        &mut self,
        _max_wr: u32,
        _submit: &mut dyn FnMut(DriverData<'_>) -> Result<()>,
    ) -> Result<u32> {
        Err(crate::Error::Unsupported("resizing a shared receive queue"))
    }
}

/// For an adapter that has none.
impl SharedRing for Infallible {
    fn slots(&self) -> u32 {
        match *self {}
    }

    unsafe fn stage(&mut self, _: Segments<'_>) -> u32 {
        match *self {}
    }

    unsafe fn ring(&mut self, _: u32) {}

    unsafe fn release(&mut self, _: u32) {}
}
