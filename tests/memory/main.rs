//! Regions and buffers, fork safety, the registration cache, on-demand paging and inline fallback.

#![cfg(feature = "emulator")]
#![allow(unsafe_code, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

/// Runs each named `fn(&Rig)`, in a process of its own with these variables, on the emulated mlx5
/// and on kernel rxe.
macro_rules! on_both_devices {
    ($variables:expr; $($name:ident),* $(,)?) => {
        mod emulated {$(
            #[test]
            fn $name() {
                crate::process::isolated($variables, || super::$name(&crate::rig::Rig::emulated()));
            }
        )*}

        mod kernel {$(
            #[test]
            #[ignore = "needs a kernel with rxe0"]
            fn $name() {
                crate::process::isolated($variables, || super::$name(&crate::rig::Rig::rxe()));
            }
        )*}
    };
}

mod allocator;
mod buffers;
mod cache;
mod cache_monitor;
#[path = "../support/firmware.rs"]
mod firmware;
mod fork_heap;
mod fork_marks;
mod fork_policy;
mod fork_rings;
mod grants;
mod inline;
mod kernel_on_mlx5;
#[path = "../support/madvise.rs"]
mod madvise;
mod model;
mod odp;
mod pages;
mod process;
mod recycling;
mod registration;
mod rig;
