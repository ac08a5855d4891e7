//! One suite on the public API, run on every kind of device.
//!
//! The `kernel` tests use rxe0 and rxe1, or the device that `UVERBS_TEST_DEVICE` names.

#![allow(unsafe_code, reason = "the raw level is under test")]

#[path = "../support/madvise.rs"]
mod madvise;
#[path = "../support/mod.rs"]
mod support;

mod rig;

/// Makes a test of each `fn(&Rig)` for each kind of device.
macro_rules! on_every_device {
    ($($case:ident),+ $(,)?) => {
        on_every_device!(@on mlx5, Mlx5, $($case)+);
        on_every_device!(@on mlx5_infiniband, Mlx5InfiniBand, $($case)+);
        on_every_device!(@on tavor, Tavor, $($case)+);
        on_every_device!(@on arbel, Arbel, $($case)+);
        mod kernel {$(
            #[test]
            #[ignore = "needs a kernel RDMA device"]
            fn $case() {
                super::$case(&crate::rig::Rig::new(crate::rig::Kind::Kernel));
            }
        )+}
    };
    (@on $module:ident, $kind:ident, $($case:ident)+) => {
        mod $module {$(
            #[test]
            fn $case() {
                super::$case(&crate::rig::Rig::new(crate::rig::Kind::$kind));
            }
        )+}
    };
}

/// The same for EFA, whose cases are in [`efa`].
macro_rules! on_efa {
    ($($case:ident),+ $(,)?) => {
        on_every_device!(@on emulated, Efa, $($case)+);
        mod kernel_on_efa {$(
            #[test]
            #[ignore = "needs the kernel's efa driver"]
            fn $case() {
                super::$case(&crate::rig::Rig::new(crate::rig::Kind::KernelEfa));
            }
        )+}
    };
}

mod completions;
mod datagrams;
mod efa;
mod endings;
mod failures;
mod first_contact;
#[cfg(feature = "tokio")]
mod futures;
mod iwarp;
mod messages;
mod one_sided;
mod ownership;
mod raw;
mod regions;
mod rings;
mod shared_receives;
mod states;
mod waking;
mod xrc;
