//! The fast path through an adapter's rings, for code that is compiled once for each provider.
//!
//! It takes the common requests only, and leaves the others to [`SendRing`] and [`RecvRing`], which
//! write WQEs with the same code. With no other provider's arm and no call in it, a WQE's size and
//! flags are constants, and its values stay in registers up to the doorbell.

#![allow(unsafe_code)]

use crate::{AnySendRing, Listed, Ops, RecvRing, Segments, SendRequest, SendRing, dispatch};

/// A provider with a fast path, which the list calls `inline`.
pub trait FastProvider: Listed<Send: FastSendRing, Recv: FastRecvRing> {}

impl<P: Listed<Send: FastSendRing, Recv: FastRecvRing>> FastProvider for P {}

/// What becomes of a WQE that the fast path wrote: exactly one of these calls, at once.
pub trait FastRing {
    /// A WQE that the adapter has not heard of.
    type Written;

    /// Makes it the latest of the staged WQEs.
    ///
    /// # Safety
    ///
    /// `wqe` is the one that this ring wrote last, and the ring has not forgone unstaging.
    unsafe fn add(&mut self, wqe: Self::Written);

    /// Announces it, with every barrier that this takes. `number` is its request's.
    ///
    /// # Safety
    ///
    /// `wqe` is the one that this ring wrote last, and no WQE is staged.
    unsafe fn ring_alone(&mut self, wqe: Self::Written, number: u32);
}

/// A send queue's fast path.
pub trait FastSendRing: FastRing + SendRing {
    /// The operations that it takes. Only `unstage`, `reset` and the staging of other operations
    /// change them.
    fn fast_ops(&self) -> Ops;

    /// Writes a WQE, and gives its tag too. At `None`, `stage` will tell what is wrong.
    ///
    /// # Safety
    ///
    /// As for [`SendRing::stage`], and the operation is among the `fast_ops`.
    unsafe fn write(&self, number: u32, request: &SendRequest<'_>) -> Option<(Self::Written, u32)>;

    /// Takes the place of `add` on a ring that has [forgone unstaging](SendRing::forgo_unstaging).
    ///
    /// # Safety
    ///
    /// `wqe` is the one that this ring wrote last, and the ring has [made room](SendRing::make_room).
    #[inline(always)]
    unsafe fn push(&mut self, wqe: Self::Written) {
        // SAFETY: the caller's promise; a ring with this default ignores `forgo_unstaging`.
        unsafe { self.add(wqe) };
    }
}

/// A receive queue's fast path.
pub trait FastRecvRing: FastRing + RecvRing {
    /// Writes a WQE, and gives its tag too.
    ///
    /// # Safety
    ///
    /// As for [`RecvRing::stage`]. The ring may move past the WQE already, so it can't be withdrawn.
    unsafe fn write(&mut self, number: u32, segments: Segments<'_>) -> (Self::Written, u32);
}

impl AnySendRing {
    /// As [`FastSendRing::fast_ops`]; none without a fast path.
    #[inline]
    pub fn fast_ops(&self) -> Ops {
        dispatch!(AnySendRing, self, ring: _P => ring.fast_ops(), else => Ops::empty())
    }
}
