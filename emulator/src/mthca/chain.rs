//! The WQEs of a work queue that doorbells have announced, until they complete.

use std::collections::VecDeque;

use uverbs_abi::mthca::Link;

use super::wqe::Queue;
use crate::memory::Memory;

pub(super) struct Chain {
    pub queue: Queue,
    /// Oldest first. The first `fetched` are with the transport.
    links: VecDeque<Link>,
    fetched: usize,
    /// WQEs that the transport has yet to retire, though an error CQE already stands for them.
    reported: usize,
}

impl Chain {
    pub(super) fn new(queue: Queue) -> Self {
        Self {
            queue,
            links: VecDeque::new(),
            fetched: 0,
            reported: 0,
        }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.queue);
    }

    /// Adds the WQE that a doorbell describes, and those linked behind it for as long as `more`
    /// says so of their ordinal and their link.
    pub(super) fn announce(
        &mut self,
        memory: &mut Memory,
        first: Link,
        more: impl Fn(u32, Link) -> bool,
    ) {
        // An adapter still at work goes by the last WQE's link, and an idle one by the doorbell.
        // Software can't know which, so it is wrong unless both agree.
        let mut link = match self.links.back() {
            Some(last) if self.queue.link(memory, last.offset) != first => broken(first),
            _ => first,
        };
        for ordinal in 1.. {
            if self.links.len() >= self.queue.geometry.slots as usize {
                return;
            }
            self.links.push_back(link);
            link = self.queue.link(memory, link.offset);
            if !more(ordinal, link) {
                return;
            }
        }
    }

    pub(super) fn fetch(&mut self) -> Option<Link> {
        let link = *self.links.get(self.fetched)?;
        self.fetched += 1;
        Some(link)
    }

    /// Retires the oldest fetched WQE, and returns it unless it has been reported already.
    pub(super) fn retire(&mut self) -> Option<Link> {
        if let Some(left) = self.reported.checked_sub(1) {
            self.reported = left;
            return None;
        }
        self.fetched = self.fetched.checked_sub(1)?;
        self.links.pop_front()
    }

    /// Tavor after a failure: drops the remaining WQEs, and returns how many doorbells they had.
    pub(super) fn abandon(&mut self) -> u16 {
        self.reported = std::mem::take(&mut self.fetched);
        self.links
            .drain(..)
            .filter(|link| link.needs_doorbell)
            .count() as u16
    }
}

/// A WQE in the place of `link` that fails when it is fetched.
pub(super) fn broken(link: Link) -> Link {
    Link {
        segments: 0,
        ..link
    }
}
