//! One queue pair: its state changes, which packets it admits, and its flushing.

use std::collections::BTreeSet;
use std::mem;
use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

use uverbs_abi::roce::{Packet, Service};

use super::attributes::{Attributes, State};
use super::context::{Context, Dropped, Port, Surroundings};
use super::requester::Requester;
use super::responder::Responder;
use super::schedule::{Standing, Turn};
use super::srd;
use super::window::Windows;
use super::work::Event;
use crate::link::{Destination, Frame, Probe};

/// Some adapters have no receive doorbell, yet must flush what is posted in the error state. So
/// the queue is looked at again after this long, and then ever more rarely.
const FIRST_SWEEP: Duration = Duration::from_millis(1);
const SLOWEST_SWEEP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct QueuePair {
    number: u32,
    service: Service,
    /// Whether receive requests come from an SRQ.
    shared: bool,
    attributes: Attributes,
    requester: Requester,
    responder: Responder,
    /// Takes the place of those two, on an EFA.
    pub(super) srd: Option<Box<srd::Endpoint>>,
    established: bool,
    draining: bool,
    /// When the error state first took effect.
    failed_at: Option<Instant>,
    next_sweep: Option<Instant>,
    /// This queue pair's entry among the transport's alarms.
    pub(super) alarm: Option<Instant>,
    /// Whether it is in the run queue.
    pub(super) is_runnable: bool,
    pub(super) standing: Standing,
    pub(super) groups: BTreeSet<Ipv6Addr>,
}

impl QueuePair {
    pub(super) fn new(number: u32, service: Service, shared: bool) -> Self {
        Self {
            number,
            service,
            shared,
            attributes: Attributes::default(),
            requester: Requester::new(0),
            responder: Responder::new(0),
            srd: None,
            established: false,
            draining: false,
            failed_at: None,
            next_sweep: None,
            alarm: None,
            is_runnable: false,
            standing: Standing::Free,
            groups: BTreeSet::new(),
        }
    }

    /// Puts it into the run queue, unless it is there.
    pub(super) fn schedule(&mut self, port: &mut Port) {
        if !mem::replace(&mut self.is_runnable, true) {
            let turn = Turn::QueuePair(self.number);
            port.schedule.runnable.push_back(turn);
        }
    }

    pub(super) fn attributes(&self) -> Attributes {
        Attributes {
            sq_psn: self.requester.psn(),
            rq_psn: self.responder.psn(),
            ..self.attributes
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        self.draining && self.attributes.state == State::Sqd
    }

    pub(super) fn modify(&mut self, attributes: Attributes, windows: &mut Windows) {
        match (self.attributes.state, attributes.state) {
            (_, State::Reset) => {
                self.requester.release(windows);
                *self = Self {
                    groups: mem::take(&mut self.groups),
                    srd: self
                        .srd
                        .as_ref()
                        .map(|old| Box::new(srd::Endpoint::new(old.options))),
                    ..Self::new(self.number, self.service, self.shared)
                };
            }
            (State::Init, State::Rtr) => self.responder = Responder::new(attributes.rq_psn),
            (State::Rtr, State::Rts) => self.requester = Requester::new(attributes.sq_psn),
            (State::Rts, State::Sqd) => self.draining = true,
            (_, State::Error) => self.responder.fall_silent(),
            _ => {}
        }
        self.attributes = attributes;
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let srd = || self.srd.as_ref()?.deadline();
        self.next_sweep.or(self.requester.deadline()).or_else(srd)
    }

    pub(super) fn echoed(&mut self, from: Destination, probe: Probe, port: &mut Port) {
        if self.attributes.path.destination(port.address) == from && self.requester.echoed(probe) {
            self.schedule(port);
        }
    }

    pub(super) fn peer_died(&mut self, peer: Destination, port: &mut Port, now: Instant) {
        if self.attributes.path.destination(port.address) == peer && self.requester.hurry(now) {
            self.schedule(port);
        }
    }

    fn listens_to(&self, frame: &Frame, packet: &Packet<'_>) -> bool {
        !matches!(
            self.attributes.state,
            State::Reset | State::Init | State::Error
        ) && self.srd.is_none()
            && packet.header.service == self.service
            && (self.service == Service::Ud || self.attributes.path.leads_to(frame.source))
    }

    /// Whether a train is cut as this connection cuts, and begins with the packet that is due.
    pub(super) fn takes_train(&self, frame: &Frame, packet: &Packet<'_>) -> bool {
        let is_due = match (self.service, packet.header.body.is_response()) {
            (Service::Rc | Service::Xrc, true) => {
                self.requester.awaits(packet, frame.packets(packet))
            }
            (Service::Rc | Service::Xrc, false) => packet.header.psn == self.responder.psn(),
            (service, _) => service == Service::Uc,
        };
        is_due && u32::from(frame.train_mtu) == self.attributes.mtu
    }

    /// Whether the packet should wait for the program.
    pub(super) fn defers(
        &mut self,
        port: &mut Port,
        around: &mut Surroundings<'_>,
        frame: &Frame,
        packet: &Packet<'_>,
    ) -> bool {
        !self.service.is_reliable() && self.listens_to(frame, packet) && {
            let (mut context, _, responder) = self.split(port, around);
            responder.awaits_receive(&mut context, packet)
        }
    }

    pub(super) fn receive(
        &mut self,
        port: &mut Port,
        around: &mut Surroundings<'_>,
        frame: &Frame,
        packet: &Packet<'_>,
    ) -> Result<(), Dropped> {
        if !self.listens_to(frame, packet) {
            return Err(Dropped);
        }
        let state = self.attributes.state;
        let (mut context, requester, responder) = self.split(port, around);
        if packet.header.body.is_response() {
            return requester.receive(&mut context, packet, frame.packets(packet));
        }
        responder.receive(&mut context, frame, packet)?;
        if self.service != Service::Ud && state == State::Rtr && !self.established {
            self.established = true;
            around.adapter.report(self.number, Event::Established);
        }
        Ok(())
    }

    /// Acts on a packet of EFA's, unless it is not for this queue pair.
    pub(super) fn receive_srd(
        &mut self,
        port: &mut Port,
        around: &mut Surroundings<'_>,
        frame: &Frame,
        packet: &srd::Packet<'_>,
    ) -> Option<Result<(), Dropped>> {
        let Attributes { state, qkey, .. } = self.attributes;
        let mut endpoint = self.srd.take_if(|srd| srd.accepts(state, qkey, packet))?;
        let outcome = endpoint.receive(&mut self.split(port, around).0, frame, packet);
        self.srd = Some(endpoint);
        Some(outcome)
    }

    /// Takes a turn, and says whether it wants another at once.
    pub(super) fn run(&mut self, port: &mut Port, around: &mut Surroundings<'_>) -> bool {
        let (busy, is_idle) = match self.srd.take() {
            Some(mut endpoint) => {
                let busy = endpoint.run(&mut self.split(port, around).0);
                (busy, self.srd.insert(endpoint).is_idle())
            }
            None => (self.serve(port, around), self.requester.is_idle()),
        };
        if self.attributes.state == State::Error {
            self.flush_receives(port, around);
        } else if self.is_draining() && is_idle {
            self.draining = false;
            around.adapter.report(self.number, Event::Drained);
        }
        busy
    }

    fn serve(&mut self, port: &mut Port, around: &mut Surroundings<'_>) -> bool {
        let (mut context, requester, responder) = self.split(port, around);
        let mut busy = responder.run(&mut context);
        match context.attributes.state {
            State::Rts | State::Sqd => busy |= requester.run(&mut context),
            // The lane is set up now, so that the peer's death is noticed from now on.
            State::Rtr if context.service != Service::Ud => _ = context.link.lane(context.peer()),
            _ => {}
        }
        if matches!(context.attributes.state, State::Sqe | State::Error) {
            requester.flush(&mut context);
        }
        busy
    }

    fn flush_receives(&mut self, port: &mut Port, around: &mut Surroundings<'_>) {
        let (shared, now) = (self.shared, around.now);
        let (mut context, _, responder) = self.split(port, around);
        responder.flush(&mut context, shared);
        if shared && self.failed_at.is_none() {
            around.adapter.report(self.number, Event::LastWqeReached);
        }
        let age = now - *self.failed_at.get_or_insert(now);
        self.next_sweep = (!shared).then(|| now + age.clamp(FIRST_SWEEP, SLOWEST_SWEEP));
    }

    fn split<'a>(
        &'a mut self,
        port: &'a mut Port,
        around: &'a mut Surroundings<'_>,
    ) -> (Context<'a>, &'a mut Requester, &'a mut Responder) {
        let context = Context {
            qp: self.number,
            service: self.service,
            attributes: &mut self.attributes,
            standing: &mut self.standing,
            port,
            adapter: around.adapter,
            link: around.link,
            now: around.now,
        };
        (context, &mut self.requester, &mut self.responder)
    }
}
