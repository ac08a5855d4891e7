//! The poller's own map from a CQE's owner to its route.
//!
//! It is no `HashMap`, since a look-up is on the fast path: with many QPs, each CQE takes one.

#![allow(unsafe_code)]

use std::mem;

use uverbs_providers::unlikely;

use super::Route;

/// What a CQE belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The QP with this number.
    Qp(u32),
    /// The XRC SRQ with this number, whose messages come through any process's QPs.
    Srq(u32),
}

impl Owner {
    /// Both kinds of number take 24 bits.
    #[inline(always)]
    fn key(self) -> u32 {
        match self {
            Self::Qp(number) => number,
            Self::Srq(number) => number | 1 << 31,
        }
    }
}

/// No owner has this key.
const VACANT: u32 = u32::MAX;

/// One cache line, of its own since the poller writes to it.
#[derive(Debug)]
#[repr(C, align(64))]
struct Line<R> {
    key: u32,
    route: R,
}

const _: () = assert!(size_of::<Line<Route<()>>>() == 64);

/// The routes side by side, and an index that is small enough to stay in the cache.
#[derive(Debug)]
pub(super) struct Routes<R> {
    /// The first has the default route, and has no owner.
    lines: Vec<Line<R>>,
    /// Each has the index of a line, which is zero if it is vacant. They are open-addressed, a power
    /// of two and at most half full, so a look-up is nearly always one probe.
    buckets: Box<[u32]>,
    /// The line that was looked up last. Completions come in runs, and with a right guess the
    /// processor fetches the slot without waiting for the CQE and its hash.
    recent: *mut Line<R>,
}

// SAFETY: `recent` stands for an index into `lines`.
unsafe impl<R: Send> Send for Routes<R> {}
// SAFETY: as above, and it is followed only through `&mut self`.
unsafe impl<R: Sync> Sync for Routes<R> {}

impl<R: Default> Routes<R> {
    pub(super) fn new() -> Self {
        let mut lines = vec![Line {
            key: VACANT,
            route: R::default(),
        }];
        Self {
            recent: lines.as_mut_ptr(),
            lines,
            buckets: Box::new([0]),
        }
    }

    /// The first bucket to try.
    #[inline(always)]
    fn home(&self, key: u32) -> usize {
        // Multiplying by 2^32 over the golden ratio spreads numbers of any stride evenly.
        let hash = u64::from(key.wrapping_mul(0x9e37_79b9));
        ((hash * self.buckets.len() as u64) >> u32::BITS) as usize
    }

    /// The bucket that leads to `key`, or else the vacant one where it would go; and its line.
    #[inline(always)]
    fn find(&self, key: u32) -> (usize, usize) {
        let mut index = self.home(key);
        loop {
            // SAFETY: `home` and `after` give the index of a bucket, and that has one of a line.
            let (line, found) = unsafe {
                let line = *self.buckets.get_unchecked(index) as usize;
                (line, self.lines.get_unchecked(line).key)
            };
            if found == key || found == VACANT {
                return (index, line);
            }
            index = self.after(index);
        }
    }

    #[inline(always)]
    fn after(&self, index: usize) -> usize {
        (index + 1) & (self.buckets.len() - 1)
    }

    /// The owner's route, or else the default one.
    #[inline(always)]
    pub(super) fn get(&mut self, owner: Owner) -> &mut R {
        let key = owner.key();
        // SAFETY: `recent` and `find` each name a line, and the borrow of `self` covers that.
        unsafe {
            let mut line = self.recent;
            if (*line).key != key {
                unlikely();
                let (_, found) = self.find(key);
                line = self.lines.as_mut_ptr().add(found);
                self.recent = line;
            }
            &mut (*line).route
        }
    }

    /// Makes a bucket lead to `line`.
    fn index(&mut self, line: usize) {
        let (bucket, _) = self.find(self.lines[line].key);
        self.buckets[bucket] = line as u32;
    }

    pub(super) fn insert(&mut self, owner: Owner, route: R) {
        let key = owner.key();
        if key == VACANT {
            return;
        }
        self.remove(owner);
        let new = self.lines.len();
        self.lines.push(Line { key, route });
        self.recent = self.lines.as_mut_ptr();
        if 2 * new > self.buckets.len() {
            self.buckets = vec![0; 2 * self.buckets.len()].into();
            (1..new).for_each(|line| self.index(line));
        }
        self.index(new);
    }

    pub(super) fn remove(&mut self, owner: Owner) {
        let (mut bucket, line @ 1..) = self.find(owner.key()) else {
            return;
        };
        // Those that had to pass this bucket must find their place anew.
        self.buckets[bucket] = 0;
        loop {
            bucket = self.after(bucket);
            match mem::take(&mut self.buckets[bucket]) {
                0 => break,
                passed => self.index(passed as usize),
            }
        }
        // The last line moves into the gap.
        let last = self.lines.len() - 1;
        if line != last {
            let (bucket, _) = self.find(self.lines[last].key);
            self.buckets[bucket] = line as u32;
        }
        self.recent = self.lines.as_mut_ptr();
        self.lines.swap_remove(line);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn agrees_with_a_hash_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut routes, mut model) = (Routes::new(), HashMap::new());
        for step in 0..20_000 {
            let number = random.u32(..300) << random.u32(..12);
            if random.bool() {
                routes.insert(Owner::Qp(number), Some(step));
                model.insert(number, step);
            } else {
                routes.remove(Owner::Qp(number));
                model.remove(&number);
            }
            let probe = random.u32(..300) << random.u32(..12);
            assert_eq!(*routes.get(Owner::Qp(probe)), model.get(&probe).copied());
            assert_eq!(routes.lines.len(), model.len() + 1);
        }
    }
}
