//! One queue pair: its state changes, which packets it admits, and its flushing.

use std::time::{Duration, Instant};

use uverbs_abi::roce::{Packet, Service};

use super::adapter::Adapter;
use super::attributes::{Attributes, State};
use super::context::{Context, Dropped, Port};
use super::requester::Requester;
use super::responder::Responder;
use super::window::Window;
use super::work::Event;
use crate::link::Frame;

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
    established: bool,
    draining: bool,
    /// When the error state first took effect.
    failed_at: Option<Instant>,
    next_sweep: Option<Instant>,
    /// This queue pair's entry among the transport's alarms.
    pub(super) alarm: Option<Instant>,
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
            established: false,
            draining: false,
            failed_at: None,
            next_sweep: None,
            alarm: None,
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

    pub(super) fn modify(&mut self, attributes: Attributes, window: &mut Window) {
        match (self.attributes.state, attributes.state) {
            (_, State::Reset) => {
                self.requester.release(window);
                *self = Self::new(self.number, self.service, self.shared);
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
        self.next_sweep.or(self.requester.deadline())
    }

    pub(super) fn receive(
        &mut self,
        port: &mut Port,
        adapter: &mut dyn Adapter,
        frame: &Frame,
        packet: &Packet<'_>,
        now: Instant,
    ) -> Result<(), Dropped> {
        let state = self.attributes.state;
        let connected = self.service != Service::Ud;
        if matches!(state, State::Reset | State::Init | State::Error)
            || packet.header.service != self.service
            || (connected && !self.attributes.path.leads_to(frame.source))
        {
            return Err(Dropped);
        }
        let (mut context, requester, responder) = self.split(port, adapter, now);
        if packet.header.body.is_response() {
            return requester.receive(&mut context, packet);
        }
        responder.receive(&mut context, frame, packet)?;
        if connected && state == State::Rtr && !self.established {
            self.established = true;
            adapter.report(self.number, Event::Established);
        }
        Ok(())
    }

    /// Takes a turn, and says whether it wants another at once.
    pub(super) fn run(&mut self, port: &mut Port, adapter: &mut dyn Adapter, now: Instant) -> bool {
        let (mut context, requester, responder) = self.split(port, adapter, now);
        let mut busy = responder.run(&mut context);
        if matches!(context.attributes.state, State::Rts | State::Sqd) {
            busy |= requester.run(&mut context);
        }
        if matches!(context.attributes.state, State::Sqe | State::Error) {
            requester.flush(&mut context);
        }
        if self.attributes.state == State::Error {
            self.flush_receives(port, adapter, now);
        } else if self.is_draining() && self.requester.is_idle() {
            self.draining = false;
            adapter.report(self.number, Event::Drained);
        }
        busy
    }

    fn flush_receives(&mut self, port: &mut Port, adapter: &mut dyn Adapter, now: Instant) {
        let shared = self.shared;
        let (mut context, _, responder) = self.split(port, adapter, now);
        responder.flush(&mut context, shared);
        if shared && self.failed_at.is_none() {
            adapter.report(self.number, Event::LastWqeReached);
        }
        let age = now - *self.failed_at.get_or_insert(now);
        self.next_sweep = (!shared).then(|| now + age.clamp(FIRST_SWEEP, SLOWEST_SWEEP));
    }

    fn split<'a>(
        &'a mut self,
        port: &'a mut Port,
        adapter: &'a mut dyn Adapter,
        now: Instant,
    ) -> (Context<'a>, &'a mut Requester, &'a mut Responder) {
        let context = Context {
            qp: self.number,
            service: self.service,
            attributes: &mut self.attributes,
            port,
            adapter,
            now,
        };
        (context, &mut self.requester, &mut self.responder)
    }
}
