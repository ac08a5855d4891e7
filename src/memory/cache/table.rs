//! The cache's entries, found by address and by age.

use std::collections::BTreeSet;
use std::ops::Range;

/// Hints per entry. With more, fewer addresses contend for one.
const HINT_RATIO: usize = 8;
/// Addresses within this power of two share a hint.
const HINT_GRAIN: u32 = 6;

/// Names an entry until it is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id(u32);

/// Values over address ranges, which may overlap.
pub(super) struct Table<T> {
    slots: Vec<Option<Slot<T>>>,
    vacant: Vec<Id>,
    /// Where a lookup at each hashed address last succeeded: makes a repeated one take constant
    /// time. Only ever a guess.
    hints: Vec<Id>,
    /// By size class, then start. Within a class, an entry that reaches an address can't start far
    /// before it, which makes this an interval tree.
    by_address: BTreeSet<(u32, usize, Id)>,
    /// By `Slot::queued`. A use doesn't reorder this; `oldest` catches up.
    by_age: BTreeSet<(u64, Id)>,
    clock: u64,
    bytes: usize,
}

struct Slot<T> {
    range: Range<usize>,
    used: u64,
    queued: u64,
    value: T,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            vacant: Vec::new(),
            hints: vec![Id::default(); HINT_RATIO],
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

    #[inline]
    pub(super) fn get(&self, id: Id) -> Option<(&Range<usize>, &T)> {
        let slot = self.slots.get(id.0 as usize)?.as_ref()?;
        Some((&slot.range, &slot.value))
    }

    /// An entry that holds `addr` and that `suits` accepts. Allocates nothing.
    #[inline]
    pub(super) fn find(
        &mut self,
        addr: usize,
        suits: impl Fn(&Range<usize>, &T) -> bool,
    ) -> Option<Id> {
        let hint = self.hint(addr);
        let suits = |id| {
            self.get(id)
                .is_some_and(|(range, value)| suits(range, value))
        };
        if !suits(self.hints[hint]) {
            let found = self.overlapping(addr..addr + 1).find(|&id| suits(id))?;
            self.hints[hint] = found;
        }
        Some(self.hints[hint])
    }

    /// Makes an entry the most recently used.
    #[inline]
    pub(super) fn touch(&mut self, id: Id) -> Option<&T> {
        let slot = self.slots.get_mut(id.0 as usize)?.as_mut()?;
        self.clock += 1;
        slot.used = self.clock;
        Some(&slot.value)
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
            .filter(move |&id| self.get(id).is_some_and(|(found, _)| found.end > start))
    }

    /// The least recently used entry.
    pub(super) fn oldest(&mut self) -> Option<Id> {
        loop {
            let &(queued, id) = self.by_age.first()?;
            let slot = self.slots[id.0 as usize].as_mut()?;
            if slot.used == queued {
                return Some(id);
            }
            slot.queued = slot.used;
            self.by_age.pop_first();
            self.by_age.insert((slot.queued, id));
        }
    }

    /// `range` is not empty, and there are fewer than 2^32 entries.
    pub(super) fn insert(&mut self, range: Range<usize>, value: T) {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            Id(self.slots.len() as u32 - 1)
        });
        if self.hints.len() < self.slots.len() * HINT_RATIO {
            self.hints = vec![Id::default(); self.hints.len() * 2];
        }
        self.clock += 1;
        self.bytes += range.len();
        self.by_address
            .insert((range.len().ilog2(), range.start, id));
        self.by_age.insert((self.clock, id));
        let (used, queued) = (self.clock, self.clock);
        self.slots[id.0 as usize] = Some(Slot {
            range,
            used,
            queued,
            value,
        });
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<T> {
        let Slot {
            range,
            queued,
            value,
            ..
        } = self.slots.get_mut(id.0 as usize)?.take()?;
        self.bytes -= range.len();
        self.by_address
            .remove(&(range.len().ilog2(), range.start, id));
        self.by_age.remove(&(queued, id));
        self.vacant.push(id);
        Some(value)
    }

    /// Fibonacci hashing, which spreads buffers at a regular stride evenly.
    #[inline]
    fn hint(&self, addr: usize) -> usize {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let hash = (addr as u64 >> HINT_GRAIN).wrapping_mul(GOLDEN_RATIO);
        (hash >> (u64::BITS - self.hints.len().ilog2())) as usize
    }
}
