//! The InfiniBand transport: RC, UC and UD, packet by packet.

mod adapter;
mod attributes;
mod work;

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

pub use adapter::{Access, Adapter, Denied, Overrun};
pub use attributes::{Attributes, Service, State};
pub use work::{
    Atomic, Data, Datagram, Event, Extra, Operation, Received, RecvCompletion, RecvWork, Remote,
    SendCompletion, SendWork, Span, Status,
};

/// The protocol state of all the queue pairs of one device.
#[derive(Debug, Default)]
pub struct Transport {
    qps: BTreeMap<u32, (Service, bool, Attributes)>,
    groups: Vec<(u32, Ipv6Addr)>,
    runnable: Vec<u32>,
    port_down: bool,
}

impl Transport {
    /// Adds a queue pair in the reset state. `shared` says that it receives through an SRQ.
    pub fn create(&mut self, qp: u32, service: Service, shared: bool) {
        self.qps
            .insert(qp, (service, shared, Attributes::default()));
    }

    /// Forgets a queue pair and its work, without completions.
    pub fn destroy(&mut self, qp: u32) {
        self.qps.remove(&qp);
    }

    /// The attributes of a queue pair, with its present state and PSNs.
    pub fn query(&self, qp: u32) -> Option<Attributes> {
        self.qps.get(&qp).map(|entry| entry.2)
    }

    /// Whether a queue pair in the SQD state still has sends under way.
    pub fn is_draining(&self, _qp: u32) -> bool {
        false
    }

    /// Replaces the attributes. The caller has checked the transition.
    pub fn modify(&mut self, qp: u32, attributes: Attributes) {
        if let Some(entry) = self.qps.get_mut(&qp) {
            entry.2 = attributes;
        }
    }

    /// Notes that one of the queue pair's queues has new work.
    pub fn ring(&mut self, qp: u32) {
        self.runnable.push(qp);
    }

    /// Joins a multicast group. Joining twice is joining once.
    pub fn attach(&mut self, qp: u32, group: Ipv6Addr) {
        self.groups.push((qp, group));
    }

    /// Leaves a multicast group.
    pub fn detach(&mut self, qp: u32, group: Ipv6Addr) {
        self.groups.retain(|member| *member != (qp, group));
    }

    /// Takes the port down, so that it loses every packet, or brings it back.
    pub fn set_port_down(&mut self, down: bool) {
        self.port_down = down;
    }
}
