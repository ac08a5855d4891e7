//! Serves the peers of a queue pair: each packet is carried out as it comes, and answered.

use std::collections::BTreeMap;

use uverbs_abi::roce::network::GRH_SIZE;

use super::history::{History, Recall};
use super::packet::{Kind, Outcome, Packet};
use super::requester::Peer;
use super::wire;
use crate::link::Frame;
use crate::transport::context::{Context, Dropped, capacity};
use crate::transport::{Access, Data, Extra, Received, RecvCompletion, Span, Status};

#[derive(Debug, Default)]
pub(super) struct Responder {
    histories: BTreeMap<Peer, History>,
}

impl Responder {
    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        frame: &Frame,
        packet: &Packet<'_>,
    ) -> Result<(), Dropped> {
        let header = &packet.header;
        let outcome = match header.kind {
            Kind::Datagram => deliver(cx, frame, packet),
            Kind::Send | Kind::Write => {
                let peer = (frame.source.gid, header.source_qp);
                let history = self.histories.entry(peer).or_default();
                let outcome = match history.recall(header.sequence) {
                    Recall::Stale => return Err(Dropped),
                    Recall::Repeated(outcome) => Err(outcome),
                    Recall::New if header.kind == Kind::Send => deliver(cx, frame, packet),
                    Recall::New => write(cx, frame, packet),
                };
                let answer = outcome.err().unwrap_or(Outcome::Done);
                history.note(header.sequence, answer);
                wire::answer(cx.port, cx.link, frame, packet, answer);
                outcome
            }
            // It changes nothing, so it can be carried out any number of times.
            Kind::Read => read(cx, frame, packet)
                .inspect_err(|&outcome| wire::answer(cx.port, cx.link, frame, packet, outcome)),
            Kind::Answer(_) => return Err(Dropped),
        };
        outcome.map_err(|_| Dropped)
    }
}

/// The memory that a read or a write names, if the sender may use it.
fn target(
    cx: &mut Context<'_>,
    frame: &Frame,
    packet: &Packet<'_>,
    access: Access,
    length: u32,
) -> Result<Span, Outcome> {
    if !cx.adapter.has_address_of(cx.qp, frame.source.gid) {
        return Err(Outcome::UnknownPeer);
    }
    let span = Span {
        key: packet.header.remote.rkey,
        address: packet.header.remote.address,
        length,
    };
    cx.check(access, &[span]).map_err(|_| Outcome::Denied)?;
    Ok(span)
}

fn read(cx: &mut Context<'_>, frame: &Frame, packet: &Packet<'_>) -> Result<(), Outcome> {
    let span = target(cx, frame, packet, Access::RemoteRead, packet.header.length)?;
    let header = packet.header.answer(Outcome::Done);
    let data = (Access::RemoteRead, &Data::Spans(vec![span]));
    wire::send_data(cx, frame.return_path(), &header, data, 0, span.length)
        .map_err(|_| Outcome::Denied)
}

fn write(cx: &mut Context<'_>, frame: &Frame, packet: &Packet<'_>) -> Result<(), Outcome> {
    let length = packet.payload.len() as u32;
    let span = target(cx, frame, packet, Access::RemoteWrite, length)?;
    let receive = match packet.header.immediate {
        Some(_) => Some(cx.adapter.fetch_recv(cx.qp).ok_or(Outcome::NotReady)?),
        None => None,
    };
    let written = cx.scatter(Access::RemoteWrite, &[span], 0, packet.payload);
    if let Some(receive) = receive {
        let length = written.map(|()| packet.header.length);
        let length = length.map_err(|_| Status::LocalAccess);
        complete(cx, frame, packet, receive.ticket, length);
    }
    written.map_err(|_| Outcome::Denied)
}

/// Puts a message into the oldest receive. UD leaves room for a route header, and writes none.
fn deliver(cx: &mut Context<'_>, frame: &Frame, packet: &Packet<'_>) -> Result<(), Outcome> {
    let receive = cx.adapter.fetch_recv(cx.qp).ok_or(Outcome::NotReady)?;
    let offset = match packet.header.kind {
        Kind::Datagram => GRH_SIZE as u32,
        _ => 0,
    };
    let length = offset + packet.payload.len() as u32;
    let result = match u64::from(length) <= capacity(&receive.spans) {
        true => (cx.scatter(Access::LocalWrite, &receive.spans, offset, packet.payload))
            .map_err(|_| (Status::LocalProtection, Outcome::BadReceive)),
        false => Err((Status::LocalLength, Outcome::TooLong)),
    };
    let length = result.map(|()| length).map_err(|(status, _)| status);
    complete(cx, frame, packet, receive.ticket, length);
    result.map_err(|(_, outcome)| outcome)
}

fn complete(
    cx: &mut Context<'_>,
    frame: &Frame,
    packet: &Packet<'_>,
    ticket: u64,
    length: Result<u32, Status>,
) {
    let header = &packet.header;
    let result = length.map(|length| Received {
        length,
        written: header.kind == Kind::Write,
        extra: header.immediate.map_or(Extra::None, Extra::Immediate),
        solicited: false,
        source_qp: header.source_qp,
        source: frame.return_path(),
        inline: None,
    });
    cx.complete_recv(RecvCompletion { ticket, result });
}
