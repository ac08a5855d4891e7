//! One turn of a device: a bounded amount of its work, under its lock.

use std::sync::Arc;
use std::time::Instant;

use super::frame::Frame;
use super::inbox::Agenda;
use super::lane::Message;
use super::local;
use super::moderation::Moderation;
use super::poller::Ready;
use super::process::Unforked;
use super::service::{Pollers, Polls};
use super::switch::{News, Switch};
use crate::transport::{Adapter, Surroundings, Transport};

/// The most messages that a turn takes from one other process, and from all of them.
const LANE_BATCH: usize = 32;
const INTAKE_BATCH: usize = 256;

/// How often a turn goes back and forth between a port's packets to itself and its answers.
const ROUNDS: usize = 4;

/// All that lies under a device's lock.
#[derive(Debug)]
pub(super) struct State<A> {
    pub(super) adapter: A,
    pub(super) transport: Transport,
    pub(super) switch: Switch,
    pub(super) pollers: Pollers,
    /// When the device's thread takes its next turn at the latest.
    pub(super) alarm: Option<Instant>,
    pub(super) moderation: Moderation,
    /// The lane that is read first, which goes round.
    next_lane: usize,
}

/// What a turn leaves to do once the device is unlocked.
#[derive(Default)]
#[must_use]
pub(super) struct Sequel {
    /// Sockets to other processes. A peer that is woken may take this thread's CPU.
    wake: Vec<Arc<Unforked>>,
    /// How many messages the turn took from other processes, and their weight.
    pub(super) arrivals: usize,
    pub(super) weight: usize,
}

impl Sequel {
    pub(super) fn wake_peers(self) {
        self.wake.iter().for_each(|socket| local::wake(socket));
    }
}

impl<A: Adapter> State<A> {
    pub(super) fn new(adapter: A, transport: Transport, switch: Switch) -> Self {
        Self {
            adapter,
            transport,
            switch,
            pollers: Pollers::new(),
            alarm: None,
            moderation: Moderation::default(),
            next_lane: 0,
        }
    }

    fn split(&mut self, now: Instant) -> (&mut Transport, Surroundings<'_>) {
        let (adapter, link) = (&mut self.adapter, &mut self.switch);
        (&mut self.transport, Surroundings { adapter, link, now })
    }

    /// Attends to the sockets that are readable.
    pub(super) fn read_sockets(&mut self, ready: &Ready, now: Instant, sequel: &mut Sequel) {
        for fd in ready.iter() {
            match self.switch.on_readable(fd) {
                Some(News::Death(peer)) => self.transport.peer_died(peer, now),
                Some(News::Datagrams) => {
                    for _ in 0..LANE_BATCH {
                        let Some(frame) = self.switch.next_datagram() else {
                            break;
                        };
                        self.take_from_peer(Message::Frame(frame), now, sequel);
                    }
                }
                None => {}
            }
        }
    }

    /// Acts on what other processes have put into their rings.
    pub(super) fn read_lanes(&mut self, polls: &Polls, now: Instant, sequel: &mut Sequel) {
        let lanes = self.switch.lanes();
        for _ in 0..lanes {
            self.next_lane = (self.next_lane + 1) % lanes;
            self.read_lane(self.next_lane, polls, now, sequel);
            if sequel.arrivals >= INTAKE_BATCH {
                break;
            }
        }
        self.switch.finish_reading(&mut sequel.wake);
    }

    fn read_lane(&mut self, lane: usize, polls: &Polls, now: Instant, sequel: &mut Sequel) {
        for _ in 0..LANE_BATCH {
            let events = self.adapter.completion_events();
            match self.switch.next_from_lane(lane) {
                None => return,
                Some(Message::Frame(frame)) if self.defers(&frame, polls, now) => {
                    return self.switch.defer(lane, frame);
                }
                Some(message) => self.take_from_peer(message, now, sequel),
            }
            if self.adapter.completion_events() != events {
                self.moderation.note_event(polls.count());
            }
        }
    }

    /// Whether a frame has to wait for the program.
    fn defers(&mut self, frame: &Frame, polls: &Polls, now: Instant) -> bool {
        (self.moderation.holds(polls.count(), now) && !frame.is_one_sided()) || {
            let (transport, mut around) = self.split(now);
            transport.defers(&mut around, frame)
        }
    }

    fn take_from_peer(&mut self, message: Message, now: Instant, sequel: &mut Sequel) {
        sequel.arrivals += 1;
        sequel.weight += message.weight();
        self.take(message, now);
    }

    fn take(&mut self, message: Message, now: Instant) {
        match message {
            Message::Signal(from, signal) => self.transport.signal(from, signal),
            Message::Frame(frame) => {
                let group = frame.path.group();
                let has_members = group.is_some_and(|it| self.transport.has_members_in(it));
                if self.switch.admit(&frame, has_members) {
                    let (transport, mut around) = self.split(now);
                    transport.receive(&mut around, &frame);
                }
                self.switch.recycle(frame);
            }
        }
    }

    /// Runs the transport on what has come from this process, and ends the turn. Returns whether
    /// the device needs another at once.
    pub(super) fn run(&mut self, now: Instant, agenda: &mut Agenda, sequel: &mut Sequel) -> bool {
        self.adapter.expire(now);
        if self.transport.has_members() {
            self.switch.join_multicast();
        }
        for _ in 0..ROUNDS {
            while let Some(message) = self.switch.next_from_process() {
                self.take(message, now);
            }
            let (transport, mut around) = self.split(now);
            transport.run(&mut around);
            if !self.switch.has_arrivals_from_process() {
                break;
            }
        }
        self.switch.finish(agenda, &mut sequel.wake) | self.transport.is_busy()
    }

    /// When the device needs a turn even if nothing happens.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let deadlines = self.transport.deadline().into_iter();
        deadlines
            .chain(self.switch.deadline())
            .chain(self.adapter.deadline())
            .min()
    }
}
