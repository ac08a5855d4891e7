//! The closed set of providers, as one enum for each data-path object.
//!
//! The arms of the adapters are inlined, where most of a request is constant. That of rxe is a
//! call, which keeps the code small and costs little beside its system calls.

#![allow(unsafe_code)]

use crate::{
    CompletionRing, DriverData, RecvRing, Refusal, Result, Segments, SendRequest, SendRing,
    SharedRing, mlx5, mthca, rxe,
};

macro_rules! any {
    ($(#[$doc:meta])* $name:ident = $member:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        #[repr(u8)]
        #[allow(missing_docs, clippy::large_enum_variant, reason = "one arm for each provider")]
        pub enum $name {
            Mlx5(mlx5::$member),
            Mthca(mthca::$member),
            Rxe(rxe::$member),
        }
    };
}

any!(
    /// Any provider's [`SendRing`].
    AnySendRing = SendQueue
);
any!(
    /// Any provider's [`RecvRing`].
    AnyRecvRing = RecvQueue
);
any!(
    /// Any provider's [`SharedRing`].
    AnySharedRing = SharedQueue
);
any!(
    /// Any provider's [`CompletionRing`]. Use it through [`with_ring!`](crate::with_ring).
    AnyCompletionRing = CompletionQueue
);
any!(
    /// Any provider's address for datagrams. `Send + Sync`.
    AnyAddress = Address
);

/// What a poller may know of a QP or SRQ: its geometry, and its WQEs to read.
///
/// It keeps that memory alive, and may outlive the kernel's objects: it holds none of them.
#[derive(Clone, Debug)]
pub enum AnyView {
    /// The CQE says it all.
    None,
    /// For payloads that arrive in the CQE.
    Mlx5(mlx5::View),
    /// For turning WQE addresses into tags, and following flushed chains.
    Mthca(mthca::View),
}

/// Tells the compiler to favour the other branches, when it lays out code and assigns registers.
#[cold]
#[inline]
pub fn unlikely() {
    // A branch with nothing in it would be turned into arithmetic, which the common case pays for.
    // SAFETY: it has no instructions.
    unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
}

/// Runs `work` in a function of its own.
#[inline(never)]
pub fn outlined<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Evaluates `$body` with `$ring` bound to the provider's own ring inside `$any`, an `$enum`.
#[macro_export]
macro_rules! with_ring {
    ($enum:ident, $any:expr, $ring:ident => $body:expr) => {
        match $any {
            $crate::$enum::Mlx5($ring) => $body,
            $crate::$enum::Mthca($ring) => $body,
            $crate::$enum::Rxe($ring) => {
                $crate::unlikely();
                $crate::outlined(move || $body)
            }
        }
    };
}

impl AnyCompletionRing {
    /// As [`CompletionRing::consumed`].
    #[inline(always)]
    pub fn consumed(&self) -> u32 {
        with_ring!(AnyCompletionRing, self, ring => ring.consumed())
    }
}

impl SendRing for AnySendRing {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        number: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match self {
                Self::Mlx5(ring) => ring.stage(number, request),
                Self::Mthca(ring) => ring.stage(number, request),
                Self::Rxe(ring) => {
                    unlikely();
                    // A copy, so that the other arms can keep the original in registers.
                    let request = *request;
                    outlined(move || ring.stage(number, &request))
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) -> Result<()> {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnySendRing, self, ring => unsafe { ring.ring(count, next) })
    }

    fn unstage(&mut self) {
        with_ring!(AnySendRing, self, ring => ring.unstage());
    }

    unsafe fn reset(&mut self) {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnySendRing, self, ring => unsafe { ring.reset() });
    }
}

impl RecvRing for AnyRecvRing {
    #[inline(always)]
    unsafe fn stage(&mut self, number: u32, segments: Segments<'_>) {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnyRecvRing, self, ring => unsafe { ring.stage(number, segments) });
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnyRecvRing, self, ring => unsafe { ring.ring(count, next) });
    }

    unsafe fn reset(&mut self) {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnyRecvRing, self, ring => unsafe { ring.reset() });
    }
}

impl SharedRing for AnySharedRing {
    fn slots(&self) -> u32 {
        with_ring!(AnySharedRing, self, ring => ring.slots())
    }

    #[inline(always)]
    unsafe fn stage(&mut self, segments: Segments<'_>) -> u32 {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnySharedRing, self, ring => unsafe { ring.stage(segments) })
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32) {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnySharedRing, self, ring => unsafe { ring.ring(count) });
    }

    #[inline]
    unsafe fn release(&mut self, slot: u32) {
        // SAFETY: the caller's promises are passed on.
        with_ring!(AnySharedRing, self, ring => unsafe { ring.release(slot) });
    }

    fn resize(
        &mut self,
        max_wr: u32,
        submit: &mut dyn FnMut(DriverData<'_>) -> Result<()>,
    ) -> Result<u32> {
        with_ring!(AnySharedRing, self, ring => ring.resize(max_wr, submit))
    }
}
