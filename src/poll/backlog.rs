//! Completions that have left the ring, or never had a CQE, and wait to be polled.
//!
//! Ending a QP only notes how far its completions reach, since a search for each of a thousand QPs
//! would be quadratic. They are cancelled as they leave, or when the backlog has doubled.

use std::collections::{HashMap, VecDeque};

use super::{Completion, Status};
use crate::Level;
use crate::memory::Held;

#[derive(Debug)]
pub(crate) struct Backlog<L: Level> {
    entries: VecDeque<Completion<L>>,
    /// The position of the first entry.
    front: u64,
    /// For a QP number, the position before which its entries are those of a QP that is gone.
    ends: HashMap<u32, u64>,
    /// The number of entries after the last compaction.
    compacted_len: usize,
}

impl<L: Level> Default for Backlog<L> {
    fn default() -> Self {
        Self {
            entries: VecDeque::new(),
            front: 0,
            ends: HashMap::new(),
            compacted_len: 0,
        }
    }
}

impl<L: Level> Extend<Completion<L>> for Backlog<L> {
    fn extend<I: IntoIterator<Item = Completion<L>>>(&mut self, completions: I) {
        self.entries.extend(completions);
    }
}

impl<L: Level> Backlog<L> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[cold]
    pub(super) fn pop(&mut self) -> Option<Completion<L>> {
        loop {
            let mut completion = self.entries.pop_front()?;
            self.front += 1;
            if is_kept(&self.ends, self.front - 1, &mut completion) {
                return Some(completion);
            }
        }
    }

    /// Drops the entries of a QP that is gone, except as far as buffers and waiters need them.
    pub(super) fn cancel(&mut self, qp_number: u32) {
        let len = self.entries.len();
        self.ends.insert(qp_number, self.front + len as u64);
        if len + self.ends.len() > 2 * self.compacted_len.min(len) {
            let mut positions = self.front..;
            self.entries.retain_mut(|completion| {
                (positions.next()).is_some_and(|at| is_kept(&self.ends, at, completion))
            });
            self.ends.clear();
            self.compacted_len = self.entries.len();
            self.entries.shrink_to(2 * self.compacted_len);
        }
    }
}

/// Cancels the completion at `position` if its QP is gone, and says whether it is still wanted.
fn is_kept<L: Level>(
    ends: &HashMap<u32, u64>,
    position: u64,
    completion: &mut Completion<L>,
) -> bool {
    if (ends.get(&completion.qp_number)).is_none_or(|&end| position >= end) {
        return true;
    }
    let was_posted = completion.status != Status::Unmatched;
    completion.fail(Status::Cancelled);
    L::HOLDS_BUFFERS
        && was_posted
        && (completion.signaled || !Held::holds_nothing(&completion.held))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slots::RecvSlot;
    use crate::{Raw, Safe};

    fn flushed<L: Level>(qp_number: u32) -> Completion<L> {
        let slot = RecvSlot {
            cookie: 0,
            tag: 0,
            held: L::Held::default(),
        };
        Completion::flushed(qp_number, slot)
    }

    /// How many entries are searched while `qps` QPs with ten completions each are destroyed.
    fn searched<L: Level>(qps: u32) -> usize {
        let mut backlog = Backlog::<L>::default();
        backlog.extend((0..10 * qps).map(|n| flushed(n % qps)));
        let search = |qp_number| {
            let len = backlog.entries.len();
            backlog.cancel(qp_number);
            if backlog.ends.is_empty() { len } else { 0 }
        };
        let searched = (0..qps).map(search).sum();
        let left: Vec<_> = std::iter::from_fn(|| backlog.pop()).collect();
        assert!(left.iter().all(|it| it.status() == Status::Cancelled));
        assert_eq!(
            left.len(),
            10 * qps as usize * usize::from(L::HOLDS_BUFFERS)
        );
        searched
    }

    #[test]
    fn destroying_queue_pairs_takes_linear_time() {
        assert!(searched::<Raw>(1000).max(searched::<Safe>(1000)) <= 30_000);
    }

    #[test]
    fn a_raw_cq_that_is_never_polled_does_not_grow() {
        let mut backlog = Backlog::<Raw>::default();
        backlog.extend([0; 10].map(flushed));
        for qp_number in 1..1000 {
            backlog.extend([qp_number; 3].map(flushed));
            backlog.cancel(qp_number);
            assert!(backlog.entries.len() + backlog.ends.len() <= 20);
        }
    }
}
