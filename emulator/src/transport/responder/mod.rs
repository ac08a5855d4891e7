//! The responder: puts a peer's packets in order, and executes each request once.

mod inbound;
mod replies;

use std::cmp::Ordering;

use uverbs_abi::roce::{Atomic, Body, Nak, Packet, Remote, Service, Span, Syndrome};

use super::adapter::Access;
use super::attributes::State;
use super::context::{Context, Dropped, MAX_MESSAGE};
use super::sequence;
use super::work::{Event, Status};
use crate::link::Frame;
use inbound::Inbound;
use replies::Replies;

/// Why a request was not executed.
#[derive(Clone, Copy, Debug)]
enum Refusal {
    /// No receive request is posted.
    NotReady,
    /// The request breaks the protocol, or isn't enabled on this queue pair.
    Invalid,
    /// Its rkey doesn't allow it.
    Access,
    /// The receive request in use fails with this status.
    Receive(Status),
}

#[derive(Debug)]
pub(super) struct Responder {
    expected: u64,
    /// The requester has been told to go back to `expected`, which is said only once.
    awaiting_retry: bool,
    inbound: Inbound,
    replies: Replies,
}

impl Responder {
    pub(super) fn new(psn: u32) -> Self {
        Self {
            expected: sequence::start(psn),
            awaiting_retry: false,
            inbound: Inbound::default(),
            replies: Replies::default(),
        }
    }

    /// The next PSN expected.
    pub(super) fn psn(&self) -> u32 {
        sequence::psn(self.expected)
    }

    /// Abandons the replies that have not left yet.
    pub(super) fn fall_silent(&mut self) {
        self.replies = Replies::default();
    }

    /// Sends replies, and says whether more are waiting.
    pub(super) fn run(&mut self, context: &mut Context<'_>) -> bool {
        self.replies.send(context)
    }

    /// Completes the receive request in use as flushed, and all others unless they are `shared`.
    pub(super) fn flush(&mut self, context: &mut Context<'_>, shared: bool) {
        self.inbound.fail(context, Status::Flushed);
        while !shared && self.inbound.claim(context).is_ok() {
            self.inbound.fail(context, Status::Flushed);
        }
    }

    /// Whether an unreliable packet would be lost now, and is likely to find a receive later.
    pub(super) fn awaits_receive(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
    ) -> bool {
        let needs_receive = match packet.header.body {
            Body::Datagram { qkey, .. } => qkey == context.attributes.qkey,
            Body::Write { immediate, .. } => immediate.is_some(),
            _ => true,
        };
        needs_receive && self.inbound.awaits_receive(context)
    }

    /// Acts on a request packet, or on a train that begins with the packet that is due.
    pub(super) fn receive(
        &mut self,
        context: &mut Context<'_>,
        frame: &Frame,
        packet: &Packet<'_>,
    ) -> Result<(), Dropped> {
        let sequence = sequence::widen(packet.header.psn, self.expected);
        let packets = frame.packets(packet);
        let result = match (context.service, sequence.cmp(&self.expected)) {
            (Service::Ud, _) => self.inbound.datagram(context, frame, packet),
            (Service::Uc, _) => self.unreliable(context, packet, sequence, packets),
            (_, Ordering::Less) => return self.duplicate(context, packet, sequence),
            (_, Ordering::Equal) => self.reliable(context, packet, packets),
            (_, Ordering::Greater) => {
                if !self.awaiting_retry {
                    self.ask_again(Syndrome::Nak(Nak::Sequence));
                }
                return Err(Dropped);
            }
        };
        result.or_else(|refusal| self.refuse(context, refusal))
    }

    /// UC: a gap loses the message that it is in, and any first packet starts afresh.
    fn unreliable(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        sequence: u64,
        packets: u32,
    ) -> Result<(), Refusal> {
        let (Body::Send(position, _) | Body::Write { position, .. }) = packet.header.body else {
            return Err(Refusal::Invalid);
        };
        if position.is_first() || sequence != self.expected {
            self.inbound.abandon();
        }
        self.expected = sequence::start(packet.header.psn) + u64::from(packets);
        if let Some(message) = self.inbound.segment(context, packet, packets)? {
            self.inbound.complete(context, Ok(message));
        }
        Ok(())
    }

    /// RC: executes the packet that was expected.
    ///
    /// The answer leaves before the program hears of the message, since it may then exit at once.
    fn reliable(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        packets: u32,
    ) -> Result<(), Refusal> {
        self.inbound.select_srq(context, packet.header.srq)?;
        let mut message = None;
        let packets = match packet.header.body {
            Body::Read(source) => {
                self.admit_fetch(context, context.attributes.remote_read)?;
                self.read(context, source, packet.header.srq)?
            }
            Body::Atomic(remote, atomic) => {
                self.admit_fetch(context, context.attributes.remote_atomic)?;
                self.atomic(context, remote, atomic)?
            }
            _ => {
                message = self.inbound.segment(context, packet, packets)?;
                if self.inbound.is_between_messages() {
                    self.replies.count_message();
                }
                if packet.header.ack_request {
                    let last = self.expected + u64::from(packets) - 1;
                    self.replies.acknowledge(last, Syndrome::Ack);
                }
                packets
            }
        };
        self.expected += u64::from(packets);
        self.awaiting_retry = false;
        if !matches!(packet.header.body, Body::Read(_)) {
            self.replies.send(context);
        }
        if let Some(message) = message {
            self.inbound.complete(context, Ok(message));
        }
        Ok(())
    }

    fn admit_fetch(&self, context: &Context<'_>, enabled: bool) -> Result<(), Refusal> {
        let admitted = enabled
            && context.attributes.max_dest_rd_atomic > 0
            && self.inbound.is_between_messages()
            && self.replies.has_room();
        admitted.then_some(()).ok_or(Refusal::Invalid)
    }

    fn read(&mut self, context: &mut Context<'_>, source: Span, srq: u32) -> Result<u32, Refusal> {
        if source.length > MAX_MESSAGE {
            return Err(Refusal::Invalid);
        }
        context
            .check(Access::RemoteRead, &[source])
            .map_err(|_| Refusal::Access)?;
        let packets = sequence::packets(source.length, context.mtu());
        self.replies
            .answer_read(self.expected, packets, source, srq);
        Ok(packets)
    }

    fn atomic(
        &mut self,
        context: &mut Context<'_>,
        remote: Remote,
        atomic: Atomic,
    ) -> Result<u32, Refusal> {
        let word = Span {
            key: remote.rkey,
            address: remote.address,
            length: size_of::<u64>() as u32,
        };
        if !word.address.is_multiple_of(word.length.into()) {
            return Err(Refusal::Invalid);
        }
        let original = context
            .adapter
            .atomic(context.qp, word, atomic)
            .map_err(|_| Refusal::Access)?;
        self.replies.answer_atomic(self.expected, original);
        Ok(1)
    }

    /// RC: answers a packet again without executing it again. Only reads are repeated.
    fn duplicate(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        sequence: u64,
    ) -> Result<(), Dropped> {
        match packet.header.body {
            Body::Read(source) => self.replies.repeat_read(context, sequence, source),
            Body::Atomic(..) => self.replies.repeat_atomic(sequence),
            _ => {
                self.replies.acknowledge(self.expected - 1, Syndrome::Ack);
                Ok(())
            }
        }
    }

    fn ask_again(&mut self, syndrome: Syndrome) {
        self.awaiting_retry = true;
        self.replies.acknowledge(self.expected, syndrome);
    }

    /// RC tells the requester, and stops unless it can be tried again. UC and UD just lose the
    /// message, unless the fault is the receive request's.
    fn refuse(&mut self, context: &mut Context<'_>, refusal: Refusal) -> Result<(), Dropped> {
        let reliable = context.service.is_reliable();
        let refusal = match context.adapter.awaits_pages(context.qp, None) {
            true => Refusal::NotReady,
            false => refusal,
        };
        let nak = match refusal {
            Refusal::NotReady if reliable => {
                self.ask_again(Syndrome::NotReady(context.attributes.min_rnr_timer));
                return Ok(());
            }
            Refusal::Invalid if reliable => Nak::InvalidRequest,
            Refusal::Access if reliable => Nak::RemoteAccess,
            Refusal::Receive(Status::LocalLength) => Nak::InvalidRequest,
            Refusal::Receive(Status::LocalAccess) => Nak::RemoteAccess,
            Refusal::Receive(_) => Nak::RemoteOperation,
            Refusal::NotReady | Refusal::Invalid | Refusal::Access => {
                self.inbound.abandon();
                return Err(Dropped);
            }
        };
        if reliable {
            self.replies.acknowledge(self.expected, Syndrome::Nak(nak));
            self.replies.send(context);
        }
        match refusal {
            Refusal::Receive(status) => self.inbound.fail(context, status),
            Refusal::Access => context.adapter.report(context.qp, Event::AccessViolation),
            _ => context.adapter.report(context.qp, Event::InvalidRequest),
        }
        context.attributes.state = State::Error;
        Err(Dropped)
    }
}
