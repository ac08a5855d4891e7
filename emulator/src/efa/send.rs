//! A send ring, which lies in the adapter's own memory, and the WQEs in it.

use std::collections::VecDeque;

use uverbs_abi::efa::io::{self, Buffer, INLINE_SIZE, LKEY_MASK, SEND_SGES, TxMeta, WQE_SIZE};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::MAX_BATCH;
use crate::memory::Pinned;
use crate::transport::{Data, Extra, Operation, Remote, Span, Status};

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Wqe {
    pub(super) meta: TxMeta,
    buffers: [Buffer; SEND_SGES],
}

impl Wqe {
    pub(super) fn operation(&self) -> Option<io::Operation> {
        io::Operation::from_raw(self.meta.ctrl1 & TxMeta::OPERATION)
    }

    fn is_well_formed(&self) -> bool {
        const FLAGS: u8 = TxMeta::OPERATION | TxMeta::HAS_IMMEDIATE | TxMeta::INLINE;
        let meta = &self.meta;
        meta.ctrl1 & !FLAGS == TxMeta::META
            && meta.ctrl2 & !TxMeta::PHASE == TxMeta::WHOLE_AND_SIGNALED
            && (meta.reserved, meta.reserved2) == Default::default()
    }

    /// What it asks for, unless the adapter doesn't take it.
    fn decode(&self) -> Option<(Operation, Data)> {
        let meta = &self.meta;
        let operation = self.operation().filter(|_| self.is_well_formed())?;
        let immediate = (meta.ctrl1 & TxMeta::HAS_IMMEDIATE != 0).then_some(meta.immediate_data);
        let (length, is_inline) = (usize::from(meta.length), meta.ctrl1 & TxMeta::INLINE != 0);
        if operation == io::Operation::Send {
            let data = match is_inline {
                true => Data::Inline(self.buffers.as_bytes()[..INLINE_SIZE].get(..length)?.into()),
                false => Data::Spans(spans(self.buffers.get(..length)?)?),
            };
            let extra = immediate.map_or(Extra::None, Extra::Immediate);
            return Some((Operation::Send(extra), data));
        }

        let (peer, local) = self.buffers.split_first()?;
        let local = spans(local.get(..length).filter(|_| !is_inline)?)?;
        let remote = Remote {
            rkey: peer.key,
            address: peer.address.into(),
        };
        let operation = match (operation, immediate) {
            _ if peer.length != local.first().map_or(0, |span| span.length) => return None,
            (io::Operation::Read, Some(_)) => return None,
            (io::Operation::Read, None) => Operation::Read(remote),
            _ => Operation::Write(remote, immediate),
        };
        Some((operation, Data::Spans(local)))
    }
}

fn spans(buffers: &[Buffer]) -> Option<Vec<Span>> {
    let span = |buffer: &Buffer| {
        (buffer.key & !LKEY_MASK == 0).then(|| Span {
            key: buffer.key,
            address: buffer.address.into(),
            length: buffer.length,
        })
    };
    buffers.iter().map(span).collect()
}

#[derive(Debug)]
pub(super) struct SendRing {
    slots: Pinned,
    count: u16,
    announced: u16,
    /// The phase of the next WQE. A reset leaves it open, since libefa keeps its own.
    phase: Option<bool>,
    /// The WQEs that were announced, each with whether it came by the rules.
    waiting: VecDeque<(Wqe, bool)>,
}

impl SendRing {
    pub(super) fn new(slots: Pinned) -> Self {
        Self {
            count: (slots.size() / WQE_SIZE) as u16,
            slots,
            announced: 0,
            phase: Some(false),
            waiting: VecDeque::new(),
        }
    }

    pub(super) fn doorbell(&mut self, produced: u16) {
        let batch = produced.wrapping_sub(self.announced);
        if usize::from(batch) + self.waiting.len() > self.count.into() {
            return;
        }
        let is_short_enough = batch <= MAX_BATCH && batch < self.count;
        while self.announced != produced {
            let slot = self.announced % self.count;
            let wqe: Wqe = self.slots.read(usize::from(slot) * WQE_SIZE);
            let phase = wqe.meta.ctrl2 & TxMeta::PHASE != 0;
            let expected = self.phase.unwrap_or(phase);
            self.waiting
                .push_back((wqe, is_short_enough && phase == expected));
            self.phase = Some(expected ^ (slot + 1 == self.count));
            self.announced = self.announced.wrapping_add(1);
        }
    }

    pub(super) fn fetch(&mut self) -> Option<(Wqe, Operation, Data)> {
        let (wqe, is_orderly) = self.waiting.pop_front()?;
        let (operation, data) = wqe.decode().filter(|_| is_orderly).unwrap_or((
            Operation::Invalid(Status::LocalQpOperation),
            Data::Spans(Vec::new()),
        ));
        Some((wqe, operation, data))
    }

    pub(super) fn reset(&mut self) {
        (self.announced, self.phase) = (0, None);
        self.waiting.clear();
    }
}
