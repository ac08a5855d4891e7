//! Completion queues: the ring, and the entries that go into it.
//!
//! An [`Entry`] is laid out as a 128-byte CQE. A ring of 64-byte ones takes its second half.

use std::mem::offset_of;
use std::sync::Arc;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::command::{CqFlags, CreateCq, ResizeCq};
use uverbs_abi::mlx5::cqe::{Cqe, ErrorCqe, Kind, OpOwn, Scatter};
use uverbs_abi::mlx5::doorbell::{CqDoorbell, CqRecord};
use zerocopy::{IntoBytes, transmute};

use super::clock::Clock;
use super::context::Context;
use super::records::Record;
use super::uar;
use crate::memory::{Memory, Pinned};
use crate::model::{Arm, CompletionRing, CqRequest, Doorbell, DriverData, Entry, syndrome};
use crate::transport::{Overrun, Status};
use crate::{Errno, Result};

const SHORT: usize = size_of::<Cqe>();
const LONG: usize = size_of::<Entry>();

/// Pins a ring. The adapter takes its offset in a page in units of 64 bytes.
pub(super) fn pin_ring(memory: &Memory, address: u64, length: usize) -> Result<Pinned> {
    const ALIGNMENT: u64 = 64;
    let ring = memory.pin(address, length)?;
    address
        .is_multiple_of(ALIGNMENT)
        .then_some(ring)
        .ok_or(Errno::INVAL)
}

/// The longest payload that a CQE of this size can hold.
pub(super) fn inline_capacity(entry_size: usize) -> u32 {
    entry_size as u32 / 2
}

/// The entry of a success. A `payload` takes the place of the fields that only datagrams need.
pub(super) fn success(mut cqe: Cqe, kind: Kind, solicited: bool, payload: Option<&[u8]>) -> Entry {
    let (scatter, offset) = match payload {
        None => (Scatter::None, 0),
        Some(bytes) if bytes.len() <= Scatter::Inline32.capacity() => (Scatter::Inline32, SHORT),
        Some(_) => (Scatter::Inline64, 0),
    };
    cqe.op_own = OpOwn::new(kind, scatter, solicited, false);
    let mut entry = Entry(transmute!([Cqe::default(), cqe]));
    let place = &mut entry.0[offset..][..scatter.capacity()];
    for (slot, byte) in place.iter_mut().zip(payload.unwrap_or_default()) {
        *slot = *byte;
    }
    entry
}

/// The entry of a failure, for the work that `cqe` names.
pub(super) fn failure(cqe: Cqe, kind: Kind, status: Status) -> Entry {
    let error = ErrorCqe {
        srqn: cqe.srqn_uidx,
        syndrome: syndrome(status) as u8,
        s_wqe_opcode_qpn: cqe.sop_drop_qpn,
        wqe_counter: cqe.wqe_counter,
        ..ErrorCqe::default()
    };
    success(transmute!(error), kind, false, None)
}

pub(super) struct Ring {
    slots: Pinned,
    /// A power of two.
    count: u32,
    entry_size: usize,
    produced: u32,
    record: Record<CqRecord>,
    uar: u32,
    ignore_overrun: bool,
    clock: Arc<Clock>,
}

fn slot_count(entries: u32) -> Result<u32> {
    let count = entries.saturating_add(1).checked_next_power_of_two();
    count
        .filter(|&count| count <= NUMBER_MASK)
        .ok_or(Errno::INVAL)
}

impl Ring {
    pub(super) fn new(
        context: &mut Context,
        memory: &Memory,
        request: &CqRequest,
        data: &mut DriverData,
    ) -> Result<Self> {
        let command: CreateCq = data.read_padded();
        let entry_size = command.cqe_size as usize;
        if data.input.len() < offset_of!(CreateCq, flags)
            || !CqFlags::all().contains(command.flags)
            || ![SHORT, LONG].contains(&entry_size)
            || (command.reserved0, command.reserved1) != (0, 0)
        {
            return Err(Errno::INVAL);
        }
        let count = slot_count(request.entries)?;
        let slots = pin_ring(memory, command.buf_addr, count as usize * entry_size)?;
        let record = context.records.pin(memory, command.db_addr)?;
        let uar = match command.flags.contains(CqFlags::UAR_PAGE_INDEX) {
            true => context.uars.named(command.uar_page_index.into())?,
            false => context.uars.first_static()?,
        };
        // The device offers no compression, padding or real-time stamps.
        if command.cqe_comp_en == 1 || !(command.flags - CqFlags::UAR_PAGE_INDEX).is_empty() {
            return Err(Errno::OPNOTSUPP);
        }
        data.reply(&request.number)?;
        Ok(Self {
            slots,
            count,
            entry_size,
            produced: 0,
            record,
            uar,
            ignore_overrun: request.ignore_overrun,
            clock: Arc::clone(&context.clock),
        })
    }

    fn beyond(&self, consumer_index: u32) -> u32 {
        self.produced.wrapping_sub(consumer_index) & NUMBER_MASK
    }

    fn pending(&self) -> u32 {
        self.beyond(self.record.read().consumer_index.get())
    }

    fn write(&mut self, entry: &Entry) {
        let [payload, mut cqe]: [Cqe; 2] = transmute!(entry.0);
        if !matches!(
            cqe.op_own.kind(),
            Some(Kind::RequesterError | Kind::ResponderError)
        ) {
            cqe.timestamp.set(self.clock.tick());
        }
        cqe.op_own = cqe.op_own.with_owner(self.produced & self.count != 0);
        let offset = (self.produced % self.count) as usize * self.entry_size;
        // The owner bit is in the last word, which is stored last.
        self.slots
            .write(offset, &[payload, cqe].as_bytes()[LONG - self.entry_size..]);
        self.produced = self.produced.wrapping_add(1);
    }
}

impl CompletionRing for Ring {
    fn capacity(&self) -> u32 {
        self.count - 1
    }

    fn entry_size(&self) -> usize {
        self.entry_size
    }

    fn push(&mut self, _: &mut Memory, entry: &Entry) -> Result<(), Overrun> {
        if !self.ignore_overrun && self.pending() >= self.count {
            return Err(Overrun);
        }
        self.write(entry);
        Ok(())
    }

    /// Ends the old ring with a marker, and goes on in the new one at the next index. The
    /// provider moves the entries that it hasn't polled.
    fn resize(&mut self, memory: &mut Memory, entries: u32, data: &mut DriverData) -> Result<()> {
        let count = slot_count(entries)?;
        if count == self.count {
            return Ok(());
        }
        let command: ResizeCq = data.read()?;
        if usize::from(command.cqe_size) != self.entry_size
            || (command.reserved0, command.reserved1) != (0, 0)
            || self.pending() >= count.min(self.count)
        {
            return Err(Errno::INVAL);
        }
        let slots = pin_ring(memory, command.buf_addr, count as usize * self.entry_size)?;
        self.write(&success(Cqe::default(), Kind::Resize, false, None));
        (self.slots, self.count) = (slots, count);
        Ok(())
    }

    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) -> Option<Arm> {
        let CqDoorbell { arm, .. } = transmute!(doorbell.value.to_be_bytes());
        (uar::id_at(doorbell.offset)? == self.uar).then(|| Arm {
            solicited_only: arm.solicited_only(),
            unseen: self.beyond(arm.consumer_index()),
            sequence: Some(arm.sequence() as u8),
        })
    }
}
