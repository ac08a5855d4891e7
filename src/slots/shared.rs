//! The slots of a shared receive queue, which many pollers empty in any order.
//!
//! A poller claims a slot, takes its entry, and pushes the slot on a lock-free stack. The poster
//! takes the whole stack at once (so there is no ABA problem), and it alone tells the provider.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use super::CacheLine;
use crate::sys::sync::{Arc, AtomicU8, AtomicU32};

/// The poster's.
const FREE: u8 = 0;
/// The adapter's, until a poller claims it.
const POSTED: u8 = 1;
/// One poller's, and then on the stack.
const CLAIMED: u8 = 2;

const END: u32 = u32::MAX;

struct Slot<E> {
    state: AtomicU8,
    /// The slot below this one on the stack.
    below: AtomicU32,
    entry: UnsafeCell<Option<E>>,
}

// SAFETY: `state` gives `entry` to one thread at a time.
unsafe impl<E: Send> Sync for Slot<E> {}

/// Slots never move, since pollers may be using them: a resize appends a block.
struct Block<E> {
    slots: Box<[Slot<E>]>,
    next: OnceLock<Box<Block<E>>>,
}

impl<E> Block<E> {
    fn new(count: u32) -> Self {
        let slot = |_| Slot {
            state: AtomicU8::new(FREE),
            below: AtomicU32::new(END),
            entry: UnsafeCell::new(None),
        };
        Self {
            slots: (0..count).map(slot).collect(),
            next: OnceLock::new(),
        }
    }
}

/// The shared part. Whoever owns the kernel's queue keeps a reference until that is destroyed.
pub(crate) struct SharedTable<E> {
    first: Block<E>,
    top: CacheLine<AtomicU32>,
}

impl<E> SharedTable<E> {
    pub(crate) fn new(count: u32) -> (Arc<Self>, SharedProducer<E>) {
        let table = Arc::new(Self {
            first: Block::new(count),
            top: CacheLine(AtomicU32::new(END)),
        });
        let producer = SharedProducer {
            table: Arc::clone(&table),
            count,
            in_use: 0,
        };
        (table, producer)
    }

    #[inline]
    fn slot(&self, index: u32) -> Option<&Slot<E>> {
        let (mut block, mut index) = (&self.first, index as usize);
        while index >= block.slots.len() {
            index -= block.slots.len();
            block = block.next.get()?;
        }
        block.slots.get(index)
    }

    /// Takes the entry of a posted slot. Its WQE stays intact until the claim is dropped.
    #[inline]
    pub(crate) fn take(&self, index: u32) -> Option<(E, Claim<'_>)> {
        let slot = self.slot(index)?;
        slot.state
            .compare_exchange(POSTED, CLAIMED, Ordering::Acquire, Ordering::Relaxed)
            .ok()?;
        let claim = Claim {
            top: &self.top.0,
            below: &slot.below,
            index,
        };
        // SAFETY: this thread won the claim.
        Some((unsafe { (*slot.entry.get()).take() }?, claim))
    }
}

/// Puts a slot on the stack when it is dropped.
pub(crate) struct Claim<'a> {
    top: &'a AtomicU32,
    below: &'a AtomicU32,
    index: u32,
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        let link = |top| {
            self.below.store(top, Ordering::Relaxed);
            Some(self.index)
        };
        // The closure never gives up.
        let _ = self
            .top
            .fetch_update(Ordering::Release, Ordering::Relaxed, link);
    }
}

/// The poster's end.
pub(crate) struct SharedProducer<E> {
    table: Arc<SharedTable<E>>,
    count: u32,
    in_use: u32,
}

impl<E> SharedProducer<E> {
    /// The slots that are posted, or that [`reclaim`](Self::reclaim) has yet to find.
    #[inline]
    pub(crate) fn in_use(&self) -> u32 {
        self.in_use
    }

    /// Fills a free slot.
    #[inline]
    pub(crate) fn fill(&mut self, index: u32, entry: E) {
        let slot = self.table.slot(index);
        match slot.filter(|slot| slot.state.load(Ordering::Relaxed) == FREE) {
            Some(slot) => {
                // SAFETY: a free slot is the poster's, and there is one poster.
                unsafe { *slot.entry.get() = Some(entry) };
                slot.state.store(POSTED, Ordering::Release);
            }
            // The provider broke its contract, and the adapter has the buffers already.
            None => std::mem::forget(entry),
        }
        self.in_use += 1;
    }

    /// Calls `release` for each slot that pollers have emptied, oldest first.
    #[inline]
    pub(crate) fn reclaim(&mut self, mut release: impl FnMut(u32)) {
        let table = &*self.table;
        if table.top.0.load(Ordering::Relaxed) == END {
            return;
        }
        let (mut rest, mut oldest) = (table.top.0.swap(END, Ordering::Acquire), END);
        while let Some(slot) = table.slot(rest) {
            let below = slot.below.load(Ordering::Relaxed);
            slot.below.store(oldest, Ordering::Relaxed);
            (oldest, rest) = (rest, below);
        }
        while let Some(slot) = table.slot(oldest) {
            slot.state.store(FREE, Ordering::Relaxed);
            self.in_use -= 1;
            release(oldest);
            oldest = slot.below.load(Ordering::Relaxed);
        }
    }

    /// Makes sure that there are `count` slots.
    pub(crate) fn grow(&mut self, count: u32) {
        if count <= self.count {
            return;
        }
        let mut last = &self.table.first;
        while let Some(next) = last.next.get() {
            last = next;
        }
        last.next
            .get_or_init(|| Box::new(Block::new(count - self.count)));
        self.count = count;
    }

    /// Takes every entry that is still posted, once the adapter can no longer use them.
    pub(crate) fn take_all(&mut self) -> impl Iterator<Item = E> {
        (0..self.count).filter_map(|index| Some(self.table.take(index)?.0))
    }
}

impl<E> fmt::Debug for SharedTable<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SharedTable")
    }
}

impl<E> fmt::Debug for SharedProducer<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedProducer({} of {})", self.in_use, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_taken_once_and_comes_back_in_the_order_of_completion() {
        let (table, mut producer) = SharedTable::new(2);
        producer.grow(4);
        for index in 0..3 {
            producer.fill(index, index * 10);
        }
        let take = |index| Some(table.take(index)?.0);
        assert_eq!([take(2), take(0)], [Some(20), Some(0)]);
        assert_eq!([take(2), take(3), take(4), take(END)], [None; 4]);

        let mut released = Vec::new();
        producer.reclaim(|index| released.push(index));
        assert_eq!((released, producer.in_use()), (vec![2, 0], 1));
        assert_eq!(producer.take_all().collect::<Vec<_>>(), [10]);
    }
}
