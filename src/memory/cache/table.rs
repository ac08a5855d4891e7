//! The cache's entries, found by address and by age.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Weak};

use slab::Slab;

use super::entry::Entry;
use super::monitor::Watch;

/// Hints per entry. With more, fewer addresses contend for one.
const HINT_RATIO: usize = 8;
/// Addresses within this power of two share a hint.
const HINT_GRAIN: u32 = 6;
/// How many entries are allocated at a time.
const BATCH: usize = 256;

/// Names an entry until it is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(u32);

/// Entries over address ranges, which may overlap.
pub(super) struct Table {
    slots: Slab<Slot>,
    /// Allocated together so that they lie together. Allocated one at a time, entries are strewn
    /// among all else that registering allocates, and each hit in a large cache misses the TLB.
    blanks: Vec<Arc<Entry>>,
    /// What a lookup at each hashed address last found: a repeated one reads only its hint and the
    /// entry. Only ever a guess.
    hints: Vec<Weak<Entry>>,
    /// By size class, then start. Within a class, an entry that reaches an address can't start far
    /// before it, which makes this an interval tree.
    by_address: BTreeSet<(u32, usize, Id)>,
    /// By `Slot::queued`. A use doesn't reorder this; `oldest` catches up.
    by_age: BTreeSet<(u64, Id)>,
    clock: u64,
    bytes: usize,
}

pub(super) struct Slot {
    entry: Arc<Entry>,
    queued: u64,
    _watch: Option<Watch>,
}

impl Table {
    pub(super) fn new() -> Self {
        Self {
            slots: Slab::new(),
            blanks: Vec::new(),
            hints: no_hints(HINT_RATIO),
            by_address: BTreeSet::new(),
            by_age: BTreeSet::new(),
            clock: 0,
            bytes: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.by_age.len()
    }

    /// The sum of the entries' lengths.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn get(&self, id: Id) -> Option<&Arc<Entry>> {
        Some(&self.slots.get(id.0 as usize)?.entry)
    }

    /// An entry that holds `addr` and that `suits` accepts. Allocates nothing.
    #[inline]
    pub(super) fn find(
        &mut self,
        addr: usize,
        suits: impl Fn(&Entry) -> bool,
    ) -> Option<Arc<Entry>> {
        let hint = self.hint(addr);
        if let Some(entry) = self.hints[hint].upgrade()
            && entry.is_listed()
            && suits(&entry)
        {
            return Some(entry);
        }
        let holding = self.overlapping(addr..addr + 1);
        let found = Arc::clone(
            holding
                .filter_map(|id| self.get(id))
                .find(|entry| suits(entry))?,
        );
        self.hints[hint] = Arc::downgrade(&found);
        Some(found)
    }

    /// Makes an entry the most recently used. False if it has been removed.
    #[inline]
    pub(super) fn touch(&mut self, entry: &Entry) -> bool {
        let listed = entry.is_listed();
        if listed {
            self.clock += 1;
            entry.set_used(self.clock);
        }
        listed
    }

    pub(super) fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = Id> {
        let class_from = |least| {
            let first = self.by_address.range((least, 0, Id(0))..).next();
            first.map(|&(class, ..)| class)
        };
        let Range { start, end } = range;
        std::iter::successors(class_from(0), move |class| class_from(class + 1))
            .filter(move |_| start < end)
            .flat_map(move |class| {
                let longest = usize::MAX >> (usize::BITS - 1 - class);
                let earliest = start.saturating_sub(longest);
                self.by_address
                    .range((class, earliest, Id(0))..(class, end, Id(0)))
            })
            .map(|&(.., id)| id)
            .filter(move |&id| self.get(id).is_some_and(|found| found.range.end > start))
    }

    /// The least recently used entry.
    pub(super) fn oldest(&mut self) -> Option<Arc<Entry>> {
        loop {
            let &(queued, id) = self.by_age.first()?;
            let slot = self.slots.get_mut(id.0 as usize)?;
            if slot.entry.used() == queued {
                return Some(Arc::clone(&slot.entry));
            }
            slot.queued = slot.entry.used();
            self.by_age.pop_first();
            self.by_age.insert((slot.queued, id));
        }
    }

    /// The entry's range is not empty, and there are fewer than 2^32 entries.
    pub(super) fn insert(&mut self, mut entry: Entry, watch: Option<Watch>) -> Arc<Entry> {
        let id = Id(self.slots.vacant_key() as u32);
        if self.hints.len() < (self.slots.len() + 1) * HINT_RATIO {
            self.hints = no_hints(self.hints.len() * 2);
        }
        self.clock += 1;
        entry.id = id;
        entry.set_used(self.clock);
        self.bytes += entry.range.len();
        self.by_address.insert(address_key(&entry));
        self.by_age.insert((self.clock, id));
        let entry = self.allocate(entry);
        self.slots.insert(Slot {
            entry: Arc::clone(&entry),
            queued: self.clock,
            _watch: watch,
        });
        entry
    }

    fn allocate(&mut self, entry: Entry) -> Arc<Entry> {
        if self.blanks.is_empty() {
            self.blanks.resize_with(BATCH, || Arc::new(Entry::blank()));
        }
        if let Some(mut blank) = self.blanks.pop()
            && let Some(place) = Arc::get_mut(&mut blank)
        {
            *place = entry;
            return blank;
        }
        Arc::new(entry)
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Slot> {
        let slot = self.slots.try_remove(id.0 as usize)?;
        slot.entry.unlist();
        self.bytes -= slot.entry.range.len();
        self.by_address.remove(&address_key(&slot.entry));
        self.by_age.remove(&(slot.queued, id));
        Some(slot)
    }

    /// Fibonacci hashing, which spreads buffers at a regular stride evenly.
    #[inline]
    fn hint(&self, addr: usize) -> usize {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let hash = (addr as u64 >> HINT_GRAIN).wrapping_mul(GOLDEN_RATIO);
        (hash >> (u64::BITS - self.hints.len().ilog2())) as usize
    }
}

fn address_key(entry: &Entry) -> (u32, usize, Id) {
    (entry.range.len().ilog2(), entry.range.start, entry.id)
}

fn no_hints(count: usize) -> Vec<Weak<Entry>> {
    (0..count).map(|_| Weak::new()).collect()
}
