//! Receive WQEs, and the shared receive queue, whose WQEs form a linked list.

use uverbs_abi::mlx5::cqe::Cqe;
use uverbs_abi::mlx5::doorbell::SrqRecord;
use uverbs_abi::mlx5::wqe::{Data, INVALID_LKEY, SrqNext, UNIT};
use zerocopy::transmute;

use super::wqe::span;
use crate::hca::{Entry, SharedRing};
use crate::memory::{Memory, Pinned, Record};
use crate::transport::RecvWork;

/// Reads the scatter list that fills `length` bytes of `ring`, unless it ends early.
pub(super) fn read_work(ring: &Pinned, offset: usize, length: usize, ticket: u16) -> RecvWork {
    let entries = (offset..offset + length)
        .step_by(UNIT)
        .map(|at| ring.read::<Data>(at));
    let entries = entries.take_while(|entry| entry.lkey != INVALID_LKEY);
    RecvWork {
        ticket: ticket.into(),
        spans: entries.map(span).collect(),
        inline_response: 0,
    }
}

/// The ring of a shared receive queue.
#[derive(Debug)]
pub struct SrqRing {
    ring: Pinned,
    /// A power of two.
    count: u32,
    stride: usize,
    record: Record<SrqRecord>,
    /// The WQE to take next.
    head: u16,
    taken: u16,
    /// The `srqn_uidx` of its completions, if it serves XRC.
    label: u32,
}

impl SrqRing {
    /// A queue that fills `ring` with WQEs of `stride` bytes.
    pub fn new(ring: Pinned, stride: usize, record: Record<SrqRecord>) -> Self {
        Self {
            count: (ring.size() / stride) as u32,
            ring,
            stride,
            record,
            head: 0,
            taken: 0,
            label: 0,
        }
    }

    /// Gives it the number or the user index by which XRC completions name it.
    pub fn labelled(self, label: u32) -> Self {
        Self { label, ..self }
    }
}

impl SharedRing for SrqRing {
    fn fetch(&mut self, memory: &mut Memory) -> Option<RecvWork> {
        if self.posted(memory) == 0 {
            return None;
        }
        let offset = usize::from(self.head) * self.stride;
        let work = read_work(&self.ring, offset + UNIT, self.stride - UNIT, self.head);
        let next = self.ring.read::<SrqNext>(offset).next_wqe_index.get();
        self.head = (u32::from(next) % self.count) as u16;
        self.taken = self.taken.wrapping_add(1);
        Some(work)
    }

    fn label(&self, entry: &mut Entry) {
        let [payload, mut cqe]: [Cqe; 2] = transmute!(entry.0);
        cqe.srqn_uidx.set(self.label);
        entry.0 = transmute!([payload, cqe]);
    }

    fn posted(&mut self, _: &mut Memory) -> u32 {
        (self.record.read().counter.get() as u16)
            .wrapping_sub(self.taken)
            .into()
    }
}
