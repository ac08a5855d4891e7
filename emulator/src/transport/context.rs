//! What a requester or responder works with during a turn: its port, its adapter and the time.

use std::ops::Range;
use std::time::Instant;

use uverbs_abi::roce::{Body, Header, Service, Span};

use super::adapter::{Access, Adapter, Denied};
use super::attributes::{Attributes, State};
use super::schedule::{Flow, Schedule, Standing, Turn};
use super::sequence;
use super::window::Windows;
use super::work::{Data, RecvCompletion, SendCompletion};
use crate::link::{Counters, Destination, Frame, Lane, Link, MAX_TRAIN, Path, PortAddress};

/// The largest message.
pub(super) const MAX_MESSAGE: u32 = 1 << 31;

/// The smallest path MTU.
const MIN_MTU: u32 = 256;

/// The packet had no business here, and was ignored or refused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dropped;

/// What is left of a requester's or a responder's turn.
#[derive(Debug)]
pub(super) struct Quota {
    frames: u32,
    bytes: u32,
}

impl Quota {
    pub(super) const TURN: Self = Self {
        frames: 32,
        bytes: 2 * MAX_TRAIN,
    };

    /// Accounts for a frame with so many bytes of payload.
    pub(super) fn spend(&mut self, bytes: usize) {
        self.frames -= 1;
        self.bytes = self.bytes.saturating_sub(bytes as u32);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.frames == 0 || self.bytes == 0
    }
}

/// What the transport works with, and doesn't own.
#[expect(missing_debug_implementations, reason = "it holds trait objects")]
pub struct Surroundings<'a> {
    /// The device's rings, keys and memory.
    pub adapter: &'a mut dyn Adapter,
    /// Where packets go.
    pub link: &'a mut dyn Link,
    /// The time.
    pub now: Instant,
}

/// What the queue pairs of a port share.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) address: PortAddress,
    pub(super) is_down: bool,
    pub(super) schedule: Schedule,
    pub(super) windows: Windows,
    pub(super) counters: Counters,
    /// The serial number of the last probe.
    pub(super) probes: u32,
}

impl Port {
    pub(super) fn new(address: PortAddress) -> Self {
        Self {
            address,
            is_down: false,
            schedule: Schedule::default(),
            windows: Windows::default(),
            counters: Counters::default(),
            probes: 0,
        }
    }
}

/// The surroundings of one queue pair.
pub(super) struct Context<'a> {
    pub(super) qp: u32,
    pub(super) service: Service,
    pub(super) attributes: &'a mut Attributes,
    pub(super) standing: &'a mut Standing,
    pub(super) port: &'a mut Port,
    pub(super) adapter: &'a mut dyn Adapter,
    pub(super) link: &'a mut dyn Link,
    pub(super) now: Instant,
}

impl Context<'_> {
    /// The largest payload of a packet.
    pub(super) fn mtu(&self) -> u32 {
        match self.service {
            Service::Ud => self.port.address.mtu,
            Service::Rc | Service::Uc | Service::Xrc => self.attributes.mtu.max(MIN_MTU),
        }
    }

    /// The connection's peer.
    pub(super) fn peer(&self) -> Destination {
        self.attributes.path.destination(self.port.address)
    }

    /// How many packets fit into one frame on a lane in this state.
    pub(super) fn train(&self, lane: Lane) -> u32 {
        match lane.is_lossless() {
            true => MAX_TRAIN / self.mtu(),
            false => 1,
        }
    }

    /// Whether the queue pair may send to `to` now. If not, it gets a turn when it may.
    pub(super) fn admit(&mut self, to: Destination, lane: Lane) -> bool {
        let reliable = self.service.is_reliable();
        self.admit_flow(Flow { to, reliable }, lane)
    }

    pub(super) fn admit_flow(&mut self, flow: Flow, lane: Lane) -> bool {
        let is_next = match *self.standing {
            Standing::Waiting => return false,
            Standing::Admitted => true,
            Standing::Free => !self.port.schedule.has_waiters(flow),
        };
        let admitted = is_next && flow.fits(lane, &self.port.windows);
        if !admitted {
            self.port.schedule.wait(flow, Turn::QueuePair(self.qp));
            *self.standing = Standing::Waiting;
        }
        admitted
    }

    /// The headers of a packet for the connection's peer.
    pub(super) fn header(&self, sequence: u64, body: Body) -> Header {
        Header {
            service: self.service,
            dest_qp: self.attributes.dest_qp,
            psn: sequence::psn(sequence),
            solicited: false,
            ack_request: false,
            srq: 0,
            body,
        }
    }

    /// Sends a packet without a payload to the connection's peer.
    pub(super) fn send(&mut self, header: &Header) {
        let (frame, _) = self.blank(self.attributes.path, header, 0);
        self.emit(frame, 1);
    }

    /// Sends a packet whose payload is the bytes `range` of `data`, or a train if they exceed
    /// the MTU.
    pub(super) fn send_data(
        &mut self,
        path: Path,
        header: &Header,
        access: Access,
        data: &Data,
        range: Range<u32>,
    ) -> Result<(), Denied> {
        self.send_parts(path, header, access, data.parts(), range)
    }

    /// Like [`send_data`](Self::send_data), for the bytes `range` of a gather list.
    pub(super) fn send_gathered(
        &mut self,
        path: Path,
        header: &Header,
        access: Access,
        spans: &[Span],
        range: Range<u32>,
    ) -> Result<(), Denied> {
        self.send_parts(path, header, access, (&[], spans), range)
    }

    fn send_parts(
        &mut self,
        path: Path,
        header: &Header,
        access: Access,
        parts: (&[u8], &[Span]),
        range: Range<u32>,
    ) -> Result<(), Denied> {
        let packets = sequence::packets(range.len() as u32, self.mtu());
        let (mut frame, payload) = self.blank(path, header, range.len());
        gather(parts, range.start, &mut frame.bytes[payload], |span, to| {
            self.adapter.read(self.qp, access, span, to)
        })?;
        self.emit(frame, packets);
        Ok(())
    }

    fn blank(&mut self, path: Path, header: &Header, length: usize) -> (Frame, Range<usize>) {
        let allocate = |size| self.link.buffer(size);
        Frame::blank(self.port.address, path, header, length, allocate)
    }

    fn emit(&mut self, mut frame: Frame, packets: u32) {
        if !self.port.is_down {
            frame.train_mtu = if packets > 1 { self.mtu() as u16 } else { 0 };
            self.port.counters.sent += u64::from(packets);
            self.port.counters.bytes_sent += frame.bytes.len() as u64;
            self.link.send(frame);
        }
    }

    /// Writes `bytes` into `spans`, from `offset` on. The caller has checked that they fit.
    pub(super) fn scatter(
        &mut self,
        access: Access,
        spans: &[Span],
        offset: u32,
        bytes: &[u8],
    ) -> Result<(), Denied> {
        pieces(spans, offset..offset + bytes.len() as u32)
            .try_for_each(|(span, part)| self.adapter.write(self.qp, access, span, &bytes[part]))
    }

    /// Says on behalf of which shared receive queue an XRC responder acts from now on.
    pub(super) fn select_srq(&mut self, srq: u32) -> Result<(), Denied> {
        match self.service {
            Service::Xrc => self.adapter.select_srq(self.qp, srq),
            _ => Ok(()),
        }
    }

    /// Checks an access. One to no bytes needs no valid key.
    pub(super) fn check(&mut self, access: Access, spans: &[Span]) -> Result<(), Denied> {
        let mut spans = spans.iter().filter(|span| span.length > 0);
        spans.try_for_each(|span| self.adapter.check(self.qp, access, *span))
    }

    pub(super) fn complete_send(&mut self, completion: SendCompletion<'_>) {
        if self.adapter.complete_send(self.qp, completion).is_err() {
            self.attributes.state = State::Error;
        }
    }

    pub(super) fn complete_recv(&mut self, completion: RecvCompletion<'_>) {
        if self.adapter.complete_recv(self.qp, completion).is_err() {
            self.attributes.state = State::Error;
        }
    }
}

/// The bytes in a scatter/gather list.
pub(super) fn capacity(spans: &[Span]) -> u64 {
    spans.iter().map(|span| u64::from(span.length)).sum()
}

/// Fills `payload` from `offset` into a message that has inline bytes and then a gather list.
pub(super) fn gather(
    (inline, spans): (&[u8], &[Span]),
    offset: u32,
    payload: &mut [u8],
    mut read: impl FnMut(Span, &mut [u8]) -> Result<(), Denied>,
) -> Result<(), Denied> {
    let start = offset.saturating_sub(inline.len() as u32);
    let inline = inline.get(offset as usize..).unwrap_or_default();
    let (head, rest) = payload.split_at_mut(inline.len().min(payload.len()));
    head.copy_from_slice(&inline[..head.len()]);
    pieces(spans, start..start + rest.len() as u32)
        .try_for_each(|(span, part)| read(span, &mut rest[part]))
}

/// The non-empty parts of `spans` that hold the bytes `range` of their concatenation, each with
/// its place within that range.
pub(super) fn pieces(
    spans: &[Span],
    range: Range<u32>,
) -> impl Iterator<Item = (Span, Range<usize>)> {
    let (from, to) = (u64::from(range.start), u64::from(range.end));
    let mut next = 0;
    spans.iter().filter_map(move |span| {
        let base = next;
        next += u64::from(span.length);
        let (start, end) = (from.max(base), to.min(next));
        (start < end).then(|| {
            let address = span.address.wrapping_add(start - base);
            let piece = Span {
                key: span.key,
                address,
                length: (end - start) as u32,
            };
            (piece, (start - from) as usize..(end - from) as usize)
        })
    })
}
