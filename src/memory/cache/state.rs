//! What a cache does under its lock: hit, merge, evict and invalidate.

use std::ops::Range;
use std::sync::Arc;

use super::CacheStats;
use super::entry::Entry;
use super::journal::Cursor;
use super::monitor::{Monitor, Watch};
use super::table::Table;
use crate::memory::{Access, Mr, bounds};
use crate::{Error, ErrorKind, Result};

/// How many leased entries one miss steps over in search of an idle one.
const EVICTION_PATIENCE: usize = 64;

/// Bytes and rights that a caller asks for, or that an entry has.
#[derive(Clone)]
pub(super) struct Extent {
    pub(super) range: Range<usize>,
    pub(super) access: Access,
    /// Whether `lease_raw` asks.
    pub(super) is_raw: bool,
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
    fn is_served_by(&self, entry: &Entry) -> bool {
        let (range, access) = (&entry.range, entry.access);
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

pub(super) struct State {
    table: Table,
    monitor: Option<(Arc<Monitor>, Cursor)>,
    max_bytes: usize,
    max_entries: usize,
    stats: CacheStats,
}

impl State {
    pub(super) fn new(monitor: Option<Arc<Monitor>>, max_bytes: usize, max_entries: u32) -> Self {
        Self {
            table: Table::new(),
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
        let entry = self
            .table
            .find(wanted.range.start, |entry| wanted.is_served_by(entry))?;
        if self.monitor.is_some() {
            self.validate(&entry, wanted.range.start);
        }
        let listed = self.table.touch(&entry);
        self.stats.hits += u64::from(listed);
        listed.then_some(entry)
    }

    /// Takes in every event so far, and removes the entry unless that is enough to trust it.
    fn validate(&mut self, entry: &Entry, addr: usize) {
        let settled = self
            .monitor
            .as_ref()
            .is_none_or(|(monitor, _)| monitor.is_settled(addr));
        self.catch_up();
        if !settled && entry.is_listed() {
            self.table.remove(entry.id);
            self.stats.invalidations += 1;
        }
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
            Err(reason) => {
                let mr = self.register_or_evict(wanted, register)?;
                Ok(Arc::new(Entry::uncached(mr, reason)))
            }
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
            let Entry { range, access, .. } = &**self.table.get(id)?;
            if own.is_akin(*access) {
                merged.range = merged.range.start.min(range.start)..merged.range.end.max(range.end);
                merged.access |= *access;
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
        self.table
            .insert(Entry::new(mr, extent.range, extent.access), watch)
    }

    /// Evicts the least recently used idle entry. A leased one on the way counts as used now.
    fn evict_one(&mut self, patience: usize) -> bool {
        const TABLE_AND_THIS_CALL: usize = 2;
        for _ in 0..patience.min(self.table.len()) {
            let Some(entry) = self.table.oldest() else {
                break;
            };
            self.table.touch(&entry);
            if Arc::strong_count(&entry) == TABLE_AND_THIS_CALL {
                self.table.remove(entry.id);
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
