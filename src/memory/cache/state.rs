//! What a cache does under its lock: hit, merge, evict and invalidate.

use std::ops::Range;
use std::sync::Arc;

use super::CacheStats;
use super::journal::Cursor;
use super::lease::{Blanks, Entry};
use super::monitor::{Monitor, Watch};
use super::table::{Id, Table};
use crate::memory::{Access, Mr, bounds};
use crate::{Error, ErrorKind, Result};

/// How many leased entries one miss steps over in search of an idle one.
const EVICTION_PATIENCE: usize = 64;

/// Bytes and rights that a caller asks for, or that an entry has.
#[derive(Clone)]
pub(super) struct Extent {
    pub(super) range: Range<usize>,
    pub(super) access: Access,
}

impl Extent {
    /// Whether a peer gains anything by it, in which case it must never be widened.
    #[inline]
    fn is_remote(&self) -> bool {
        let local = Access::LOCAL_WRITE | Access::RELAXED_ORDERING | Access::ON_DEMAND;
        !local.contains(self.access)
    }

    /// Whether an entry has the same flags, local write aside.
    #[inline]
    fn is_akin(&self, access: Access) -> bool {
        self.access | Access::LOCAL_WRITE == access | Access::LOCAL_WRITE
    }

    #[inline]
    fn is_served_by(&self, range: &Range<usize>, access: Access) -> bool {
        let fits = if self.is_remote() {
            *range == self.range
        } else {
            range.start <= self.range.start && self.range.end <= range.end
        };
        fits && self.is_akin(access) && access.contains(self.access)
    }
}

/// Registers an extent.
pub(super) type Register<'a> = &'a dyn Fn(&Extent) -> Result<Mr>;

struct Cached {
    access: Access,
    entry: Arc<Entry>,
    /// Boxed, since a hit doesn't need it.
    _watch: Option<Box<Watch>>,
}

pub(super) struct State {
    table: Table<Cached>,
    blanks: Blanks,
    monitor: Option<(Arc<Monitor>, Cursor)>,
    max_bytes: usize,
    max_entries: usize,
    stats: CacheStats,
}

impl State {
    pub(super) fn new(monitor: Option<Arc<Monitor>>, max_bytes: usize, max_entries: u32) -> Self {
        Self {
            table: Table::new(),
            blanks: Blanks::default(),
            monitor: monitor.map(|monitor| {
                let cursor = monitor.journal.cursor();
                (monitor, cursor)
            }),
            max_bytes,
            max_entries: max_entries as usize,
            stats: CacheStats::default(),
        }
    }

    #[inline]
    pub(super) fn hit(&mut self, wanted: &Extent) -> Option<Arc<Entry>> {
        let id = self.table.find(wanted.range.start, |range, cached| {
            wanted.is_served_by(range, cached.access)
        })?;
        if self.monitor.is_some() && !self.validate(id, wanted.range.start) {
            return None;
        }
        let entry = Arc::clone(&self.table.touch(id)?.entry);
        self.stats.hits += 1;
        Some(entry)
    }

    /// Takes in every event so far, which may remove the entry. False if that is not enough to
    /// trust it.
    fn validate(&mut self, id: Id, addr: usize) -> bool {
        let settled = self
            .monitor
            .as_ref()
            .is_none_or(|(monitor, _)| monitor.is_settled(addr));
        self.catch_up();
        if !settled && self.table.remove(id).is_some() {
            self.stats.invalidations += 1;
        }
        settled
    }

    /// Registers `wanted`, and keeps the registration if it can.
    pub(super) fn miss(&mut self, wanted: &Extent, register: Register<'_>) -> Result<Arc<Entry>> {
        self.catch_up();
        self.stats.misses += 1;
        let mut own = wanted.clone();
        if !own.is_remote() {
            own.range = bounds::pages(own.range.start, own.range.len())?;
        }
        if let Some(entry) = self.merge(&own, register) {
            return Ok(entry);
        }
        match self.admit(&own) {
            Ok(watch) => {
                let mr = self.register_or_evict(&own, register)?;
                Ok(self.keep(own, mr, watch))
            }
            Err(reason) => Ok(Entry::uncached(
                self.register_or_evict(wanted, register)?,
                reason,
            )),
        }
    }

    /// Counts a lookup that went past the cache.
    pub(super) fn count_bypass(&mut self) {
        self.stats.misses += 1;
    }

    /// Replaces the local entries that overlap `own` by one that covers them all. Any failure may
    /// be a neighbour's, which may be gone or read-only, so the caller then tries `own` alone.
    fn merge(&mut self, own: &Extent, register: Register<'_>) -> Option<Arc<Entry>> {
        if own.is_remote() {
            return None;
        }
        let mut merged = own.clone();
        let mut neighbours = Vec::new();
        for id in self.table.overlapping(own.range.clone()) {
            let (range, cached) = self.table.get(id)?;
            if own.is_akin(cached.access) {
                merged.range = merged.range.start.min(range.start)..merged.range.end.max(range.end);
                merged.access |= cached.access;
                neighbours.push(id);
            }
        }
        if neighbours.is_empty() {
            return None;
        }
        // They stay watched until the new entry is, so that no event falls between.
        let _replaced: Vec<_> = neighbours
            .into_iter()
            .map(|id| self.table.remove(id))
            .collect();
        let watch = self.admit(&merged).ok()?;
        let mr = register(&merged).ok()?;
        Some(self.keep(merged, mr, watch))
    }

    /// Starts to watch an extent and makes room for it, or says why it can't be cached. The watch
    /// comes before the registration, so that no change to the pinned pages goes unheard.
    fn admit(&mut self, extent: &Extent) -> Result<Option<Watch>> {
        let full = |reason| Error::new(ErrorKind::LimitExceeded, reason);
        let len = extent.range.len();
        let room = self
            .max_bytes
            .checked_sub(len)
            .filter(|_| self.max_entries > 0);
        let room = room.ok_or_else(|| full("the range alone exceeds the cache's limits"))?;
        let watch = match &self.monitor {
            Some((monitor, _)) => Some(monitor.watch(bounds::pages(extent.range.start, len)?)?),
            None => None,
        };
        while self.table.bytes() > room || self.table.len() >= self.max_entries {
            if !self.evict_one(EVICTION_PATIENCE) {
                return Err(full("the cache is full of entries that are leased"));
            }
        }
        Ok(watch)
    }

    /// Idle entries count against the locked-memory limit, so they make way.
    fn register_or_evict(&mut self, extent: &Extent, register: Register<'_>) -> Result<Mr> {
        let mut batch = 1;
        loop {
            let error = match register(extent) {
                Err(error) if error.kind() == ErrorKind::OutOfResources => error,
                outcome => return outcome,
            };
            let patience = self.table.len();
            if (0..batch).take_while(|_| self.evict_one(patience)).count() == 0 {
                return Err(error);
            }
            batch *= 2;
        }
    }

    fn keep(&mut self, extent: Extent, mr: Mr, watch: Option<Watch>) -> Arc<Entry> {
        let entry = self.blanks.fill(mr);
        let cached = Cached {
            access: extent.access,
            entry: Arc::clone(&entry),
            _watch: watch.map(Box::new),
        };
        self.table.insert(extent.range, cached);
        entry
    }

    /// Evicts the least recently used idle entry. A leased one on the way counts as used now.
    fn evict_one(&mut self, patience: usize) -> bool {
        for _ in 0..patience.min(self.table.len()) {
            let Some(id) = self.table.oldest() else { break };
            if self
                .table
                .touch(id)
                .is_some_and(|cached| Arc::strong_count(&cached.entry) == 1)
            {
                self.table.remove(id);
                self.stats.evictions += 1;
                return true;
            }
        }
        false
    }

    pub(super) fn evict_idle(&mut self) {
        self.catch_up();
        while self.evict_one(usize::MAX) {}
    }

    /// Forgets the entries that overlap `range`. Their leases keep the registrations.
    pub(super) fn invalidate(&mut self, range: Range<usize>) {
        for id in self.table.overlapping(range).collect::<Vec<_>>() {
            self.table.remove(id);
            self.stats.invalidations += 1;
        }
    }

    fn catch_up(&mut self) {
        while let Some((monitor, cursor)) = &mut self.monitor
            && let Some(gone) = monitor.journal.next(cursor)
        {
            self.invalidate(gone);
        }
    }

    pub(super) fn stats(&mut self) -> CacheStats {
        self.catch_up();
        CacheStats {
            entries: self.table.len(),
            bytes: self.table.bytes(),
            ..self.stats
        }
    }
}
