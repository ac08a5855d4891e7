//! Incoming sends and writes: from their packets to memory and to receive completions.

use uverbs_abi::roce::network::GRH_SIZE;
use uverbs_abi::roce::{Body, Extra, Packet, Position, Service, Span};

use super::Refusal;
use crate::link::Frame;
use crate::transport::adapter::{Access, Denied};
use crate::transport::context::{Context, MAX_MESSAGE, capacity};
use crate::transport::work::{Received, RecvCompletion, RecvWork, Status};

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
}

impl Inbound {
    pub(super) fn is_between_messages(&self) -> bool {
        self.partial.is_none()
    }

    /// Gives up the message under way.
    pub(super) fn abandon(&mut self) {
        self.partial = None;
    }

    /// The receive request in use, fetched if there is none.
    pub(super) fn claim(&mut self, context: &mut Context<'_>) -> Result<&RecvWork, Refusal> {
        if self.receive.is_none() {
            self.receive = context.adapter.fetch_recv(context.qp);
        }
        self.receive.as_ref().ok_or(Refusal::NotReady)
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

    /// Takes the next packet of a send or a write on a connection.
    pub(super) fn segment(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
    ) -> Result<Position, Refusal> {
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
        let (size, mtu) = (packet.payload.len(), context.mtu() as usize);
        let allowed = match position {
            Position::First | Position::Middle => mtu..=mtu,
            Position::Last => 1..=mtu,
            Position::Only => 0..=mtu,
        };
        if !allowed.contains(&size) || partial.offset + size as u32 > MAX_MESSAGE {
            return Err(Refusal::Invalid);
        }
        match (packet.header.body, partial.target) {
            (Body::Send(_, extra), None) => {
                self.send(context, packet, position, partial.offset, extra)?
            }
            (Body::Write { immediate, .. }, Some(target)) => {
                check_write(context, position, target, partial.offset + size as u32)?;
                self.write(context, packet, target, partial.offset, immediate)?;
            }
            _ => return Err(Refusal::Invalid),
        }
        let offset = partial.offset + size as u32;
        self.partial = (!position.is_last()).then_some(Partial { offset, ..partial });
        Ok(position)
    }

    fn send(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        position: Position,
        offset: u32,
        extra: Extra,
    ) -> Result<(), Refusal> {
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
        if position.is_last() {
            let inline = inline.then_some(packet.payload);
            let message = Received {
                extra,
                inline,
                ..received(context, packet, offset + size)
            };
            self.complete(context, Ok(message));
        }
        Ok(())
    }

    fn write(
        &mut self,
        context: &mut Context<'_>,
        packet: &Packet<'_>,
        target: Span,
        offset: u32,
        immediate: Option<u32>,
    ) -> Result<(), Refusal> {
        let mut denial = Refusal::Access;
        if immediate.is_some() {
            self.claim(context)?;
            if context.service == Service::Rc {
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
        if let Some(value) = immediate {
            let extra = Extra::Immediate(value);
            let message = Received {
                written: true,
                extra,
                ..received(context, packet, target.length)
            };
            self.complete(context, Ok(message));
        }
        Ok(())
    }

    fn complete(&mut self, context: &mut Context<'_>, result: Result<Received<'_>, Status>) {
        if let Some(RecvWork { ticket, .. }) = self.receive.take() {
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
