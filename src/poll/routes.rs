//! The poller's own map from a QP number to that queue pair's slots.

#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;

use uverbs_providers::{AnyView, unlikely};

use crate::slots::{Consumer, RecvSlot, SendSlot, SharedTable};

/// The work queues of one queue pair that report to this CQ.
#[derive(Debug)]
pub(crate) struct Route<H> {
    pub(super) sends: Option<Consumer<SendSlot<H>>>,
    pub(super) receives: Option<Consumer<RecvSlot<H>>>,
    pub(super) rest: Option<Box<Rest<H>>>,
}

/// What plain completions don't need.
#[derive(Debug)]
pub(super) struct Rest<H> {
    pub(super) shared: Option<Arc<SharedTable<RecvSlot<H>>>>,
    pub(super) view: AnyView,
}

#[derive(Debug)]
pub(crate) enum Receives<H> {
    /// They report to another CQ.
    Elsewhere,
    Own(Consumer<RecvSlot<H>>),
    Shared(Arc<SharedTable<RecvSlot<H>>>),
}

impl<H> Route<H> {
    pub(crate) fn new(
        sends: Option<Consumer<SendSlot<H>>>,
        receives: Receives<H>,
        view: AnyView,
    ) -> Self {
        let (receives, shared) = match receives {
            Receives::Elsewhere => (None, None),
            Receives::Own(own) => (Some(own), None),
            Receives::Shared(table) => (None, Some(table)),
        };
        Self {
            sends,
            receives,
            rest: Some(Box::new(Rest { shared, view })),
        }
    }
}

/// A route that leads nowhere.
impl<H> Default for Route<H> {
    fn default() -> Self {
        Self {
            sends: None,
            receives: None,
            rest: None,
        }
    }
}

/// No queue pair has this number: they take 24 bits.
const VACANT: u32 = u32::MAX;

/// One cache line, of its own since the poller writes to it.
#[derive(Debug)]
#[repr(C, align(64))]
struct Line<R> {
    qp_number: u32,
    route: R,
}

const _: () = assert!(size_of::<Line<Route<()>>>() == 64);

/// The routes side by side, and an index that is small enough to stay in the cache.
#[derive(Debug)]
pub(super) struct Routes<R> {
    /// The first has the default route, and belongs to no queue pair.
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
            qp_number: VACANT,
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
    fn home(&self, qp_number: u32) -> usize {
        // Multiplying by 2^32 over the golden ratio spreads numbers of any stride evenly.
        let hash = u64::from(qp_number.wrapping_mul(0x9e37_79b9));
        ((hash * self.buckets.len() as u64) >> u32::BITS) as usize
    }

    /// The bucket that leads to `qp_number`, or else the vacant one where it would go; and its line.
    #[inline(always)]
    fn find(&self, qp_number: u32) -> (usize, usize) {
        let mut index = self.home(qp_number);
        loop {
            // SAFETY: `home` and `after` give the index of a bucket, and that has one of a line.
            let (line, found) = unsafe {
                let line = *self.buckets.get_unchecked(index) as usize;
                (line, self.lines.get_unchecked(line).qp_number)
            };
            if found == qp_number || found == VACANT {
                return (index, line);
            }
            index = self.after(index);
        }
    }

    #[inline(always)]
    fn after(&self, index: usize) -> usize {
        (index + 1) & (self.buckets.len() - 1)
    }

    /// The queue pair's route, or else the default one.
    #[inline(always)]
    pub(super) fn get(&mut self, qp_number: u32) -> &mut R {
        // SAFETY: `recent` and `find` each name a line, and the borrow of `self` covers that.
        unsafe {
            let mut line = self.recent;
            if (*line).qp_number != qp_number {
                unlikely();
                let (_, found) = self.find(qp_number);
                line = self.lines.as_mut_ptr().add(found);
                self.recent = line;
            }
            &mut (*line).route
        }
    }

    /// Makes a bucket lead to `line`.
    fn index(&mut self, line: usize) {
        let (bucket, _) = self.find(self.lines[line].qp_number);
        self.buckets[bucket] = line as u32;
    }

    pub(super) fn insert(&mut self, qp_number: u32, route: R) {
        if qp_number == VACANT {
            return;
        }
        self.remove(qp_number);
        let new = self.lines.len();
        self.lines.push(Line { qp_number, route });
        self.recent = self.lines.as_mut_ptr();
        if 2 * new > self.buckets.len() {
            self.buckets = vec![0; 2 * self.buckets.len()].into();
            (1..new).for_each(|line| self.index(line));
        }
        self.index(new);
    }

    pub(super) fn remove(&mut self, qp_number: u32) {
        let (mut bucket, line @ 1..) = self.find(qp_number) else {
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
            let (bucket, _) = self.find(self.lines[last].qp_number);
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
                routes.insert(number, Some(step));
                model.insert(number, step);
            } else {
                routes.remove(number);
                model.remove(&number);
            }
            let probe = random.u32(..300) << random.u32(..12);
            assert_eq!(*routes.get(probe), model.get(&probe).copied());
            assert_eq!(routes.lines.len(), model.len() + 1);
        }
    }
}
