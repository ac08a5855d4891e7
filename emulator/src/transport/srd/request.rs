//! One send request: its checks, and the packets that it is cut into.

use std::ops::Range;

use super::packet::{Header, Kind};
use super::{MAX_RDMA, MAX_SEND, wire};
use crate::transport::context::{Context, capacity};
use crate::transport::{
    Access, Data, Datagram, Extra, Operation, Remote, SendCompletion, SendWork, Status,
};

/// The payload of a read's or a write's packets.
const CHUNK: u32 = 8192;

#[derive(Debug)]
pub(super) struct Request {
    work: SendWork,
    pub(super) to: Datagram,
    kind: Kind,
    remote: Remote,
    immediate: Option<u32>,
    length: u32,
}

/// Ends a request that was never begun.
pub(super) fn fail(cx: &mut Context<'_>, work: &SendWork, status: Status) {
    cx.complete_send(SendCompletion {
        work,
        result: Err(status),
        inline: None,
    });
}

impl Request {
    /// Checks `work`, and completes it at once if it is at fault.
    pub(super) fn begin(cx: &mut Context<'_>, work: SendWork, reliable: bool) -> Option<Self> {
        match Self::check(cx, &work, reliable) {
            Ok((to, kind, remote, immediate, length)) => Some(Self {
                work,
                to,
                kind,
                remote,
                immediate,
                length,
            }),
            Err(status) => {
                fail(cx, &work, status);
                None
            }
        }
    }

    fn check(
        cx: &mut Context<'_>,
        work: &SendWork,
        reliable: bool,
    ) -> Result<(Datagram, Kind, Remote, Option<u32>, u32), Status> {
        const NOWHERE: Remote = Remote {
            rkey: 0,
            address: 0,
        };
        let send = if reliable { Kind::Send } else { Kind::Datagram };
        let (kind, remote, immediate) = match work.operation {
            Operation::Send(Extra::None) => (send, NOWHERE, None),
            Operation::Send(Extra::Immediate(value)) => (send, NOWHERE, Some(value)),
            Operation::Write(remote, immediate) if reliable => (Kind::Write, remote, immediate),
            Operation::Read(remote) if reliable => (Kind::Read, remote, None),
            Operation::Invalid(status) => return Err(status),
            _ => return Err(Status::LocalQpOperation),
        };
        let to = work.datagram.ok_or(Status::InvalidAddress)?;
        let (access, limit) = match kind {
            Kind::Read => (Access::LocalWrite, MAX_RDMA),
            Kind::Write => (Access::LocalRead, MAX_RDMA),
            _ => (Access::LocalRead, MAX_SEND),
        };
        if kind == Kind::Read && !matches!(work.data, Data::Spans(_)) {
            return Err(Status::LocalQpOperation);
        }
        let (inline, spans) = work.data.parts();
        let length = inline.len() as u64 + capacity(spans);
        if length > limit.into() {
            return Err(Status::LocalLength);
        }
        (cx.check(access, spans)).map_err(|_| Status::LocalProtection)?;
        Ok((to, kind, remote, immediate, length as u32))
    }

    /// How many packets it takes.
    pub(super) fn chunks(&self) -> u32 {
        match self.kind {
            Kind::Read | Kind::Write => self.length.div_ceil(CHUNK).max(1),
            _ => 1,
        }
    }

    /// Whether `chunk` completes a receive, and so must wait until all the others have landed.
    pub(super) fn announces(&self, chunk: u32) -> bool {
        self.immediate.is_some() && chunk + 1 == self.chunks()
    }

    fn bytes(&self, chunk: u32) -> Range<u32> {
        let start = chunk * CHUNK;
        match chunk + 1 == self.chunks() {
            true => start..self.length,
            false => start..start + CHUNK,
        }
    }

    /// Sends the packet of `chunk`.
    pub(super) fn transmit(
        &self,
        cx: &mut Context<'_>,
        chunk: u32,
        sequence: u64,
    ) -> Result<(), Status> {
        let bytes = self.bytes(chunk);
        let (payload, length) = match self.kind {
            Kind::Read => (0, bytes.len() as u32),
            _ => (bytes.len() as u32, self.length),
        };
        let header = Header {
            kind: self.kind,
            dest_qp: self.to.qp,
            source_qp: cx.qp,
            qkey: self.to.qkey,
            sequence,
            immediate: self.immediate.filter(|_| self.announces(chunk)),
            remote: Remote {
                address: self.remote.address.wrapping_add(bytes.start.into()),
                ..self.remote
            },
            length,
        };
        let data = (Access::LocalRead, &self.work.data);
        wire::send_data(cx, self.to.path, &header, data, bytes.start, payload)
            .map_err(|_| Status::LocalProtection)
    }

    /// Takes the payload of a good answer to `chunk`.
    pub(super) fn accept(
        &self,
        cx: &mut Context<'_>,
        chunk: u32,
        payload: &[u8],
    ) -> Result<(), Status> {
        let bytes = self.bytes(chunk);
        match (self.kind, &self.work.data) {
            (Kind::Read, _) if payload.len() != bytes.len() => Err(Status::BadResponse),
            (Kind::Read, Data::Spans(spans)) => cx
                .scatter(Access::LocalWrite, spans, bytes.start, payload)
                .map_err(|_| Status::LocalProtection),
            _ => Ok(()),
        }
    }

    pub(super) fn complete(self, cx: &mut Context<'_>, result: Result<(), Status>) {
        cx.complete_send(SendCompletion {
            work: &self.work,
            result: result.map(|()| self.length),
            inline: None,
        });
    }
}
