//! Completion queues: the ring, and the entries that go into it.
//!
//! An [`Entry`] is laid out as a 128-byte CQE. A ring of 64-byte ones takes its second half.

use std::mem::offset_of;
use std::sync::Arc;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::cqe::{Cqe, ErrorCqe, Kind, OpOwn, Scatter, Syndrome};
use uverbs_abi::mlx5::doorbell::{CqDoorbell, CqRecord};
use zerocopy::{IntoBytes, transmute};

use super::Clock;
use crate::hca::{Arm, CompletionRing, Doorbell, Entry, syndrome};
use crate::memory::{Memory, Pinned, Record};
use crate::transport::{Overrun, Status};

const SHORT: usize = size_of::<Cqe>();
const LONG: usize = size_of::<Entry>();

/// No request for an event has its reserved bits set. Zero would be one: a new queue's first.
const NO_REQUEST: [u8; 4] = [0xff; 4];

/// The longest payload that a CQE of this size can hold.
pub fn inline_capacity(entry_size: usize) -> u32 {
    entry_size as u32 / 2
}

/// The entry of a success. A `payload` takes the place of the fields that only datagrams need.
pub fn success(mut cqe: Cqe, kind: Kind, solicited: bool, payload: Option<&[u8]>) -> Entry {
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
pub fn failure(cqe: Cqe, kind: Kind, status: Status) -> Entry {
    error(cqe, kind, syndrome(status), 0)
}

/// The entry of a shared receive that a page fault aborted.
pub(super) fn aborted(cqe: Cqe) -> Entry {
    error(
        cqe,
        Kind::ResponderError,
        Syndrome::RemoteAborted,
        ErrorCqe::PAGE_FAULT,
    )
}

fn error(cqe: Cqe, kind: Kind, syndrome: Syndrome, vendor_err_synd: u8) -> Entry {
    let error = ErrorCqe {
        vendor_err_synd,
        srqn: cqe.srqn_uidx,
        syndrome: syndrome as u8,
        s_wqe_opcode_qpn: cqe.sop_drop_qpn,
        wqe_counter: cqe.wqe_counter,
        ..ErrorCqe::default()
    };
    success(transmute!(error), kind, false, None)
}

/// What a completion queue is made of.
#[derive(Debug)]
pub struct CqContext {
    /// The ring: a power of two of entries.
    pub slots: Pinned,
    /// 64 or 128.
    pub entry_size: usize,
    /// Its doorbell record.
    pub record: Record<CqRecord>,
    /// The UAR through which it is armed.
    pub uar: u32,
    /// Whether entries that software hasn't read are overwritten.
    pub ignore_overrun: bool,
    /// Stamps its entries.
    pub clock: Arc<Clock>,
}

/// The ring of a completion queue.
#[derive(Debug)]
pub struct CqRing {
    context: CqContext,
    count: u32,
    produced: u32,
}

impl CqRing {
    /// An empty ring.
    pub fn new(context: CqContext) -> Self {
        Self {
            count: (context.slots.size() / context.entry_size) as u32,
            context,
            produced: 0,
        }
    }

    /// Whether the entries that software hasn't read allow a resize to `count` slots.
    pub fn can_resize(&self, count: u32) -> bool {
        self.pending() < count.min(self.count)
    }

    /// Ends the old ring with a marker, and goes on in the new one at the next index. Software
    /// moves the entries that it hasn't polled.
    pub fn resize(&mut self, slots: Pinned) {
        self.write(&success(Cqe::default(), Kind::Resize, false, None));
        self.count = (slots.size() / self.context.entry_size) as u32;
        self.context.slots = slots;
    }

    /// Makes sure that the record shows a request for an event only once software writes one.
    pub fn clear_recorded_request(&self) {
        (self.context.record).write_field(offset_of!(CqRecord, arm), &NO_REQUEST);
    }

    /// The doorbell for the request in the record, on the queue `number`.
    pub fn recorded_request(&self, number: u32) -> Option<u64> {
        let (arm, cqn) = (self.context.record.read().arm, number.into());
        (arm.as_bytes() != NO_REQUEST)
            .then(|| u64::from_be_bytes(transmute!(CqDoorbell { arm, cqn })))
    }

    fn beyond(&self, consumer_index: u32) -> u32 {
        self.produced.wrapping_sub(consumer_index) & NUMBER_MASK
    }

    fn pending(&self) -> u32 {
        self.beyond(self.context.record.read().consumer_index.get())
    }

    fn write(&mut self, entry: &Entry) {
        let [payload, mut cqe]: [Cqe; 2] = transmute!(entry.0);
        if !matches!(
            cqe.op_own.kind(),
            Some(Kind::RequesterError | Kind::ResponderError)
        ) {
            cqe.timestamp.set(self.context.clock.tick());
        }
        cqe.op_own = cqe.op_own.with_owner(self.produced & self.count != 0);
        let offset = (self.produced % self.count) as usize * self.context.entry_size;
        // The owner bit is in the last word, which is stored last.
        self.context.slots.write(
            offset,
            &[payload, cqe].as_bytes()[LONG - self.context.entry_size..],
        );
        self.produced = self.produced.wrapping_add(1);
    }
}

impl CompletionRing for CqRing {
    fn capacity(&self) -> u32 {
        self.count - 1
    }

    fn entry_size(&self) -> usize {
        self.context.entry_size
    }

    fn unpolled(&self) -> u32 {
        self.pending()
    }

    fn push(&mut self, _: &mut Memory, entry: &Entry) -> Result<(), Overrun> {
        if !self.context.ignore_overrun && self.pending() >= self.count {
            return Err(Overrun);
        }
        self.write(entry);
        Ok(())
    }

    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) -> Option<Arm> {
        let CqDoorbell { arm, .. } = transmute!(doorbell.value.to_be_bytes());
        (doorbell.uar == self.context.uar).then(|| Arm {
            solicited_only: arm.solicited_only(),
            unseen: self.beyond(arm.consumer_index()),
            sequence: Some(arm.sequence() as u8),
        })
    }
}
