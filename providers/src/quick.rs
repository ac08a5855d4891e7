//! The quick way through an adapter's rings, for code that is compiled once for each provider.
//!
//! It takes the common requests only, and leaves the others to [`SendRing`] and [`RecvRing`], which
//! write WQEs with the same code. With no other provider's arm and no detour to come back from, a
//! WQE's size and flags are constants, and its values stay in registers up to the doorbell.
//!
//! rxe has no quick way: that would gain little beside its system calls.

#![allow(unsafe_code)]

use crate::{
    AnyCompletionRing, AnyRecvRing, AnySendRing, CompletionRing, Ops, RecvRing, Segments,
    SendRequest, SendRing, unlikely,
};

/// What becomes of a WQE that was written the quick way: exactly one of these two, and at once.
pub trait QuickRing {
    /// A WQE that the adapter has not heard of.
    type Written;

    /// Makes it the latest of the staged WQEs.
    ///
    /// # Safety
    ///
    /// `wqe` is the one that this ring wrote last.
    unsafe fn add(&mut self, wqe: Self::Written);

    /// Announces it, with every barrier that this takes. `number` is its request's.
    ///
    /// # Safety
    ///
    /// As for `add`, and no WQE is staged.
    unsafe fn ring_alone(&mut self, wqe: Self::Written, number: u32);
}

/// A send queue's quick way.
pub trait QuickSends: QuickRing + SendRing {
    /// The operations that it takes. Only `unstage`, `reset` and the staging of other operations
    /// change them.
    fn quick_ops(&self) -> Ops;

    /// Writes a WQE, and gives its tag too. At `None`, `stage` will tell what is wrong.
    ///
    /// # Safety
    ///
    /// As for [`SendRing::stage`], and the operation is among the `quick_ops`.
    unsafe fn write(&self, number: u32, request: &SendRequest<'_>) -> Option<(Self::Written, u32)>;
}

/// A receive queue's quick way.
pub trait QuickReceives: QuickRing + RecvRing {
    /// Writes a WQE.
    ///
    /// # Safety
    ///
    /// As for [`RecvRing::stage`]. The ring may move past the WQE already, so it can't be withdrawn.
    unsafe fn write(&mut self, number: u32, segments: Segments<'_>) -> Self::Written;
}

/// A provider as a type. Each method picks its own ring out of an enum.
pub trait Provider {
    /// The send ring, unless it is another provider's.
    fn sends(ring: &mut AnySendRing) -> Option<&mut impl QuickSends>;

    /// The receive ring, likewise.
    fn receives(ring: &mut AnyRecvRing) -> Option<&mut impl QuickReceives>;

    /// The completion ring, likewise.
    fn completions(ring: &mut AnyCompletionRing) -> Option<&mut impl CompletionRing>;
}

macro_rules! provider {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $name {}

        impl Provider for $name {
            provider!(@pick sends: AnySendRing::$name as QuickSends);
            provider!(@pick receives: AnyRecvRing::$name as QuickReceives);
            provider!(@pick completions: AnyCompletionRing::$name as CompletionRing);
        }
    };
    (@pick $method:ident: $any:ident::$arm:ident as $trait:ident) => {
        #[inline(always)]
        fn $method(ring: &mut $any) -> Option<&mut impl $trait> {
            match ring {
                $any::$arm(ring) => Some(ring),
                _ => {
                    unlikely();
                    None
                }
            }
        }
    };
}

provider!(
    /// ConnectX adapters.
    Mlx5
);
provider!(
    /// InfiniHost adapters.
    Mthca
);

impl AnySendRing {
    /// As [`QuickSends::quick_ops`].
    #[inline]
    pub fn quick_ops(&self) -> Ops {
        match self {
            Self::Mlx5(ring) => ring.quick_ops(),
            Self::Mthca(ring) => ring.quick_ops(),
            Self::Rxe(_) => Ops::empty(),
        }
    }
}
