//! The poller's own map from a QP number to that queue pair's slots.

use std::sync::Arc;

use uverbs_providers::AnyView;

use crate::slots::{Consumer, RecvSlot, SendSlot, SharedTable};

/// The work queues of one queue pair that report to this CQ.
///
/// It has cache lines of its own: pollers write to it, and the sends take only the first.
#[derive(Debug)]
#[repr(C, align(64))]
pub(crate) struct Route<H> {
    pub(crate) sends: Option<Consumer<SendSlot<H>>>,
    pub(crate) receives: Receives<H>,
    pub(crate) view: AnyView,
}

#[derive(Debug)]
pub(crate) enum Receives<H> {
    /// They report to another CQ.
    Elsewhere,
    Own(Consumer<RecvSlot<H>>),
    Shared(Arc<SharedTable<RecvSlot<H>>>),
}

type Bucket<R> = Option<(u32, Box<R>)>;

/// An open-addressed table, at most half full, so that a look-up is nearly always one probe
/// however many queue pairs there are.
#[derive(Debug)]
pub(super) struct Routes<R> {
    /// A power of two of them.
    buckets: Box<[Bucket<R>]>,
    count: usize,
}

impl<R> Routes<R> {
    pub(super) fn new() -> Self {
        Self::with_buckets(2)
    }

    fn with_buckets(count: usize) -> Self {
        Self {
            buckets: (0..count).map(|_| None).collect(),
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

    /// The bucket that holds `qp_number`, or else the empty one where it would go.
    fn find(&self, qp_number: u32) -> usize {
        let mut index = self.home(qp_number);
        while let Some(Some((other, _))) = self.buckets.get(index)
            && *other != qp_number
        {
            index = self.after(index);
        }
        index
    }

    #[inline(always)]
    fn after(&self, index: usize) -> usize {
        (index + 1) & (self.buckets.len() - 1)
    }

    #[inline(always)]
    pub(super) fn get(&mut self, qp_number: u32) -> Option<&mut R> {
        let mut index = self.home(qp_number);
        while self.buckets.get(index)?.as_ref()?.0 != qp_number {
            index = self.after(index);
        }
        Some(&mut self.buckets.get_mut(index)?.as_mut()?.1)
    }

    pub(super) fn insert(&mut self, qp_number: u32, route: Box<R>) {
        if 2 * (self.count + 1) > self.buckets.len() {
            let old = std::mem::replace(self, Self::with_buckets(2 * self.buckets.len()));
            for (qp_number, route) in old.buckets.into_iter().flatten() {
                self.insert(qp_number, route);
            }
        }
        let index = self.find(qp_number);
        if self.buckets[index].replace((qp_number, route)).is_none() {
            self.count += 1;
        }
    }

    pub(super) fn remove(&mut self, qp_number: u32) {
        let mut index = self.find(qp_number);
        if self.buckets[index].take().is_none() {
            return;
        }
        self.count -= 1;
        // Those that had to pass this bucket must find their place anew.
        loop {
            index = self.after(index);
            let Some(entry) = self.buckets[index].take() else {
                return;
            };
            let place = self.find(entry.0);
            self.buckets[place] = Some(entry);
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
                routes.insert(number, Box::new(step));
                model.insert(number, step);
            } else {
                routes.remove(number);
                model.remove(&number);
            }
            let probe = random.u32(..300) << random.u32(..12);
            assert_eq!(routes.get(probe), model.get_mut(&probe));
            assert_eq!(routes.count, model.len());
        }
    }
}
