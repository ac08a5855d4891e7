//! A shared receive queue: a list of WQEs, followed from the first slot by their links.

use uverbs_abi::mthca::{ReceiveDoorbell, Register};

use super::records::Counter;
use super::register;
use super::wqe::Queue;
use crate::hca::{Doorbell, SharedRing};
use crate::memory::Memory;
use crate::transport::RecvWork;

pub(crate) struct Srq {
    queue: Queue,
    /// The offset of the next WQE, read from the link of the one before when that was taken.
    next: u32,
    taken: u16,
    record: Option<Counter>,
    /// Tavor: the WQEs that doorbells have announced and nobody has taken.
    announced: u32,
}

impl Srq {
    pub(crate) fn new(queue: Queue, record: Option<Counter>) -> Self {
        Self {
            queue,
            next: 0,
            taken: 0,
            record,
            announced: 0,
        }
    }
}

impl SharedRing for Srq {
    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) {
        let rung = ReceiveDoorbell::decode(doorbell.value);
        if register(doorbell) != Some(Register::Receive) || rung.segments != 0 {
            return;
        }
        // An empty queue starts from the doorbell's WQE.
        if self.announced == 0 {
            self.next = rung.offset;
        }
        self.announced = self.announced.saturating_add(rung.count);
    }

    fn fetch(&mut self, memory: &mut Memory) -> Option<RecvWork> {
        if self.posted(memory) == 0 {
            return None;
        }
        self.announced = self.announced.saturating_sub(1);
        self.taken = self.taken.wrapping_add(1);
        let work = self.queue.receive(memory, self.next, None);
        self.next = self.queue.link(memory, self.next).offset;
        Some(work)
    }

    fn posted(&mut self, _: &mut Memory) -> u32 {
        let posted = self
            .record
            .as_ref()
            .map_or(self.announced, |record| record.ahead_of(self.taken));
        posted.min(self.queue.geometry.slots)
    }
}
