//! What a requester or responder works with during a turn: its port, its adapter and the time.

use std::ops::Range;
use std::time::Instant;

use uverbs_abi::roce::{Body, Header, Service, Span};

use super::adapter::{Access, Adapter, Denied};
use super::attributes::{Attributes, State};
use super::sequence;
use super::window::Window;
use super::work::{Data, RecvCompletion, SendCompletion};
use crate::link::{Counters, Frame, Path, PortAddress};

/// The most packets that a requester or a responder sends in a turn, where no window limits it.
pub(super) const BURST: u32 = 32;

/// The largest message.
pub(super) const MAX_MESSAGE: u32 = 1 << 31;

/// The smallest path MTU.
const MIN_MTU: u32 = 256;

/// The packet had no business here, and was ignored or refused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dropped;

/// What the queue pairs of a port share.
#[derive(Debug)]
pub(super) struct Port {
    pub(super) address: PortAddress,
    pub(super) window: Window,
    pub(super) counters: Counters,
    pub(super) outbox: Vec<Frame>,
}

impl Port {
    pub(super) fn new(address: PortAddress) -> Self {
        Self {
            address,
            window: Window::default(),
            counters: Counters::default(),
            outbox: Vec::new(),
        }
    }
}

/// The surroundings of one queue pair.
pub(super) struct Context<'a> {
    pub(super) qp: u32,
    pub(super) service: Service,
    pub(super) attributes: &'a mut Attributes,
    pub(super) port: &'a mut Port,
    pub(super) adapter: &'a mut dyn Adapter,
    pub(super) now: Instant,
}

impl Context<'_> {
    /// The largest payload of a packet.
    pub(super) fn mtu(&self) -> u32 {
        match self.service {
            Service::Ud => self.port.address.mtu,
            Service::Rc | Service::Uc => self.attributes.mtu.max(MIN_MTU),
        }
    }

    /// The headers of a packet for the connection's peer.
    pub(super) fn header(&self, sequence: u64, body: Body) -> Header {
        Header {
            service: self.service,
            dest_qp: self.attributes.dest_qp,
            psn: sequence::psn(sequence),
            solicited: false,
            ack_request: false,
            body,
        }
    }

    /// Sends a packet without a payload to the connection's peer.
    pub(super) fn send(&mut self, header: &Header) {
        let frame = Frame::new(self.port.address, self.attributes.path, header, &[]);
        self.port.outbox.push(frame);
    }

    /// Sends a packet whose payload is the bytes `range` of `data`.
    pub(super) fn send_data(
        &mut self,
        path: Path,
        header: &Header,
        access: Access,
        data: &Data,
        range: Range<u32>,
    ) -> Result<(), Denied> {
        let (adapter, qp) = (&mut *self.adapter, self.qp);
        let frame = match data {
            Data::Inline(bytes) => {
                let payload = &bytes[range.start as usize..range.end as usize];
                Frame::new(self.port.address, path, header, payload)
            }
            Data::Spans(spans) => {
                let (mut frame, payload) =
                    Frame::blank(self.port.address, path, header, range.len());
                let payload = &mut frame.bytes[payload];
                for (span, part) in pieces(spans, range) {
                    adapter.read(qp, access, span, &mut payload[part])?;
                }
                frame
            }
        };
        self.port.outbox.push(frame);
        Ok(())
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

/// The non-empty parts of `spans` that hold the bytes `range` of their concatenation, each with
/// its place within that range.
fn pieces(spans: &[Span], range: Range<u32>) -> impl Iterator<Item = (Span, Range<usize>)> {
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
