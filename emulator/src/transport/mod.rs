//! The InfiniBand transport: RC, UC and UD; and in [`srd`], those of EFA.
//!
//! It does no I/O and reads no clock. Packets come in through [`Transport::receive`] and go out
//! through a `Link`; work, memory and completions are the [`Adapter`]'s. Each queue pair has a
//! requester, which serves its send queue, and a responder, which serves its peer.

mod adapter;
mod attributes;
mod context;
mod intake;
mod queue_pair;
mod requester;
mod responder;
mod schedule;
mod sequence;
pub mod srd;
mod window;
mod work;

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::time::Instant;

use rustc_hash::FxHashMap;
pub use uverbs_abi::roce::{Atomic, Extra, Remote, Service, Span};

pub use adapter::{Access, Adapter, Denied, Overrun};
pub use attributes::{Attributes, State};
use context::Port;
pub use context::Surroundings;
use queue_pair::QueuePair;
use schedule::{Flow, Standing, Turn};
pub use work::{
    Data, Datagram, Event, Operation, Received, RecvCompletion, RecvWork, SendCompletion, SendWork,
    Status,
};

use crate::link::{Counters, Destination, PortAddress, Signal};

/// The most turns that one [`Transport::run`] takes from the run queue, and from each wait queue.
const TURNS: usize = 32;

/// The protocol state of all the queue pairs of one device.
#[derive(Debug)]
pub struct Transport {
    port: Port,
    qps: FxHashMap<u32, Box<QueuePair>>,
    members: BTreeSet<(Ipv6Addr, u32)>,
    /// For each queue pair with a timer, a time no later than its deadline.
    alarms: BTreeSet<(Instant, u32)>,
    /// Whether the last run left a wait queue that could have gone on.
    unfinished: bool,
}

impl Transport {
    /// A transport without queue pairs, behind the port at `address`.
    pub fn new(address: PortAddress) -> Self {
        Self {
            port: Port::new(address),
            qps: FxHashMap::default(),
            members: BTreeSet::new(),
            alarms: BTreeSet::new(),
            unfinished: false,
        }
    }

    /// Adds a queue pair in the reset state. `shared` says that it receives through an SRQ.
    pub fn create(&mut self, qp: u32, service: Service, shared: bool) {
        let pair = QueuePair::new(qp, service, shared);
        self.qps.insert(qp, Box::new(pair));
    }

    /// Adds one of EFA's queue pairs, in the reset state.
    pub fn create_srd(&mut self, qp: u32, options: srd::Options) {
        let mut pair = QueuePair::new(qp, Service::Ud, false);
        pair.srd = Some(Box::new(srd::Endpoint::new(options)));
        self.qps.insert(qp, Box::new(pair));
    }

    /// Forgets a queue pair and its work, without completions.
    pub fn destroy(&mut self, qp: u32) {
        self.modify(qp, Attributes::default());
        for group in self
            .qps
            .remove(&qp)
            .into_iter()
            .flat_map(|pair| pair.groups)
        {
            self.members.remove(&(group, qp));
        }
    }

    /// The attributes of a queue pair, with its present state and PSNs.
    pub fn query(&self, qp: u32) -> Option<Attributes> {
        self.qps.get(&qp).map(|pair| pair.attributes())
    }

    /// Whether a queue pair in the SQD state still has sends under way.
    pub fn is_draining(&self, qp: u32) -> bool {
        self.qps.get(&qp).is_some_and(|pair| pair.is_draining())
    }

    /// Replaces the attributes. The caller has checked the transition.
    pub fn modify(&mut self, qp: u32, attributes: Attributes) {
        let Some(pair) = self.qps.get_mut(&qp) else {
            return;
        };
        if let Some(alarm) = pair.alarm.take() {
            self.alarms.remove(&(alarm, qp));
        }
        pair.modify(attributes, &mut self.port.windows);
        // It goes first, so that its flush is done when the command returns.
        self.port.schedule.runnable.push_front(Turn::QueuePair(qp));
    }

    /// Notes that one of the queue pair's queues has new work.
    pub fn ring(&mut self, qp: u32) {
        if let Some(pair) = self.qps.get_mut(&qp) {
            pair.schedule(&mut self.port);
        }
    }

    /// Joins a multicast group. Joining twice is joining once.
    pub fn attach(&mut self, qp: u32, group: Ipv6Addr) {
        if let Some(pair) = self.qps.get_mut(&qp) {
            pair.groups.insert(group);
            self.members.insert((group, qp));
        }
    }

    /// Leaves a multicast group.
    pub fn detach(&mut self, qp: u32, group: Ipv6Addr) {
        if let Some(pair) = self.qps.get_mut(&qp) {
            pair.groups.remove(&group);
            self.members.remove(&(group, qp));
        }
    }

    /// Whether any queue pair is in a multicast group.
    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// Takes the port down, so that it loses every packet, or brings it back.
    pub fn set_port_down(&mut self, down: bool) {
        self.port.is_down = down;
    }

    /// The port's packet counts.
    pub fn counters(&self) -> Counters {
        self.port.counters
    }

    /// Acts on a signal from the far end of a lossless lane.
    pub fn signal(&mut self, from: Destination, signal: Signal) {
        match signal {
            Signal::Probe(probe) => {
                let echo = Turn::Echo(from, probe);
                self.port.schedule.runnable.push_back(echo);
            }
            Signal::Echo(probe) => {
                if let Some(pair) = self.qps.get_mut(&probe.qp) {
                    pair.echoed(from, probe, &mut self.port);
                }
            }
        }
    }

    /// Stops waiting patiently for a peer that has died.
    pub fn peer_died(&mut self, peer: Destination, now: Instant) {
        for pair in self.qps.values_mut() {
            pair.peer_died(peer, &mut self.port, now);
        }
    }

    /// Makes the queue pairs whose timers have expired runnable.
    pub fn expire(&mut self, now: Instant) {
        while let Some(&(_, qp)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.alarms.pop_first();
            if let Some(pair) = self.qps.get_mut(&qp) {
                pair.alarm = None;
                pair.schedule(&mut self.port);
            }
        }
    }

    /// Gives a bounded number of queue pairs one bounded turn each. Call it again while the
    /// transport [is busy](Self::is_busy), and whenever a lane gets room.
    pub fn run(&mut self, around: &mut Surroundings<'_>) {
        for _ in 0..self.port.schedule.runnable.len().min(TURNS) {
            if let Some(turn) = self.port.schedule.runnable.pop_front() {
                self.take(turn, false, around);
            }
        }
        self.unfinished = false;
        if self.port.schedule.is_blocked() {
            for flow in self.port.schedule.blocked_flows() {
                self.unfinished |= self.unblock(flow, around);
            }
        }
    }

    /// Whether [`run`](Self::run) has more to do at once.
    pub fn is_busy(&self) -> bool {
        self.unfinished || !self.port.schedule.runnable.is_empty()
    }

    /// When [`expire`](Self::expire) and [`run`](Self::run) must be called even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        let alarm = self.alarms.first().map(|(time, _)| *time);
        alarm.into_iter().chain(self.port.schedule.deadline()).min()
    }

    /// Serves a wait queue, and says whether it could go on.
    fn unblock(&mut self, flow: Flow, around: &mut Surroundings<'_>) -> bool {
        for _ in 0..TURNS {
            let (schedule, windows) = (&mut self.port.schedule, &mut self.port.windows);
            if !schedule.can_admit(flow, around.link, windows, around.now) {
                return false;
            }
            if let Some(turn) = schedule.admit(flow) {
                self.take(turn, true, around);
            }
        }
        true
    }

    /// `admitted` says that the turn comes from a wait queue.
    fn take(&mut self, turn: Turn, admitted: bool, around: &mut Surroundings<'_>) {
        match turn {
            Turn::QueuePair(qp) => self.run_queue_pair(qp, admitted, around),
            Turn::Echo(to, probe) => {
                let flow = Flow { to, reliable: true };
                if !admitted && self.port.schedule.has_waiters(flow) {
                    self.port.schedule.wait(flow, turn);
                } else {
                    around.link.signal(to, Signal::Echo(probe));
                }
            }
        }
    }

    fn run_queue_pair(&mut self, qp: u32, admitted: bool, around: &mut Surroundings<'_>) {
        let Some(pair) = self.qps.get_mut(&qp) else {
            return;
        };
        match admitted {
            true => pair.standing = Standing::Admitted,
            false => pair.is_runnable = false,
        }
        if pair.run(&mut self.port, around) {
            pair.schedule(&mut self.port);
        }
        if pair.standing == Standing::Admitted {
            pair.standing = Standing::Free;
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
}
