//! Fork protection, which here is off until the program or its environment asks for it.

use std::ffi::c_int;
use std::sync::Once;

use uverbs::internal;
use uverbs::memory::{self, ForkStatus};

use crate::boundary::{guard, or_errno, or_minus_one};
use crate::c;

/// Comes before any other use of the library's memory module.
pub(crate) fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(internal::make_fork_protection_opt_in);
}

#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    or_errno(|| {
        prepare();
        Ok(memory::fork_init()?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> c_int {
    guard(
        |_| c::IBV_FORK_DISABLED,
        || {
            prepare();
            Ok(match memory::fork_status() {
                ForkStatus::Disabled => c::IBV_FORK_DISABLED,
                ForkStatus::Enabled => c::IBV_FORK_ENABLED,
                ForkStatus::Unneeded => c::IBV_FORK_UNNEEDED,
            })
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dontfork_range(address: usize, length: usize) -> c_int {
    or_minus_one(|| {
        prepare();
        Ok(internal::dontfork_range(address, length)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dofork_range(address: usize, length: usize) -> c_int {
    or_minus_one(|| {
        prepare();
        Ok(internal::dofork_range(address, length)?)
    })
}
