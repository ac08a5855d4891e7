//! What the C library, the command and the tests need beyond the public API.
//!
//! Nothing here is promised to stay. `use uverbs::internal::prelude::*` adds the methods.

/// Makes crate-private methods callable from outside, through a trait of the same signatures.
macro_rules! expose {
    ($(
        impl[$($generics:tt)*] $trait:ident $(<$($parameter:ident: $bound:path),+>)? for $type:ty {$(
            $(#[$attribute:meta])*
            fn $name:ident($($argument:ident: $of:ty),*) $(-> $result:ty)?;
        )+}
    )+) => {$(
        #[allow(missing_docs, reason = "the methods that it forwards to have them")]
        pub trait $trait $(<$($parameter: $bound),+>)?: Sized {$(
            $(#[$attribute])*
            fn $name($($argument: $of),*) $(-> $result)?;
        )+}

        impl<$($generics)*> $trait $(<$($parameter),+>)? for $type {$(
            $(#[$attribute])*
            #[inline(always)]
            fn $name($($argument: $of),*) $(-> $result)? {
                <$type>::$name($($argument),*)
            }
        )+}
    )+};
}

mod data_path;
pub mod efadv;
pub mod mlx5dv;
mod objects;
pub mod unslotted;

pub use uverbs_providers::{
    self as providers, AnyProvider, Arrival, ArrivalFlags, Bind, Destination, FastProvider, Op,
    Ops, Quirks, Remote, SendFlags, Service, ThreadDomain, copy_short, dispatch, outlined,
    unlikely,
};

#[cfg(feature = "emulator")]
pub use crate::emulator::{requested::RequestedDevice, settings::parse_list as parse_emulation};
pub use crate::memory::fork::{dofork_range, dontfork_range, make_fork_protection_opt_in};
pub use crate::memory::registration::imported::ImportedMr;
pub use crate::post::{InlineSges, SgeRef};
pub use crate::sys::env::warn;
pub use crate::sys::neighbour::{NextHop, next_hop};
pub use crate::sys::pages::{ForkTree, Inherit, fork_tree_nodes};
pub use crate::transport::Untyped;

/// Prints a line for each wrong value of a switch that C programs use. No errno could explain it.
pub fn warn_of_wrong_settings() {
    if let Err(error) = crate::memory::fork::VARIABLE.read() {
        warn(&error);
    }
    crate::sys::log::is_tracing();
}

/// The extension traits.
pub mod prelude {
    pub use super::data_path::*;
    pub use super::objects::*;
}

/// The system's page size.
pub fn page_size() -> usize {
    crate::sys::page_size()
}

/// Zeroed pages of the process's own.
pub fn anonymous_pages(len: usize) -> crate::Result<providers::Pages> {
    Ok(crate::sys::pages::Mapping::new(len)?.into_pages())
}

/// The error of a step that failed with `errno`.
pub fn os_error(failure: &str, errno: i32) -> crate::Error {
    crate::Error::os(failure, errno)
}
