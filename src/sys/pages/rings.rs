//! Pages for rings, cut from larger mappings, so that most queues cost no `mmap` and no `madvise`.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, Mutex};

use uverbs_providers::Pages;

use super::{Heap, Mapping};
use crate::Result;
use crate::sys::{Epoch, lock, page_size};

/// Less than a transparent huge page, which would all become resident at once.
const ARENA_LEN: usize = 1 << 20;
/// A longer ring gets a mapping of its own.
const LONGEST_RING: usize = ARENA_LEN / 4;

/// The arenas of one context. None of their pages reaches a forked child.
#[derive(Default)]
pub(crate) struct RingPages(Arc<Arenas>);

type Arenas = Mutex<Vec<Arena>>;

struct Arena {
    mapping: Mapping,
    heap: Heap,
}

/// Gives a ring's pages back when it is dropped.
struct Loan {
    arenas: Arc<Arenas>,
    /// The address of its arena, and its offset there.
    place: (usize, usize),
    epoch: Epoch,
}

impl RingPages {
    /// Zeroed whole pages of at least `len` bytes.
    pub(crate) fn allocate(&self, len: usize) -> Result<Pages> {
        if !(1..=LONGEST_RING).contains(&len) {
            return Ok(Mapping::unforked(len)?.into_pages());
        }
        let (len, mut arenas) = (len.next_multiple_of(page_size()), lock(&self.0));
        let (arena, offset) = loop {
            // The newest is the likeliest to have room.
            let take = |arena: &mut Arena| Some((arena.mapping.start(), arena.heap.take(len)?));
            match arenas.iter_mut().rev().find_map(take) {
                Some(found) => break found,
                None => arenas.push(Arena {
                    mapping: Mapping::unforked(ARENA_LEN)?,
                    heap: Heap::new(ARENA_LEN),
                }),
            }
        };
        drop(arenas);
        let loan = Loan {
            arenas: Arc::clone(&self.0),
            place: (arena.addr().get(), offset),
            epoch: Epoch::current(),
        };
        // SAFETY: the heap gave these bytes of the mapping to this loan alone, which keeps the
        // arena mapped. All of its blocks are whole pages.
        unsafe {
            let start = arena.add(offset);
            start.write_bytes(0, len);
            Ok(Pages::new(start, len, loan))
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // In a child, the lock may be held by a thread that isn't there.
        if !self.epoch.is_current() {
            return;
        }
        let ((start, offset), mut arenas) = (self.place, lock(&self.arenas));
        let Some(index) = arenas
            .iter()
            .rposition(|arena| arena.mapping.start().addr().get() == start)
        else {
            return;
        };
        arenas[index].heap.release(offset);
        // One idle arena stays, lest a queue that comes and goes map and unmap it each time.
        let idle = |arena: &&Arena| arena.heap.is_idle();
        if arenas[index].heap.is_idle() && arenas.iter().filter(idle).count() > 1 {
            arenas.remove(index);
        }
    }
}

impl fmt::Debug for RingPages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RingPages")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_come_zeroed_and_apart_and_their_arenas_go_again() {
        let (pages, mut random) = (RingPages::default(), fastrand::Rng::with_seed(1));
        let mut rings = Vec::new();
        for _ in 0..300 {
            let len = random.usize(1..LONGEST_RING + 50_000);
            let ring = pages.allocate(len).unwrap();
            assert!(ring.size() >= len && ring.start().addr().get().is_multiple_of(page_size()));
            // SAFETY: no adapter has the ring.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(ring.start().as_ptr(), ring.size()) };
            assert!(*bytes == *vec![0; bytes.len()]);
            bytes.fill(1);
            rings.push(ring);
            if rings.len() > 40 {
                rings.swap_remove(random.usize(..40));
            }
        }
        assert!(lock(&pages.0).len() > 1);
        drop(rings);
        assert_eq!(lock(&pages.0).len(), 1);
    }
}
