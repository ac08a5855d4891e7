//! Driver-private command data and ring formats of mlx5 (Connect-IB, ConnectX-4 and later).
//!
//! Command data goes to the kernel and is in host order; everything in a ring is big-endian.

pub mod capability;
pub mod command;
pub mod cqe;
pub mod doorbell;
pub mod firmware;
pub mod ioctl;
pub mod mmap;
pub mod umr;
pub mod wqe;

/// The driver's ABI version, as discovery reports it.
pub const ABI_VERSION: u32 = 1;

/// Queue numbers and CQ counters are 24 bits wide.
pub const NUMBER_MASK: u32 = 0x00ff_ffff;

/// Declares a fixed byte layout, which converts to and from bytes.
macro_rules! layout {
    ($($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name { $($fields)* }
    )+};
}

/// Declares flags that can be a field of a [`layout!`].
macro_rules! flags {
    ($($(#[$meta:meta])* pub struct $name:ident: $bits:ty { $($flags:tt)* })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(transparent)]
        pub struct $name($bits);

        bitflags::bitflags! { impl $name: $bits { $($flags)* } }
    )+};
}

/// Declares a closed set of one-byte codes.
macro_rules! codes {
    ($($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident = $code:literal,)+
    })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name { $($(#[$doc])* $variant = $code,)+ }

        impl $name {
            /// The member with this code, if there is one.
            #[inline]
            pub const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    )+};
}

use {codes, flags, layout};
