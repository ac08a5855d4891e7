//! A caller's hold on a registration that the cache found or made.

use std::sync::Arc;

use super::entry::Entry;
use crate::memory::{LKey, RKey, RemoteBuf, bounds};
use crate::{Error, Result, Sge};

/// Keeps a range registered. Hold it until the work that uses its keys has completed.
///
/// It doesn't keep the memory alive, which is why posting through it takes a raw queue.
#[derive(Clone, Debug)]
pub struct Lease {
    pub(super) entry: Arc<Entry>,
    pub(super) addr: usize,
    pub(super) len: usize,
}

impl Lease {
    /// The key for local work requests.
    #[inline]
    pub fn lkey(&self) -> LKey {
        LKey::new(self.entry.lkey)
    }

    /// The key for peers, which grants what was asked for and no more.
    #[inline]
    pub fn rkey(&self) -> RKey {
        RKey::new(self.entry.rkey)
    }

    /// The scatter/gather entry for the leased range. Fails if that has 4 GiB or more.
    #[inline]
    pub fn sge(&self) -> Result<Sge> {
        bounds::sge(self.addr as u64, self.len, self.lkey())
    }

    /// What a peer needs to reach the leased range.
    pub fn remote(&self) -> RemoteBuf {
        RemoteBuf::new(self.addr as u64, self.len, self.rkey())
    }

    /// Why the cache did not keep this registration, if it didn't.
    pub fn uncached_reason(&self) -> Option<&Error> {
        self.entry.uncached_reason()
    }
}
