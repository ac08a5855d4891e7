//! Providers as types, for code that is compiled once for each.
//!
//! Without the other providers' arms, such code keeps its values in registers. The C library hands
//! out one function table for each device, so its functions need no others at all.

use crate::{
    AnyCompletionRing, AnyRecvRing, AnySendRing, CompletionRing, RecvRing, SendRing, unlikely,
};

/// Picks its own work queues' rings out of the enums.
pub trait Family {
    /// The send ring, unless it is another family's.
    fn send(ring: &mut AnySendRing) -> Option<&mut impl SendRing>;

    /// The receive ring, unless it is another family's.
    fn recv(ring: &mut AnyRecvRing) -> Option<&mut impl RecvRing>;
}

/// A family of one provider.
pub trait Provider: Family {
    /// The completion ring, unless it is another provider's.
    fn completions(ring: &mut AnyCompletionRing) -> Option<&mut impl CompletionRing>;
}

/// The family of all providers.
#[derive(Debug)]
pub enum AnyProvider {}

impl Family for AnyProvider {
    #[inline(always)]
    fn send(ring: &mut AnySendRing) -> Option<&mut impl SendRing> {
        Some(ring)
    }

    #[inline(always)]
    fn recv(ring: &mut AnyRecvRing) -> Option<&mut impl RecvRing> {
        Some(ring)
    }
}

macro_rules! provider {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $name {}

        impl Family for $name {
            provider!(@pick send: AnySendRing::$name as SendRing);
            provider!(@pick recv: AnyRecvRing::$name as RecvRing);
        }

        impl Provider for $name {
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
provider!(
    /// Linux's software RoCE.
    Rxe
);
