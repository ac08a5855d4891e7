//! One send request: whether it is valid, and the packets that it becomes.

use std::ops::Range;

use uverbs_abi::roce::{Body, Extra, Header, Position, Remote, Service, Span};

use crate::link::Destination;
use crate::transport::adapter::{Access, Denied};
use crate::transport::context::{Context, MAX_MESSAGE, capacity};
use crate::transport::sequence;
use crate::transport::window::STRIDE;
use crate::transport::work::{Data, Operation, SendWork, Status};

/// A Q_Key with this bit asks for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

/// A send request that has been fetched and not yet completed.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) work: SendWork,
    pub(super) length: u32,
    /// Its sequence numbers: those of its packets, or for a read those of the response. Local
    /// and invalid requests have none.
    pub(super) sequences: Range<u64>,
    /// How it fails, once all before it have completed.
    pub(super) fault: Option<Status>,
    mtu: u32,
    /// How many packets of a read are asked for at a time, once that is settled.
    stride: Option<u64>,
}

impl Request {
    pub(super) fn new(context: &mut Context<'_>, work: SendWork, first: u64) -> Self {
        let mtu = context.mtu();
        let (length, packets, fault) = match validate(context, &work) {
            Ok(length) if work.operation == Operation::Local => (length, 0, None),
            Ok(length) => (length, sequence::packets(length, mtu), None),
            Err(status) => (0, 0, Some(status)),
        };
        Self {
            work,
            length,
            sequences: first..first + u64::from(packets),
            fault,
            mtu,
            stride: None,
        }
    }

    pub(super) fn destination(&self, context: &Context<'_>) -> Destination {
        match self.work.datagram {
            Some(to) if context.service == Service::Ud => to.path.destination(context.port.address),
            _ => context.peer(),
        }
    }

    /// Whether only a response with data completes it.
    pub(super) fn fetches(&self) -> bool {
        matches!(
            self.work.operation,
            Operation::Read(_) | Operation::Atomic(..)
        )
    }

    /// Whether nothing after it may start before it has completed.
    pub(super) fn is_barrier(&self) -> bool {
        self.sequences.is_empty() || self.fault.is_some()
    }

    /// The end of the sequence numbers that the frame at `sequence` uses. A train ends by
    /// `furthest`.
    ///
    /// A long read is asked for in strides of half a `window`. Their bounds are fixed, because a
    /// repeated request must lie within the original.
    pub(super) fn reach(&mut self, sequence: u64, furthest: u64, window: u32) -> u64 {
        let Range { start, end } = self.sequences;
        match self.work.operation {
            Operation::Read(_) => {
                let stride = *self.stride.get_or_insert((window / 2).into());
                end.min(start + (sequence + 1 - start).next_multiple_of(stride))
            }
            // Only its last packet needs a receive request, and is sent again for want of one.
            Operation::Write(_, Some(_)) if sequence + 1 < end => furthest.min(end - 1),
            _ => furthest.min(end),
        }
    }

    /// How many packets the frame for `sequences` stands for.
    pub(super) fn packets_sent_for(&self, sequences: &Range<u64>) -> u64 {
        match self.fetches() {
            true => 1,
            false => sequences.end - sequences.start,
        }
    }

    /// The bytes of the message that travel under `sequences`.
    pub(super) fn bytes(&self, sequences: Range<u64>) -> Range<u32> {
        let offset = |sequence: u64| {
            ((sequence - self.sequences.start) * u64::from(self.mtu)).min(self.length.into()) as u32
        };
        offset(sequences.start)..offset(sequences.end)
    }

    /// Sends the frame for `sequences`. `pause` says that no more may follow for a while.
    pub(super) fn transmit(
        &self,
        context: &mut Context<'_>,
        sequences: Range<u64>,
        pause: bool,
    ) -> Result<(), Denied> {
        let Range { start, end } = self.sequences;
        let sequence = sequences.start;
        let index = (sequence - start) as u32;
        let position = Position::new(sequence == start, sequences.end == end);
        let bytes = self.bytes(sequences);
        let body = self.body(position, &bytes);
        let consumes_receive = matches!(
            body,
            Body::Send(..)
                | Body::Write {
                    immediate: Some(_),
                    ..
                }
        );
        let mut header = Header {
            solicited: self.work.solicited && consumes_receive && position.is_last(),
            ack_request: context.service.is_reliable()
                && (pause
                    || self.fetches()
                    || position.is_last()
                    || (index + 1).is_multiple_of(STRIDE)),
            srq: self.work.remote_srq,
            ..context.header(sequence, body)
        };
        if self.fetches() {
            context.send(&header);
            return Ok(());
        }
        let mut path = context.attributes.path;
        if let (Service::Ud, Some(to), Body::Send(_, extra)) =
            (context.service, self.work.datagram, body)
        {
            path = to.path;
            header.dest_qp = to.qp;
            header.body = Body::Datagram {
                qkey: if to.qkey & OWN_QKEY == 0 {
                    to.qkey
                } else {
                    context.attributes.qkey
                },
                source_qp: context.qp,
                immediate: if let Extra::Immediate(value) = extra {
                    Some(value)
                } else {
                    None
                },
            };
        }
        context.send_data(path, &header, Access::LocalRead, &self.work.data, bytes)
    }

    fn body(&self, position: Position, bytes: &Range<u32>) -> Body {
        let span = |remote: Remote, bytes: &Range<u32>| Span {
            key: remote.rkey,
            address: remote.address.wrapping_add(bytes.start.into()),
            length: bytes.end - bytes.start,
        };
        match self.work.operation {
            Operation::Send(extra) => Body::Send(position, extra),
            Operation::Write(remote, immediate) => Body::Write {
                position,
                target: Some(span(remote, &(0..self.length))),
                immediate,
            },
            Operation::Read(remote) => Body::Read(span(remote, bytes)),
            Operation::Atomic(remote, atomic) => Body::Atomic(remote, atomic),
            Operation::Local | Operation::Invalid(_) => unreachable!("these have no packets"),
        }
    }
}

/// Checks a request against the service and its keys, and returns its length.
fn validate(context: &mut Context<'_>, work: &SendWork) -> Result<u32, Status> {
    let access = match (work.operation, context.service) {
        (Operation::Invalid(status), _) => return Err(status),
        (Operation::Local, _) => return Ok(0),
        (Operation::Read(_) | Operation::Atomic(..), Service::Rc | Service::Xrc) => {
            Access::LocalWrite
        }
        (Operation::Send(Extra::Invalidate(_)), Service::Uc | Service::Ud) => {
            return Err(Status::LocalQpOperation);
        }
        (Operation::Send(_) | Operation::Write(..), Service::Rc | Service::Uc | Service::Xrc) => {
            Access::LocalRead
        }
        (Operation::Send(_), Service::Ud) if work.datagram.is_some() => Access::LocalRead,
        _ => return Err(Status::LocalQpOperation),
    };
    if access == Access::LocalWrite && !matches!(work.data, Data::Spans(_)) {
        return Err(Status::LocalQpOperation);
    }
    let (inline, spans) = work.data.parts();
    let length = inline.len() as u64 + capacity(spans);
    let fits = match (work.operation, context.service) {
        (Operation::Atomic(..), _) => length == size_of::<u64>() as u64,
        (_, Service::Ud) => length <= context.mtu().into(),
        _ => length <= MAX_MESSAGE.into(),
    };
    if !fits {
        return Err(Status::LocalLength);
    }
    context
        .check(access, spans)
        .map_err(|Denied| Status::LocalProtection)?;
    Ok(length as u32)
}
