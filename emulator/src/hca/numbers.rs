//! Hands out the numbers by which an adapter knows its queues and domains.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::{Errno, Result};

/// Lower numbers are those of special queues.
const FIRST: u32 = 0x40;
/// Numbers are 24 bits wide on the wire.
const END: u32 = 1 << 24;

/// The size of a table that has a slot for every number, when `limit` can be in use at once.
pub(crate) fn table_size(limit: u32) -> u32 {
    limit.saturating_add(FIRST).min(END).next_power_of_two()
}

/// The numbers of one kind of object.
#[derive(Debug)]
pub struct Numbers {
    taken: FxHashSet<u32>,
    limit: usize,
    end: u32,
    next: u32,
    /// If numbers are given out again at once: the free ones below `next`.
    released: Option<BTreeSet<u32>>,
}

impl Numbers {
    /// Goes round from a random start, so that a stray packet is unlikely to fit; or with
    /// `reuse`, always gives the lowest free number.
    pub fn new(limit: u32, reuse: bool, seed: Option<u64>) -> Self {
        let end = table_size(limit);
        let mut random = seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self {
            taken: FxHashSet::default(),
            limit: limit.min(END - FIRST) as usize,
            end,
            next: if reuse {
                FIRST
            } else {
                random.u32(FIRST..=end)
            },
            released: reuse.then(BTreeSet::new),
        }
    }

    /// The number that [`take`](Self::take) should get next. It is free until then.
    pub fn peek(&self) -> Result<u32> {
        let released = self.released.iter().flatten().copied();
        let mut round = released.chain(self.next..self.end).chain(FIRST..self.next);
        let free = round.find(|number| !self.taken.contains(number));
        free.filter(|_| self.taken.len() < self.limit)
            .ok_or(Errno::NOMEM)
    }

    /// Marks `number` as in use.
    pub fn take(&mut self, number: u32) {
        self.taken.insert(number);
        if !self.released.as_mut().is_some_and(|it| it.remove(&number)) {
            self.next = number + 1;
        }
    }

    /// Frees `number`.
    pub fn release(&mut self, number: u32) {
        self.taken.remove(&number);
        if let Some(released) = &mut self.released {
            released.insert(number);
        }
    }
}
