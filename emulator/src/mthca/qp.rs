//! A queue pair's rings: what its doorbells announce, and the CQEs of its requests.

use uverbs_abi::mthca::{
    ArbelSendDoorbell, Arrival, Cqe, ErrorCqe, Link, Opcode, QpGeometry, ReceiveDoorbell, Register,
    Source, TavorSendDoorbell,
};
use uverbs_abi::verbs::read_extensible;
use zerocopy::IntoBytes;

use super::chain::{Chain, broken};
use super::records::Counter;
use super::register;
use super::wqe::{Queue, Region, Sender};
use crate::hca::{Doorbell, Entry, WorkRings, syndrome};
use crate::memory::Memory;
use crate::transport::{
    Extra, Received, RecvCompletion, RecvWork, SendCompletion, SendWork, Status,
};

pub(crate) struct Qp {
    number: u32,
    sender: Sender,
    send: Chain,
    /// Only Tavor announces receives by doorbell.
    receive: Chain,
    has_srq: bool,
    arbel: Option<Counts>,
}

/// Arbel's records, and how far the adapter has followed them.
struct Counts {
    send: Counter,
    receive: Counter,
    sends_announced: u16,
    receives_taken: u16,
}

impl Qp {
    /// `records` are Arbel's, for the send and the receive queue.
    pub(crate) fn new(
        number: u32,
        sender: Sender,
        has_srq: bool,
        region: Region,
        geometry: QpGeometry,
        records: Option<(Counter, Counter)>,
    ) -> Self {
        let chain = |geometry| Chain::new(Queue { region, geometry });
        Self {
            number,
            sender,
            send: chain(geometry.send),
            receive: chain(geometry.receive),
            has_srq,
            arbel: records.map(|(send, receive)| Counts {
                send,
                receive,
                sends_announced: 0,
                receives_taken: 0,
            }),
        }
    }

    fn ring_send(&mut self, memory: &mut Memory, value: u64) {
        let Some(counts) = &mut self.arbel else {
            let first = TavorSendDoorbell::decode(value).first;
            return self.send.announce(memory, first, |_, link| {
                link.segments != 0 && !link.needs_doorbell
            });
        };
        let rung = ArbelSendDoorbell::decode(value);
        let count = u32::from(rung.count);
        let offset = self.send.queue.counted(counts.sends_announced);
        let mut first = Link {
            offset,
            ..rung.first
        };
        // The adapter may drop a doorbell and go by the record, so that must have come first.
        if rung.counter != counts.sends_announced
            || count == 0
            || counts.send.ahead_of(rung.counter) < count
        {
            first = broken(first);
        }
        counts.sends_announced = counts.sends_announced.wrapping_add(rung.count.into());
        self.send
            .announce(memory, first, |ordinal, _| ordinal < count);
    }

    fn ring_receive(&mut self, memory: &mut Memory, value: u64) {
        let ReceiveDoorbell {
            offset,
            segments,
            count,
            ..
        } = ReceiveDoorbell::decode(value);
        let first = Link {
            offset,
            opcode: Link::RECEIVE,
            segments,
            fence: false,
            needs_doorbell: true,
        };
        self.receive
            .announce(memory, first, |ordinal, _| ordinal < count);
    }

    fn failure(&self, wqe: u32, is_send: bool, status: Status, doorbells: u16) -> Cqe {
        let error = ErrorCqe::new(self.number, wqe, is_send, syndrome(status));
        ErrorCqe {
            doorbells: doorbells.into(),
            ..error
        }
        .into()
    }

    fn arrival(&self, wqe: u32, message: &Received<'_>) -> Cqe {
        let (arrival, immediate) = match message.extra {
            Extra::Immediate(value) if message.written => (Arrival::WriteWithImmediate, value),
            Extra::Immediate(value) => (Arrival::SendWithImmediate, value),
            Extra::None | Extra::Invalidate(_) => (Arrival::Send, 0),
        };
        let source = Source {
            qpn: message.source_qp,
            lid: message.source.lid,
            service_level: message.source.service_level,
            path_bits: 0,
            has_grh: message.source.route.is_some() && self.sender.is_datagram(),
        };
        Cqe {
            immediate: immediate.into(),
            length: message.length.into(),
            ..Cqe::received(self.number, wqe, arrival, source)
        }
    }
}

impl WorkRings for Qp {
    fn doorbell(&mut self, memory: &mut Memory, doorbell: Doorbell) {
        match register(doorbell) {
            Some(Register::Send) => self.ring_send(memory, doorbell.value),
            Some(Register::Receive) if !self.has_srq => self.ring_receive(memory, doorbell.value),
            _ => {}
        }
    }

    fn fetch_send(&mut self, memory: &mut Memory) -> Option<SendWork> {
        let link = self.send.fetch()?;
        Some(self.sender.fetch(memory, self.send.queue, link))
    }

    fn fetch_recv(&mut self, memory: &mut Memory) -> Option<RecvWork> {
        let queue = self.receive.queue;
        let Some(counts) = &mut self.arbel else {
            let link = self.receive.fetch()?;
            return Some(queue.receive(memory, link.offset, Some(link.segments)));
        };
        let taken = counts.receives_taken;
        if counts.receive.ahead_of(taken).min(queue.geometry.slots) == 0 {
            return None;
        }
        counts.receives_taken = taken.wrapping_add(1);
        Some(queue.receive(memory, queue.counted(taken), None))
    }

    fn complete_send(&mut self, _: &mut Memory, done: &SendCompletion<'_>) -> Option<Entry> {
        let link = self.send.retire()?;
        Some(entry(match done.result {
            Ok(_) if !done.work.signalled => return None,
            Ok(length) => Cqe::sent(
                self.number,
                link.offset,
                Opcode::from_raw(link.opcode)?,
                length,
            ),
            Err(status) => {
                let doorbells = if self.arbel.is_some() {
                    0
                } else {
                    self.send.abandon()
                };
                self.failure(link.offset, true, status, doorbells)
            }
        }))
    }

    fn complete_recv(&mut self, _: &mut Memory, done: &RecvCompletion<'_>) -> Option<Entry> {
        let is_chained = self.arbel.is_none() && !self.has_srq;
        if is_chained {
            self.receive.retire()?;
        }
        let wqe = done.ticket as u32;
        Some(entry(match &done.result {
            Ok(message) => self.arrival(wqe, message),
            Err(status) => {
                let doorbells = if is_chained {
                    self.receive.abandon()
                } else {
                    0
                };
                self.failure(wqe, false, *status, doorbells)
            }
        }))
    }

    fn reset(&mut self, _: &mut Memory) {
        self.send.clear();
        self.receive.clear();
        if let Some(counts) = &mut self.arbel {
            (counts.sends_announced, counts.receives_taken) = (0, 0);
        }
    }
}

fn entry(cqe: Cqe) -> Entry {
    Entry(read_extensible(cqe.as_bytes()))
}
