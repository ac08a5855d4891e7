//! Puts packets on the link.

use super::packet::{Header, Kind, Outcome, Packet};
use crate::link::{Frame, Link, Path};
use crate::transport::context::{Context, Port, gather};
use crate::transport::schedule::Flow;
use crate::transport::{Access, Data, Denied};

/// Sends a packet whose payload of `length` bytes `fill` writes, unless that fails.
fn send(
    port: &mut Port,
    link: &mut dyn Link,
    path: Path,
    header: &Header,
    length: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<(), Denied>,
) -> Result<(), Denied> {
    let mut bytes = header.encode(length).to_vec();
    bytes.resize(Header::packet_size(length), 0);
    fill(&mut bytes[Header::SIZE..][..length])?;
    if !port.is_down {
        port.counters.sent += 1;
        link.send(Frame::of_bytes(port.address, path, bytes));
    }
    Ok(())
}

/// Sends a packet whose payload is `length` bytes of `data`, from `offset` on.
pub(super) fn send_data(
    cx: &mut Context<'_>,
    path: Path,
    header: &Header,
    (access, data): (Access, &Data),
    offset: u32,
    length: u32,
) -> Result<(), Denied> {
    let (adapter, qp) = (&mut *cx.adapter, cx.qp);
    let read = |span, to: &mut [u8]| adapter.read(qp, access, span, to);
    let fill = |payload: &mut [u8]| gather(data.parts(), offset, payload, read);
    send(cx.port, cx.link, path, header, length as usize, fill)
}

/// Answers a packet, without data.
pub(super) fn answer(
    port: &mut Port,
    link: &mut dyn Link,
    frame: &Frame,
    packet: &Packet<'_>,
    outcome: Outcome,
) {
    let header = packet.header.answer(outcome);
    // With nothing to gather, nothing can be denied.
    let _ = send(port, link, frame.return_path(), &header, 0, |_| Ok(()));
}

/// Tells the sender of a request that no queue pair here takes it.
pub(in crate::transport) fn refuse(
    port: &mut Port,
    link: &mut dyn Link,
    frame: &Frame,
    packet: &Packet<'_>,
) {
    if !matches!(packet.header.kind, Kind::Datagram | Kind::Answer(_)) {
        answer(port, link, frame, packet, Outcome::NoSuchQueuePair);
    }
}

/// Whether the link takes a request for `path` now. If not, the queue pair gets a turn when it does.
pub(super) fn has_room(cx: &mut Context<'_>, path: Path, reliable: bool) -> bool {
    let to = path.destination(cx.port.address);
    let lane = cx.link.lane(to);
    cx.admit_flow(Flow { to, reliable }, lane)
}
