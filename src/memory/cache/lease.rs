//! A caller's hold on a registration that the cache found or made.

use std::sync::Arc;

use crate::memory::{LKey, Mr, RKey, RemoteBuf, bounds};
use crate::{Error, Result, Sge};

/// How many entries are allocated at a time.
const BATCH: usize = 256;

/// A registration that the cache and its leases share. The last of them deregisters it.
///
/// A hit touches this and its reference count, so all that a hit doesn't need is boxed.
#[derive(Debug, Default)]
pub(super) struct Entry {
    lkey: u32,
    rkey: u32,
    rest: Option<Box<Rest>>,
}

#[derive(Debug)]
struct Rest {
    _mr: Mr,
    uncached: Option<Error>,
}

impl Entry {
    fn new(mr: Mr, uncached: Option<Error>) -> Self {
        Self {
            lkey: mr.lkey().get(),
            rkey: mr.rkey().get(),
            rest: Some(Box::new(Rest { _mr: mr, uncached })),
        }
    }

    pub(super) fn uncached(mr: Mr, reason: Error) -> Arc<Self> {
        Arc::new(Self::new(mr, Some(reason)))
    }
}

/// Blank entries, allocated together so that they lie together. Allocated one at a time, they are
/// strewn among all else that registering allocates, and each hit in a large cache misses the TLB.
#[derive(Default)]
pub(super) struct Blanks(Vec<Arc<Entry>>);

impl Blanks {
    pub(super) fn fill(&mut self, mr: Mr) -> Arc<Entry> {
        if self.0.is_empty() {
            self.0.resize_with(BATCH, Arc::default);
        }
        let mut blank = self.0.pop().unwrap_or_default();
        let entry = Entry::new(mr, None);
        match Arc::get_mut(&mut blank) {
            Some(place) => *place = entry,
            None => blank = Arc::new(entry),
        }
        blank
    }
}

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
        self.entry.rest.as_ref()?.uncached.as_ref()
    }
}
