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

/// One cache line, of its own since the poller writes to it. A vacant one has the default route.
#[derive(Debug)]
#[repr(C, align(64))]
struct Bucket<R> {
    qp_number: u32,
    route: R,
}

const _: () = assert!(size_of::<Bucket<Route<()>>>() == 64);

impl<R: Default> Default for Bucket<R> {
    fn default() -> Self {
        Self {
            qp_number: VACANT,
            route: R::default(),
        }
    }
}

/// An open-addressed table, at most half full, so that a look-up is nearly always one probe
/// however many queue pairs there are.
#[derive(Debug)]
pub(super) struct Routes<R> {
    /// A power of two of them, replaced only together with `recent`.
    buckets: Vec<Bucket<R>>,
    count: usize,
    /// The bucket that was looked up last. Completions come in runs, and
    /// with a right guess the processor fetches the slot without waiting for the CQE and its hash.
    recent: *mut Bucket<R>,
}

// SAFETY: `recent` stands for an index into `buckets`.
unsafe impl<R: Send> Send for Routes<R> {}
// SAFETY: as above, and it is followed only through `&mut self`.
unsafe impl<R: Sync> Sync for Routes<R> {}

impl<R: Default> Routes<R> {
    pub(super) fn new() -> Self {
        Self::with_buckets(1)
    }

    fn with_buckets(count: usize) -> Self {
        let mut buckets: Vec<_> = (0..count).map(|_| Bucket::default()).collect();
        Self {
            recent: buckets.as_mut_ptr(),
            buckets,
            count: 0,
        }
    }

    /// The first bucket to try.
    #[inline(always)]
    fn home(&self, qp_number: u32) -> usize {
        // Multiplying by 2^32 over the golden ratio spreads numbers of any stride evenly.
        let hash = u64::from(qp_number.wrapping_mul(0x9e37_79b9));
        ((hash * self.buckets.len() as u64) >> u32::BITS) as usize
    }

    /// The bucket that holds `qp_number`, or else the vacant one where it would go.
    #[inline(always)]
    fn find(&self, qp_number: u32) -> usize {
        let mut index = self.home(qp_number);
        loop {
            // SAFETY: `home` and `after` give less than the length.
            let found = unsafe { self.buckets.get_unchecked(index) }.qp_number;
            if found == qp_number || found == VACANT {
                return index;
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
        // SAFETY: `recent` points to a bucket, as does any index that `find` gives. The borrow of
        // `self` covers them.
        unsafe {
            let mut bucket = self.recent;
            if (*bucket).qp_number != qp_number {
                unlikely();
                bucket = self.buckets.as_mut_ptr().add(self.find(qp_number));
                self.recent = bucket;
            }
            &mut (*bucket).route
        }
    }

    pub(super) fn insert(&mut self, qp_number: u32, route: R) {
        if qp_number == VACANT {
            return;
        }
        if 2 * (self.count + 1) > self.buckets.len() {
            let old = mem::replace(self, Self::with_buckets(2 * self.buckets.len()));
            for Bucket { qp_number, route } in old.buckets {
                self.insert(qp_number, route);
            }
        }
        let index = self.find(qp_number);
        let bucket = &mut self.buckets[index];
        self.count += usize::from(bucket.qp_number == VACANT);
        *bucket = Bucket { qp_number, route };
    }

    pub(super) fn remove(&mut self, qp_number: u32) {
        let mut index = self.find(qp_number);
        if mem::take(&mut self.buckets[index]).qp_number == VACANT {
            return;
        }
        self.count -= 1;
        // Those that had to pass this bucket must find their place anew.
        loop {
            index = self.after(index);
            let bucket = mem::take(&mut self.buckets[index]);
            if bucket.qp_number == VACANT {
                return;
            }
            let place = self.find(bucket.qp_number);
            self.buckets[place] = bucket;
        }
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
            assert_eq!(routes.count, model.len());
        }
    }
}
