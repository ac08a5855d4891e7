//! The list of providers, and the enums and the dispatch that are generated from it.

use uverbs_abi::DriverId;

use crate::{Listed, Provider, Quirks};

/// Passes the list of providers, followed by `$input`, to the macro `$then`.
///
/// An `inline` provider has a [fast path](crate::FastProvider), which is compiled into each post
/// and poll. A `call` provider costs a function call, which is little beside its system calls.
#[doc(hidden)]
#[macro_export]
macro_rules! providers {
    ([$($then:tt)+] $($input:tt)*) => {
        $($then)+! {
            [
                mlx5::Mlx5: inline,
                mthca::Mthca: inline,
                efa::Efa: inline,
                rxe::Rxe: call,
                siw::Siw: call,
            ]
            $($input)*
        }
    };
}

/// Matches `$any`, an `$enum` of this crate, with one arm for each provider.
///
/// | Form | Evaluates |
/// |---|---|
/// | `inner => body` | `body`, with `inner` bound to the provider's own object |
/// | `inner: P => body` | the same, with `P` naming the [`Provider`] |
/// | `inner: P => body, else => other` | `body` for a [`FastProvider`](crate::FastProvider), else `other` |
/// | `P if wanted => body, else => other` | the same where the constant `wanted` holds, by compares and not a jump table |
#[macro_export]
macro_rules! dispatch {
    ($enum:ident, $any:expr, $provider:ident if $wanted:expr => $body:expr, else => $other:expr) => {
        $crate::providers!([$crate::compares] $enum, $any, $provider, $wanted, $body, $other)
    };
    ($enum:ident, $any:expr, $inner:tt => $body:expr) => {
        $crate::dispatch!($enum, $any, $inner: _P => $body)
    };
    ($enum:ident, $any:expr, $inner:tt: $provider:ident => $body:expr) => {
        $crate::dispatch!($enum, $any, $inner: $provider => $body, else => {
            $crate::unlikely();
            $crate::outlined(move || $body)
        })
    };
    ($enum:ident, $any:expr, $inner:tt: $provider:ident => $body:expr, else => $other:expr) => {
        $crate::providers!([$crate::arms] $enum, $any, $inner, $provider, $body, $other)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! arms {
    (
        [$($module:ident::$name:ident: $how:ident,)+]
        $enum:ident, $any:expr, $inner:tt, $provider:ident, $inline:expr, $call:expr
    ) => {
        match $any {$(
            #[allow(dead_code, unused_variables)]
            $crate::$enum::$name($inner) => {
                type $provider = $crate::$name;
                $crate::arms!($how, $inline, $call)
            }
        )+}
    };
    (inline, $inline:expr, $call:expr) => { $inline };
    (call, $inline:expr, $call:expr) => { $call };
}

#[doc(hidden)]
#[macro_export]
macro_rules! compares {
    (
        [$($module:ident::$name:ident: $how:ident,)+]
        $enum:ident, $any:expr, $provider:ident, $wanted:expr, $inline:expr, $other:expr
    ) => {
        'found: {
            $($crate::arms!($how, {
                type $provider = $crate::$name;
                if const { $wanted } {
                    if matches!($any, $crate::$enum::$name(_)) {
                        break 'found $inline;
                    }
                    $crate::unlikely();
                }
            }, ());)+
            $other
        }
    };
}

macro_rules! enums {
    ([$($module:ident::$name:ident: $how:ident,)+]) => {
        $(pub use crate::$module::$name;)+

        /// A provider, chosen at run time.
        #[derive(Clone, Copy, Debug)]
        #[allow(missing_docs, reason = "one arm for each provider")]
        pub enum AnyProvider {
            $($name($name),)+
        }

        impl AnyProvider {
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$name($name)),+];
        }

        /// What a poller may know of a QP or SRQ: its geometry, and its WQEs to read.
        ///
        /// It keeps that memory alive, and may outlive the kernel's objects: it holds none of them.
        #[derive(Clone, Debug)]
        #[allow(missing_docs, reason = "one arm for each provider")]
        pub enum AnyView {
            /// The CQE says it all.
            None,
            $($name(<$name as Provider>::View),)+
        }

        enums!(@any AnySendRing: Send, $($name)+);
        enums!(@any AnyRecvRing: Recv, $($name)+);
        enums!(@any AnySharedRing: Shared, $($name)+);
        enums!(@any AnyCompletionRing: Cq, $($name)+);
        enums!(@any AnyAddress: Address, $($name)+);

        $(impl Listed for $name {
            const IS_FIRST: bool = matches!(AnyProvider::ALL[0], AnyProvider::$name(_));

            enums!(@pick send_ring: AnySendRing::$name, Send);
            enums!(@pick recv_ring: AnyRecvRing::$name, Recv);
            enums!(@pick shared_ring: AnySharedRing::$name, Shared);

            #[inline(always)]
            #[allow(unsafe_code)]
            unsafe fn completion_ring(any: &mut AnyCompletionRing) -> &mut Self::Cq {
                let AnyCompletionRing::$name(ring) = any else {
                    // SAFETY: the caller's promise.
                    unsafe { std::hint::unreachable_unchecked() }
                };
                ring
            }
        })+
    };
    (@any $enum:ident: $member:ident, $($name:ident)+) => {
        #[doc = concat!("Any provider's [`Provider::", stringify!($member), "`].")]
        #[derive(Debug)]
        #[repr(u8)]
        #[allow(missing_docs, clippy::large_enum_variant, reason = "one arm for each provider")]
        pub enum $enum {
            $($name(<$name as Provider>::$member),)+
        }
    };
    (@pick $method:ident: $enum:ident::$name:ident, $member:ident) => {
        #[inline(always)]
        fn $method(any: &mut $enum) -> Option<&mut Self::$member> {
            let $enum::$name(ring) = any else {
                crate::unlikely();
                return None;
            };
            Some(ring)
        }
    };
}

providers!([enums]);

impl AnyProvider {
    /// The provider for a kernel driver, if there is one.
    pub fn of(driver: DriverId) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|provider| provider.driver() == driver)
    }

    /// As [`Provider::DRIVER`].
    pub fn driver(self) -> DriverId {
        dispatch!(AnyProvider, self, _: P => P::DRIVER)
    }

    /// As [`Provider::QUIRKS`].
    pub fn quirks(self) -> Quirks {
        dispatch!(AnyProvider, self, _: P => P::QUIRKS)
    }

    /// As [`Provider::SETTINGS`].
    pub fn settings(self) -> &'static [&'static str] {
        dispatch!(AnyProvider, self, _: P => P::SETTINGS)
    }

    /// As [`Provider::check`].
    pub fn check(self, request: &crate::OpenRequest) -> Result<(), &'static str> {
        dispatch!(AnyProvider, self, _: P => P::check(request))
    }
}
