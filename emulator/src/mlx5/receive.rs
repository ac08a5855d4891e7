//! Receive WQEs, and the shared receive queue, whose WQEs form a linked list.

use uverbs_abi::mlx5::command::{CreateSrq, CreateSrqResponse, SrqFlags};
use uverbs_abi::mlx5::doorbell::SrqRecord;
use uverbs_abi::mlx5::wqe::{Data, INVALID_LKEY, SrqNext, UNIT};

use super::context::Context;
use super::cq::pin_ring;
use super::records::Record;
use super::wqe::span;
use crate::memory::{Memory, Pinned};
use crate::model::{DriverData, SharedRing, SrqRequest};
use crate::transport::RecvWork;
use crate::{Errno, Result};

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

pub(super) struct Shared {
    ring: Pinned,
    /// A power of two.
    count: u32,
    stride: usize,
    record: Record<SrqRecord>,
    /// The WQE to take next.
    head: u16,
    taken: u16,
}

impl Shared {
    pub(super) fn new(
        context: &mut Context,
        memory: &Memory,
        request: &mut SrqRequest,
        data: &mut DriverData,
    ) -> Result<Self> {
        let command: CreateSrq = data.read_padded();
        if (command.reserved0, command.reserved1) != (0, 0)
            || !data.is_clear_from(size_of::<CreateSrq>())
            || request.max_wr > u16::MAX.into()
        {
            return Err(Errno::INVAL);
        }
        if command.flags.contains(SrqFlags::SIGNATURE) {
            return Err(Errno::OPNOTSUPP);
        }
        // One WQE always stays free, to end the list.
        let count = (request.max_wr + 1).next_power_of_two();
        let stride = ((1 + request.max_sge.max(1) as usize) * UNIT).next_power_of_two();
        let shared = Self {
            ring: pin_ring(memory, command.buf_addr, count as usize * stride)?,
            count,
            stride,
            record: context.records.pin(memory, command.db_addr)?,
            head: 0,
            taken: 0,
        };
        request.max_wr = count - 1;
        data.reply_truncated(&CreateSrqResponse {
            srqn: request.number,
            reserved: 0,
        });
        Ok(shared)
    }
}

impl SharedRing for Shared {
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

    fn posted(&mut self, _: &mut Memory) -> u32 {
        (self.record.read().counter.get() as u16)
            .wrapping_sub(self.taken)
            .into()
    }
}
