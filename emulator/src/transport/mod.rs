//! The InfiniBand transport: RC, UC and UD, packet by packet.
//!
//! It does no I/O and reads no clock. Packets come in through [`Transport::receive`] and go out
//! from [`Transport::run`], which is told the time; work, memory and completions are the
//! [`Adapter`]'s. Each queue pair has a requester, which serves its send queue, and a responder,
//! which serves its peer.

mod adapter;
mod attributes;
mod context;
mod queue_pair;
mod requester;
mod responder;
mod sequence;
mod window;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::Ipv6Addr;
use std::time::Instant;

pub use uverbs_abi::roce::{Atomic, Extra, Remote, Service, Span};
use uverbs_abi::roce::{MULTICAST_QP, Packet};

pub use adapter::{Access, Adapter, Denied, Overrun};
pub use attributes::{Attributes, State};
use context::Port;
use queue_pair::QueuePair;
pub use work::{
    Data, Datagram, Event, Operation, Received, RecvCompletion, RecvWork, SendCompletion, SendWork,
    Status,
};

use crate::link::{Counters, Frame, PortAddress};

/// The protocol state of all the queue pairs of one device.
#[derive(Debug)]
pub struct Transport {
    port: Port,
    port_down: bool,
    qps: BTreeMap<u32, QueuePair>,
    members: BTreeSet<(Ipv6Addr, u32)>,
    /// The queue pairs that may have something to do.
    runnable: BTreeSet<u32>,
    /// For each waiting queue pair, a time no later than its deadline.
    alarms: BTreeSet<(Instant, u32)>,
}

impl Transport {
    /// A transport without queue pairs, behind the port at `address`.
    pub fn new(address: PortAddress) -> Self {
        Self {
            port: Port::new(address),
            port_down: false,
            qps: BTreeMap::new(),
            members: BTreeSet::new(),
            runnable: BTreeSet::new(),
            alarms: BTreeSet::new(),
        }
    }

    /// Adds a queue pair in the reset state. `shared` says that it receives through an SRQ.
    pub fn create(&mut self, qp: u32, service: Service, shared: bool) {
        self.qps.insert(qp, QueuePair::new(qp, service, shared));
    }

    /// Forgets a queue pair and its work, without completions.
    pub fn destroy(&mut self, qp: u32) {
        self.modify(qp, Attributes::default());
        self.qps.remove(&qp);
        self.members.retain(|(_, member)| *member != qp);
    }

    /// The attributes of a queue pair, with its present state and PSNs.
    pub fn query(&self, qp: u32) -> Option<Attributes> {
        self.qps.get(&qp).map(QueuePair::attributes)
    }

    /// Whether a queue pair in the SQD state still has sends under way.
    pub fn is_draining(&self, qp: u32) -> bool {
        self.qps.get(&qp).is_some_and(QueuePair::is_draining)
    }

    /// Replaces the attributes. The caller has checked the transition.
    pub fn modify(&mut self, qp: u32, attributes: Attributes) {
        if let Some(pair) = self.qps.get_mut(&qp) {
            pair.modify(attributes, &mut self.port.window);
            self.ring(qp);
        }
    }

    /// Notes that one of the queue pair's queues has new work.
    pub fn ring(&mut self, qp: u32) {
        self.runnable.insert(qp);
    }

    /// Joins a multicast group. Joining twice is joining once.
    pub fn attach(&mut self, qp: u32, group: Ipv6Addr) {
        self.members.insert((group, qp));
    }

    /// Leaves a multicast group.
    pub fn detach(&mut self, qp: u32, group: Ipv6Addr) {
        self.members.remove(&(group, qp));
    }

    /// Takes the port down, so that it loses every packet, or brings it back.
    pub fn set_port_down(&mut self, down: bool) {
        self.port_down = down;
    }

    /// The port's packet counts.
    pub fn counters(&self) -> Counters {
        self.port.counters
    }

    /// Acts on a packet. Any answer leaves with the next [`run`](Self::run).
    pub fn receive(&mut self, adapter: &mut dyn Adapter, frame: &Frame, now: Instant) {
        let members: Option<Vec<u32>> = frame.path.group().map(|group| {
            let members = self.members.range((group, 0)..=(group, u32::MAX));
            members.map(|(_, qp)| *qp).collect()
        });
        // A switch would not have sent a group's packet to a port without members.
        if self.port_down || members.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        let mut accepted = false;
        if let Ok(packet) = Packet::parse(&frame.bytes) {
            let receivers = match &members {
                None => &[packet.header.dest_qp][..],
                Some(members) if packet.header.dest_qp == MULTICAST_QP => members,
                Some(_) => &[],
            };
            for qp in receivers {
                if let Some(pair) = self.qps.get_mut(qp) {
                    accepted |= pair
                        .receive(&mut self.port, adapter, frame, &packet, now)
                        .is_ok();
                    self.runnable.insert(*qp);
                }
            }
        }
        self.port.counters.received += 1;
        self.port.counters.dropped += u64::from(!accepted);
    }

    /// Gives each queue pair that has work, or whose timer has expired, one bounded turn, and
    /// returns the packets to send. Call it again while the transport [is busy](Self::is_busy).
    pub fn run(&mut self, adapter: &mut dyn Adapter, now: Instant) -> Vec<Frame> {
        while let Some(&(_, qp)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.alarms.pop_first();
            if let Some(pair) = self.qps.get_mut(&qp) {
                pair.alarm = None;
                self.runnable.insert(qp);
            }
        }
        for qp in mem::take(&mut self.runnable) {
            let Some(pair) = self.qps.get_mut(&qp) else {
                continue;
            };
            if pair.run(&mut self.port, adapter, now) {
                self.runnable.insert(qp);
            }
            // Deadlines move later with every acknowledgement. An early alarm is cheaper than
            // following them.
            if let Some(deadline) = pair.deadline()
                && pair.alarm.is_none_or(|alarm| deadline < alarm)
            {
                if let Some(later) = pair.alarm.replace(deadline) {
                    self.alarms.remove(&(later, qp));
                }
                self.alarms.insert((deadline, qp));
            }
        }
        if self.port_down {
            self.port.outbox.clear();
        }
        self.port.counters.sent += self.port.outbox.len() as u64;
        mem::take(&mut self.port.outbox)
    }

    /// Whether [`run`](Self::run) has more to do at once.
    pub fn is_busy(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// When [`run`](Self::run) must be called even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.alarms.first().map(|(time, _)| *time)
    }
}
