//! References to `MADV_DONTFORK` pages, counted in one tree for the process.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use super::{ForkTree, madvise};
use crate::Result;
use crate::sys::{Epoch, PerProcess, lock};

/// A child starts with an empty tree, since it inherited none of these pages.
static TREE: PerProcess<Mutex<ForkTree>> = PerProcess::new();

fn tree() -> MutexGuard<'static, ForkTree> {
    lock(TREE.get())
}

/// Keeps pages hidden from children until it is dropped.
#[derive(Debug)]
pub(crate) struct DontFork {
    pages: Range<usize>,
    epoch: Epoch,
}

impl DontFork {
    /// `pages` starts and ends on page boundaries.
    pub(crate) fn new(pages: Range<usize>) -> Result<Self> {
        let outcome = tree().mark(pages.clone(), madvise::advise);
        outcome.map_err(|errno| madvise::explain(pages.clone(), errno))?;
        let epoch = Epoch::current();
        Ok(Self { pages, epoch })
    }

    /// Drops one reference to `pages`.
    pub(crate) fn release(pages: Range<usize>) {
        tree().unmark(pages, madvise::advise);
    }

    /// Drops the reference without a system call, for pages that are about to be unmapped.
    pub(super) fn abandon(self) {
        if self.epoch.is_current() {
            tree().abandon(self.pages.clone());
        }
        std::mem::forget(self);
    }
}

impl Drop for DontFork {
    fn drop(&mut self) {
        if self.epoch.is_current() {
            Self::release(self.pages.clone());
        }
    }
}

/// The size of this process's fork tree, in which the providers' rings count too.
pub fn fork_tree_nodes() -> usize {
    tree().nodes()
}
