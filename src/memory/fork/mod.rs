//! Fork safety.
//!
//! A fork makes private pages copy-on-write. If the parent then writes to one that is pinned, it
//! gets the copy while the adapter keeps the original, and the two never see each other's bytes
//! again. Pages that the child doesn't inherit escape this.
//!
//! Memory that the allocator may own is never hidden: safe code forks too, in
//! `std::process::Command`, and its child needs the heap. No supported kernel needs that for
//! ordinary or transparent huge pages, which it has copied for the child since Linux 5.9.

mod policy;

pub(crate) use policy::VARIABLE;
pub use policy::{
    ForkMode, ForkStatus, fork_init, fork_status, make_fork_protection_opt_in, set_fork_mode,
};

use super::bounds;
use crate::sys::pages::{DontFork, maps};
use crate::{Error, ErrorKind, Result};

/// Hides the pages of a user's region from children, if this process needs that.
pub(super) fn protect(addr: usize, len: usize) -> Result<Option<DontFork>> {
    (policy::must_mark()? && len > 0)
        .then(|| DontFork::new(bounds::pages(addr, len)?))
        .transpose()
}

/// Whether a fork would part the process from these pinned pages unless they are hidden.
pub(super) fn needs_hiding(addr: usize, len: usize) -> Result<bool> {
    if !policy::must_mark()? || policy::copies_pinned_hugetlb() {
        return Ok(false);
    }
    // Without /proc nothing is known, and such pages are rare.
    Ok(maps::has_private_hugetlb(bounds::pages(addr, len)?).unwrap_or(false))
}

/// Refuses memory that the allocator may own, if it would have to be hidden.
pub(super) fn check_heap(addr: usize, len: usize) -> Result<()> {
    if needs_hiding(addr, len)? {
        let message = "before Linux 5.12, pinned hugetlbfs pages must be hidden from forked \
                       children, which may need these: use Region::huge or lease_raw";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(())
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
