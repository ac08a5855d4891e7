//! Reorders requests on purpose, so that a program which counts on their order fails here first.
//!
//! Requests that share a doorbell are shuffled. One in four is also held back until a few later
//! ones have overtaken it, or a short time has passed: else requests that are posted one by one
//! would each be done before the next.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;

const HOLD_ONE_IN: u32 = 4;
const MAX_OVERTAKERS: u32 = 4;
const LONGEST_HOLD: Duration = Duration::from_micros(500);

#[derive(Debug)]
struct Held<T> {
    item: T,
    overtakers: u32,
    until: Instant,
}

#[derive(Debug)]
pub(super) struct Shuffle<T> {
    random: Option<Rng>,
    /// Oldest first.
    held: VecDeque<Held<T>>,
}

impl<T> Shuffle<T> {
    pub(super) fn new(seed: Option<u64>) -> Self {
        Self {
            random: seed.map(Rng::with_seed),
            held: VecDeque::new(),
        }
    }

    /// Takes the items of one doorbell, and gives those that go now, in their new order.
    pub(super) fn pass(&mut self, mut items: Vec<T>, now: Instant) -> Vec<T> {
        let Some(random) = &mut self.random else {
            return items;
        };
        random.shuffle(&mut items);
        let mut passed = Vec::with_capacity(items.len());
        for item in items {
            if random.u32(..HOLD_ONE_IN) == 0 {
                self.held.push_back(Held {
                    item,
                    overtakers: random.u32(1..=MAX_OVERTAKERS),
                    until: now + LONGEST_HOLD,
                });
                continue;
            }
            passed.push(item);
            for _ in 0..self.held.len() {
                match self.held.pop_front() {
                    Some(held) if held.overtakers > 1 => self.held.push_back(Held {
                        overtakers: held.overtakers - 1,
                        ..held
                    }),
                    held => passed.extend(held.map(|held| held.item)),
                }
            }
        }
        let due = self.held.partition_point(|held| held.until <= now);
        passed.extend(self.held.drain(..due).map(|held| held.item));
        passed
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.held.front().map(|held| held.until)
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = T> {
        self.held.drain(..).map(|held| held.item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order in which 64 items come out, if each has a doorbell of its own.
    fn order(seed: Option<u64>) -> Vec<u32> {
        let (mut shuffle, now) = (Shuffle::new(seed), Instant::now());
        let mut order: Vec<_> = (0..64).flat_map(|n| shuffle.pass(vec![n], now)).collect();
        order.extend(shuffle.pass(Vec::new(), now + LONGEST_HOLD));
        order
    }

    #[test]
    fn the_seed_decides_the_order_and_nothing_is_lost() {
        assert_eq!(order(None), Vec::from_iter(0..64));
        assert_eq!(order(Some(1)), order(Some(1)));
        assert_ne!(order(Some(1)), order(Some(2)));
        for seed in 0..100 {
            let mut order = order(Some(seed));
            assert!(!order.is_sorted());
            order.sort_unstable();
            assert_eq!(order, Vec::from_iter(0..64));
        }
    }
}
