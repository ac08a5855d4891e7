//! Incoming sends and writes: from their packets to memory and to receive completions.

use std::time::{Duration, Instant};

use uverbs_abi::roce::network::GRH_SIZE;
use uverbs_abi::roce::{Body, Extra, Packet, Position, Span};

use super::Refusal;
use crate::link::Frame;
use crate::transport::adapter::{Access, Denied};
use crate::transport::context::{Context, MAX_MESSAGE, capacity};
use crate::transport::work::{Received, RecvCompletion, RecvWork, Status};

/// How long an unreliable message waits for a program that is behind with its completions.
const PATIENCE: Duration = Duration::from_millis(250);

/// A message of which some packets have arrived.
#[derive(Clone, Copy, Debug)]
struct Partial {
    /// Where a write goes. A send has no target.
    target: Option<Span>,
    offset: u32,
}

#[derive(Debug, Default)]
pub(super) struct Inbound {
    partial: Option<Partial>,
    /// The receive request in use. When UC loses a message, it serves the next.
    receive: Option<RecvWork>,
    /// XRC: the shared receive queue of the last request.
    srq: u32,
    /// Since when messages have found no receive request.
    starved_since: Option<Instant>,
}

impl Inbound {
    pub(super) fn is_between_messages(&self) -> bool {
        self.partial.is_none()
    }

    /// Gives up the message under way.
    pub(super) fn abandon(&mut self) {
        self.partial = None;
    }

    /// XRC: turns to the queue that a request names, which can't change within a message.
    pub(super) fn select_srq(
        &mut self,
        context: &mut Context<'_>,
        srq: u32,
    ) -> Result<(), Refusal> {
        if self.partial.is_some() && srq != self.srq {
            return Err(Refusal::Invalid);
        }
        self.srq = srq;
        context.select_srq(srq).map_err(|Denied| Refusal::Invalid)
    }

    /// The receive request in use, fetched if there is none.
    pub(super) fn claim(&mut self, context: &mut Context<'_>) -> Result<&RecvWork, Refusal> {
        if self.receive.is_none() {
            self.receive = context.adapter.fetch_recv(context.qp);
        }
        self.receive.as_ref().ok_or(Refusal::NotReady)
    }

    /// Whether there is no receive request, but the program is likely to post one soon: it has
    /// yet to see the completions of the last ones.
    pub(super) fn awaits_receive(&mut self, context: &mut Context<'_>) -> bool {
        if self.claim(context).is_ok() {
            self.starved_since = None;
            return false;
        }
        context.adapter.has_unpolled(context.qp)
            && context.now < *self.starved_since.get_or_insert(context.now) + PATIENCE
    }

    /// Fails the receive request in use, if there is one.
    pub(super) fn fail(&mut self, context: &mut Context<'_>, status: Status) {
        self.complete(context, Err(status));
    }

    /// Takes a UD packet.
    pub(super) fn datagram(
        &mut self,
        context: &mut Context<'_>,
        frame: &Frame,
        packet: &Packet<'_>,
    ) -> Result<(), Refusal> {
        let Body::Datagram {
            qkey,
            source_qp,
            immediate,
        } = packet.header.body
        else {
            return Err(Refusal::Invalid);
        };
        if qkey != context.attributes.qkey || packet.payload.len() > context.mtu() as usize {
            return Err(Refusal::Invalid);
        }
        let spans = &self.claim(context)?.spans;
        let length = store(context, spans, GRH_SIZE as u32, packet.payload)?;
        if let Some(grh) = frame.grh() {
            store(context, spans, 0, &grh)?;
        }
        let message = Received {
            extra: immediate.map_or(Extra::None, Extra::Immediate),
            source_qp,
            source: frame.return_path(),
            ..received(context, packet, length)
        };
        self.complete(context, Ok(message));
        Ok(())
    }

    /// Takes the next `packets` of a send or a write on a connection. If they end a message that
    /// consumes a receive request, returns what to [`complete`](Self::complete) that with.
    pub(super) fn segment<'a>(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'a>,
        packets: u32,
    ) -> Result<Option<Received<'a>>, Refusal> {
        let (position, target) = match packet.header.body {
            Body::Send(position, _) => (position, None),
            Body::Write {
                position, target, ..
            } => (position, target),
            _ => return Err(Refusal::Invalid),
        };
        let partial = match (self.partial, position.is_first()) {
            (None, true) => Partial { target, offset: 0 },
            (Some(partial), false) => partial,
            _ => return Err(Refusal::Invalid),
        };
        let (size, full) = (packet.payload.len(), (packets * context.mtu()) as usize);
        let allowed = match position {
            Position::First | Position::Middle => full..=full,
            Position::Last => 1..=full,
            Position::Only => 0..=full,
        };
        if !allowed.contains(&size) || partial.offset + size as u32 > MAX_MESSAGE {
            return Err(Refusal::Invalid);
        }
        let message = match (packet.header.body, partial.target) {
            (Body::Send(_, extra), None) => {
                self.send(context, packet, position, partial.offset, extra)?
            }
            (Body::Write { immediate, .. }, Some(target)) => {
                check_write(context, position, target, partial.offset + size as u32)?;
                self.write(context, packet, target, partial.offset, immediate)?
            }
            _ => return Err(Refusal::Invalid),
        };
        let offset = partial.offset + size as u32;
        self.partial = (!position.is_last()).then_some(Partial { offset, ..partial });
        Ok(message)
    }

    fn send<'a>(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'a>,
        position: Position,
        offset: u32,
        extra: Extra,
    ) -> Result<Option<Received<'a>>, Refusal> {
        let receive = self.claim(context)?;
        let size = packet.payload.len() as u32;
        let inline = position == Position::Only
            && (1..=receive.inline_response).contains(&size)
            && u64::from(size) <= capacity(&receive.spans)
            && context.check(Access::LocalWrite, &receive.spans).is_ok();
        if !inline {
            store(context, &receive.spans, offset, packet.payload)?;
        }
        if let Extra::Invalidate(rkey) = extra {
            context
                .adapter
                .invalidate(context.qp, rkey)
                .map_err(|Denied| Refusal::Access)?;
        }
        Ok(position.is_last().then(|| Received {
            extra,
            inline: inline.then_some(packet.payload),
            ..received(context, packet, offset + size)
        }))
    }

    fn write(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        target: Span,
        offset: u32,
        immediate: Option<u32>,
    ) -> Result<Option<Received<'static>>, Refusal> {
        let mut denial = Refusal::Access;
        if immediate.is_some() {
            self.claim(context)?;
            if context.service.is_reliable() {
                denial = Refusal::Receive(Status::LocalAccess);
            }
        }
        // A write that would end out of bounds must not begin.
        if offset == 0 {
            context
                .check(Access::RemoteWrite, &[target])
                .map_err(|Denied| denial)?;
        }
        context
            .scatter(Access::RemoteWrite, &[target], offset, packet.payload)
            .map_err(|Denied| denial)?;
        Ok(immediate.map(|value| Received {
            written: true,
            extra: Extra::Immediate(value),
            ..received(context, packet, target.length)
        }))
    }

    pub(super) fn complete(
        &mut self,
        context: &mut Context<'_>,
        result: Result<Received<'_>, Status>,
    ) {
        // A reply may have selected another queue. One that is gone took the receive with it.
        if let Some(RecvWork { ticket, .. }) = self.receive.take()
            && context.select_srq(self.srq).is_ok()
        {
            context.complete_recv(RecvCompletion { ticket, result });
        }
    }
}

/// Checks that writes are enabled, and that a packet ending at `end` agrees with the length that
/// the write announced.
fn check_write(
    context: &Context<'_>,
    position: Position,
    target: Span,
    end: u32,
) -> Result<(), Refusal> {
    let agrees = if position.is_last() {
        end == target.length
    } else {
        end < target.length
    };
    (agrees && context.attributes.remote_write)
        .then_some(())
        .ok_or(Refusal::Invalid)
}

/// Writes `bytes` into a receive request's buffer at `offset`, and returns where they end.
fn store(
    context: &mut Context<'_>,
    spans: &[Span],
    offset: u32,
    bytes: &[u8],
) -> Result<u32, Refusal> {
    let end = offset + bytes.len() as u32;
    if u64::from(end) > capacity(spans) {
        return Err(Refusal::Receive(Status::LocalLength));
    }
    context
        .scatter(Access::LocalWrite, spans, offset, bytes)
        .map_err(|Denied| Refusal::Receive(Status::LocalProtection))?;
    Ok(end)
}

/// A plain send from the connection's peer.
fn received(context: &Context<'_>, last: &Packet<'_>, length: u32) -> Received<'static> {
    Received {
        length,
        written: false,
        extra: Extra::None,
        solicited: last.header.solicited,
        source_qp: context.attributes.dest_qp,
        source: context.attributes.path,
        inline: None,
    }
}
