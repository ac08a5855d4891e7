//! A registration that the cache and its leases share.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::table::Id;
use crate::Error;
use crate::memory::{Access, Mr};

/// The last of its holders deregisters it.
///
/// A hit touches only this and its reference counts, which together take one cache line's worth.
/// All that a hit doesn't need is boxed.
#[derive(Debug)]
pub(super) struct Entry {
    pub(super) range: Range<usize>,
    pub(super) access: Access,
    pub(super) lkey: u32,
    pub(super) rkey: u32,
    /// Its name in the table, while it is listed there.
    pub(super) id: Id,
    /// The table's clock at the last use, or zero if it is not listed. Under the cache's lock.
    used: AtomicU64,
    rest: Option<Box<Rest>>,
}

#[derive(Debug)]
struct Rest {
    _mr: Mr,
    uncached: Option<Error>,
}

impl Entry {
    pub(super) fn blank() -> Self {
        Self {
            range: 0..0,
            access: Access::empty(),
            lkey: 0,
            rkey: 0,
            id: Id::default(),
            used: AtomicU64::new(0),
            rest: None,
        }
    }

    pub(super) fn new(mr: Mr, range: Range<usize>, access: Access) -> Self {
        Self {
            range,
            access,
            ..Self::holding(mr, None)
        }
    }

    /// One that only its lease has, for this reason.
    pub(super) fn uncached(mr: Mr, reason: Error) -> Self {
        Self::holding(mr, Some(reason))
    }

    fn holding(mr: Mr, uncached: Option<Error>) -> Self {
        Self {
            lkey: mr.lkey().get(),
            rkey: mr.rkey().get(),
            rest: Some(Box::new(Rest { _mr: mr, uncached })),
            ..Self::blank()
        }
    }

    pub(super) fn uncached_reason(&self) -> Option<&Error> {
        self.rest.as_ref()?.uncached.as_ref()
    }

    #[inline]
    pub(super) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    #[inline]
    pub(super) fn set_used(&self, clock: u64) {
        self.used.store(clock, Relaxed);
    }

    #[inline]
    pub(super) fn is_listed(&self) -> bool {
        self.used() != 0
    }

    pub(super) fn unlist(&self) {
        self.set_used(0);
    }
}
