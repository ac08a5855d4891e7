//! A queue pair: its two rings, and the completions of their requests.

use std::net::Ipv6Addr;

use uverbs_abi::efa::io::{self, Cqe, CqeTail, Queue, UNKNOWN_AH};

use super::cq::Completion;
use super::receive::ReceiveRing;
use super::send::SendRing;
use super::{Addresses, RECEIVE_DOORBELL, SUB_CQS, stored};
use crate::hca::{Doorbell, Entry, WorkRings};
use crate::link::{Path, Route};
use crate::memory::{Memory, Pinned};
use crate::transport::{
    Datagram, Extra, Received, RecvCompletion, RecvWork, SendCompletion, SendWork, Status,
};

/// What a queue pair is made of. Its rings have sizes that the adapter [takes](super::takes_rings).
#[derive(Debug)]
pub struct QpContext {
    /// Its number.
    pub number: u16,
    /// Its protection domain.
    pub pd: u32,
    /// The send ring.
    pub sends: Pinned,
    /// The receive ring, if it has one.
    pub receives: Option<Pinned>,
    /// The table that its WQEs and CQEs refer to.
    pub addresses: Addresses,
}

/// The rings of a queue pair.
#[derive(Debug)]
pub struct QpRings {
    number: u16,
    pd: u32,
    sends: SendRing,
    receives: Option<ReceiveRing>,
    addresses: Addresses,
}

impl QpRings {
    /// Empty rings.
    pub fn new(context: QpContext) -> Self {
        Self {
            number: context.number,
            pd: context.pd,
            sends: SendRing::new(context.sends),
            receives: context.receives.map(ReceiveRing::new),
            addresses: context.addresses,
        }
    }

    /// The sub-CQ that a queue reports to. Those of one queue pair differ.
    pub fn sub_cq(&self, queue: Queue) -> u16 {
        self.number.wrapping_add(queue.raw().into()) % SUB_CQS
    }

    fn completion(&self, queue: Queue, operation: io::Operation, req_id: u16) -> Completion {
        Completion {
            cqe: Cqe {
                req_id,
                flags: Cqe::flags_of(queue, operation),
                qp_num: self.number,
                ..Cqe::default()
            },
            tail: CqeTail::default(),
            sub_cq: self.sub_cq(queue).into(),
        }
    }

    fn arrival(&self, req_id: u16, received: &Received<'_>) -> Completion {
        let operation = match received.written {
            true => io::Operation::Write,
            false => io::Operation::Send,
        };
        let mut completion = self.completion(Queue::Receive, operation, req_id);
        let (cqe, tail) = (&mut completion.cqe, &mut completion.tail);
        let route = received.source.route;
        let source = route.map_or(Ipv6Addr::UNSPECIFIED, |route| route.gid);
        cqe.ah = self.addresses.number(self.pd, source).unwrap_or(UNKNOWN_AH);
        (cqe.length, cqe.src_qp_num) = (received.length as u16, received.source_qp as u16);
        if let Extra::Immediate(value) = received.extra {
            (cqe.imm, cqe.flags) = (value, cqe.flags | Cqe::HAS_IMMEDIATE);
        }
        if received.written {
            let high = (received.length >> u16::BITS) as u16;
            tail[..size_of::<u16>()].copy_from_slice(&high.to_le_bytes());
        } else if cqe.ah == UNKNOWN_AH {
            *tail = source.octets();
        }
        completion
    }
}

fn path_to(gid: Ipv6Addr) -> Path {
    let route = Route {
        gid,
        traffic_class: 0,
        flow_label: 0,
        hop_limit: u8::MAX,
    };
    Path {
        // EFA has no multicast.
        route: (!gid.to_canonical().is_multicast()).then_some(route),
        ..Path::default()
    }
}

fn code(status: Status) -> io::Status {
    match status {
        Status::Flushed => io::Status::Flushed,
        Status::LocalQpOperation => io::Status::UnsupportedOperation,
        Status::InvalidAddress => io::Status::InvalidAh,
        Status::LocalProtection => io::Status::InvalidLkey,
        Status::LocalLength => io::Status::BadLength,
        Status::RemoteAccess => io::Status::RemoteBadAddress,
        Status::NoSuchQueuePair => io::Status::RemoteBadQp,
        Status::RnrRetryExceeded => io::Status::RemoteNotReady,
        Status::RemoteInvalidRequest => io::Status::RemoteBadLength,
        Status::RemoteOperation | Status::BadResponse => io::Status::RemoteBadStatus,
        Status::RetryExceeded => io::Status::Unresponsive,
        Status::UnknownPeer => io::Status::RemoteUnknownPeer,
        Status::Unreachable => io::Status::Unreachable,
        _ => io::Status::Internal,
    }
}

impl WorkRings for QpRings {
    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) {
        let produced = stored(doorbell) as u16;
        match (doorbell.register, &mut self.receives) {
            (RECEIVE_DOORBELL, Some(receives)) => receives.doorbell(produced),
            (RECEIVE_DOORBELL, None) => {}
            _ => self.sends.doorbell(produced),
        }
    }

    fn fetch_send(&mut self, _: &mut Memory) -> Option<SendWork> {
        let (wqe, operation, data) = self.sends.fetch()?;
        let (meta, code) = (wqe.meta, wqe.operation().unwrap_or(io::Operation::Send));
        let datagram = self.addresses.gid(self.pd, meta.ah).map(|gid| Datagram {
            path: path_to(gid),
            qp: meta.dest_qp_num.into(),
            qkey: meta.qkey,
        });
        Some(SendWork {
            ticket: u64::from(code.raw()) << u16::BITS | u64::from(meta.req_id),
            operation,
            data,
            datagram,
            remote_srq: 0,
            signalled: true,
            solicited: false,
            fence: false,
            inline_response: 0,
        })
    }

    fn fetch_recv(&mut self, _: &mut Memory) -> Option<RecvWork> {
        self.receives.as_mut()?.fetch()
    }

    fn has_address_of(&self, gid: Ipv6Addr) -> bool {
        self.addresses.number(self.pd, gid).is_some()
    }

    fn complete_send(&mut self, _: &mut Memory, done: &SendCompletion<'_>) -> Option<Entry> {
        let ticket = done.work.ticket;
        let operation = io::Operation::from_raw((ticket >> u16::BITS) as u8)?;
        let mut completion = self.completion(Queue::Send, operation, ticket as u16);
        completion.cqe.status = done.result.map_or_else(code, |_| io::Status::Ok).raw();
        Some(completion.into())
    }

    fn complete_recv(&mut self, _: &mut Memory, done: &RecvCompletion<'_>) -> Option<Entry> {
        let req_id = done.ticket as u16;
        let completion = match &done.result {
            Ok(received) => self.arrival(req_id, received),
            Err(status) => {
                let mut failure = self.completion(Queue::Receive, io::Operation::Send, req_id);
                failure.cqe.status = code(*status).raw();
                failure
            }
        };
        Some(completion.into())
    }

    fn reset(&mut self, _: &mut Memory) {
        self.sends.reset();
        self.receives.iter_mut().for_each(ReceiveRing::reset);
    }
}
