//! Fork safety.
//!
//! A fork makes private pages copy-on-write. If the parent then writes to one that is pinned, it
//! gets the copy while the adapter keeps the original, and the two never see each other's bytes
//! again. Pages that the child doesn't inherit escape this.

mod policy;

pub use policy::{
    ForkMode, ForkStatus, fork_init, fork_status, make_fork_protection_opt_in, set_fork_mode,
};

use super::bounds;
use crate::Result;
use crate::sys::pages::DontFork;

/// Hides the pages of a user's region from children, if this process needs that.
pub(super) fn protect(addr: usize, len: usize) -> Result<Option<DontFork>> {
    (policy::must_mark()? && len > 0)
        .then(|| DontFork::new(bounds::pages(addr, len)?))
        .transpose()
}

/// Adds a user to the pages of a range, as a registration would.
pub fn dontfork_range(addr: usize, len: usize) -> Result<()> {
    protect(addr, len).map(std::mem::forget)
}

/// Undoes one [`dontfork_range`].
pub fn dofork_range(addr: usize, len: usize) -> Result<()> {
    if len > 0 && fork_status() == ForkStatus::Enabled {
        DontFork::release(bounds::pages(addr, len)?);
    }
    Ok(())
}
