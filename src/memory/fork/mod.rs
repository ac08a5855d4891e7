//! Fork safety.
//!
//! A fork makes private pages copy-on-write. If the parent then writes to one that is pinned, it
//! gets the copy while the adapter keeps the original, and the two never see each other's bytes
//! again. Pages that the child doesn't inherit escape this.

mod policy;
mod tree;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use policy::{
    ForkMode, ForkStatus, fork_init, fork_status, make_fork_protection_opt_in, set_fork_mode,
};
pub use tree::ForkTree;

use super::{Epoch, PerProcess, bounds, madvise};
use crate::Result;

/// A child starts with an empty tree, since it inherited none of the marked pages.
static TREE: PerProcess<Mutex<ForkTree>> = PerProcess::new();

fn tree() -> MutexGuard<'static, ForkTree> {
    TREE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps pages hidden from children until it is dropped.
#[derive(Debug)]
pub(super) struct ForkMark {
    pages: Range<usize>,
    epoch: Epoch,
}

impl ForkMark {
    /// Marks the pages of a user's region, if this process needs that.
    pub(super) fn if_needed(addr: usize, len: usize) -> Result<Option<Self>> {
        (policy::must_mark()? && len > 0)
            .then(|| Self::new(addr, len))
            .transpose()
    }

    pub(super) fn new(addr: usize, len: usize) -> Result<Self> {
        let pages = bounds::pages(addr, len)?;
        let outcome = tree().mark(pages.clone(), madvise::advise);
        outcome.map_err(|errno| madvise::explain(pages.clone(), errno))?;
        let epoch = Epoch::current();
        Ok(Self { pages, epoch })
    }

    /// Spares the system call, for pages that are about to be unmapped.
    pub(super) fn abandon(self) {
        if self.epoch.is_current() {
            tree().abandon(self.pages.clone());
        }
        std::mem::forget(self);
    }
}

impl Drop for ForkMark {
    fn drop(&mut self) {
        if self.epoch.is_current() {
            tree().unmark(self.pages.clone(), madvise::advise);
        }
    }
}

/// Adds a user to the pages of a range, as a registration would.
pub fn dontfork_range(addr: usize, len: usize) -> Result<()> {
    ForkMark::if_needed(addr, len).map(std::mem::forget)
}

/// Undoes one [`dontfork_range`].
pub fn dofork_range(addr: usize, len: usize) -> Result<()> {
    if len > 0 && fork_status() == ForkStatus::Enabled {
        tree().unmark(bounds::pages(addr, len)?, madvise::advise);
    }
    Ok(())
}

/// The size of this process's fork tree, in which the providers' rings count too.
pub fn fork_tree_nodes() -> usize {
    tree().nodes()
}
