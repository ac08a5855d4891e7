//! A port's switch: it picks the lane for each destination, and applies faults and the capture.

mod buffers;
mod intake;
mod routes;

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::capture::Capture;
use super::fabric::{Fabric, Reservation};
use super::faults::{Faults, Injector};
use super::frame::Frame;
use super::inbox::{Agenda, Inbox};
use super::lane::{Lane, Link, Message, Signal};
use super::local::{Attention, Inbound, Multicast, Outbound};
use super::path::{Destination, PortAddress};
use super::poller::Poller;
use super::process::Unforked;
use super::udp;
use buffers::Buffers;
pub(super) use intake::News;
use routes::{Routes, Way};

/// The bytes that count as one packet of a call's budget.
const PACKET_SIZE: usize = 4096;

/// A port's sockets, and the lanes that run over them.
#[derive(Debug, Default)]
struct Sockets {
    inbound: Inbound,
    outbound: Outbound,
    multicast: Multicast,
    udp: Option<udp::Socket>,
}

#[derive(Debug)]
pub(super) struct Switch {
    address: PortAddress,
    fabric: &'static Fabric,
    poller: Arc<Poller>,
    inbox: Arc<Inbox>,
    sockets: Sockets,
    routes: Routes,
    pub(super) injector: Injector,
    pub(super) capture: Option<Capture>,
    buffers: Buffers,
    /// From this port itself and from its inbox, to be acted on.
    arrived: VecDeque<Message>,
    /// For other ports of this process. They leave after this turn's completions are written.
    departing: Vec<(Arc<Inbox>, Message)>,
    /// What other processes were last told to wake this port for.
    pub(super) attention: Attention,
    /// Whether anything has crossed to or from another process since this was cleared.
    pub(super) has_traffic: bool,
    /// Who waits for another process to get in touch, until one has.
    watchers: Option<Vec<Weak<dyn Fn() + Send + Sync>>>,
    /// The time of this turn, and the packets sent in it.
    now: Instant,
    packets: usize,
}

impl Switch {
    pub(super) fn new(
        fabric: &'static Fabric,
        address: PortAddress,
        poller: Arc<Poller>,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self {
            address,
            fabric,
            poller,
            inbox,
            sockets: Sockets::default(),
            routes: Routes::default(),
            injector: Injector::new(Faults::default()),
            capture: None,
            buffers: Buffers::default(),
            arrived: VecDeque::new(),
            departing: Vec::new(),
            attention: Attention::Awake,
            has_traffic: false,
            watchers: Some(Vec::new()),
            now: Instant::now(),
            packets: 0,
        }
    }

    /// Plugs the port in.
    pub(super) fn open(&mut self, reservation: Reservation) -> io::Result<()> {
        if let Some(listener) = reservation.listener {
            self.sockets.inbound.listen(listener, &self.poller)?;
        }
        if let Some(socket) = &reservation.udp {
            self.poller.watch(socket)?;
        }
        self.sockets.udp = reservation.udp;
        self.fabric.connect(self.address, Arc::clone(&self.inbox));
        Ok(())
    }

    /// Gives up the port's address, and ends its lanes.
    pub(super) fn close(&mut self) {
        (self.sockets, self.capture) = (Sockets::default(), None);
        self.fabric.release(self.address);
        self.inbox.close();
    }

    /// Has other processes' multicast datagrams come to this port.
    pub(super) fn join_multicast(&mut self) {
        let Sockets {
            inbound, multicast, ..
        } = &mut self.sockets;
        if inbound.is_listening() {
            multicast.join(self.address, self.fabric, inbound, &self.poller);
        }
    }

    /// Begins a turn.
    pub(super) fn begin(&mut self, now: Instant) {
        self.now = now;
        self.inbox.collect(&mut self.arrived);
        self.sockets.outbound.resume(now);
        if self.injector.deadline().is_some() {
            self.impair(Vec::new());
        }
    }

    /// Ends a turn. Once the device is unlocked, the caller works off the agenda, and wakes the
    /// other ends of the sockets in `wake`. Returns whether the port needs another turn at once.
    pub(super) fn finish(&mut self, agenda: &mut Agenda, wake: &mut Vec<Arc<Unforked>>) -> bool {
        for (inbox, message) in self.departing.drain(..) {
            inbox.deliver(message);
            agenda.add(&inbox.station);
        }
        self.inbox.relieve(agenda);
        agenda.charge(std::mem::take(&mut self.packets));
        self.sockets.outbound.announce(self.attention, wake);
        !self.arrived.is_empty() || self.sockets.outbound.is_relieved()
    }

    /// When the port needs a turn even if nothing happens.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let stall = self.sockets.outbound.deadline(self.now);
        stall.into_iter().chain(self.injector.deadline()).min()
    }

    fn impair(&mut self, packets: Vec<Frame>) {
        for packet in self.injector.pass(packets, self.now) {
            self.forward(packet);
        }
    }

    fn forward(&mut self, frame: Frame) {
        if let Some(capture) = &mut self.capture {
            capture.record(&frame);
        }
        let to = frame.path.destination(self.address);
        match self.way(to) {
            Way::Own => self.loop_back(Message::Frame(frame)),
            Way::Neighbour(inbox) => self.hand_over(inbox, Message::Frame(frame)),
            Way::Process(name) => {
                self.has_traffic |= self.sockets.outbound.send(name, &frame, self.now);
                self.buffers.recycle(frame.bytes);
            }
            Way::Group => self.flood(frame),
            Way::Network(_) => match (&self.sockets.udp, frame.train_mtu) {
                (Some(socket), 0) => socket.send(frame),
                (Some(socket), _) => frame.split().for_each(|packet| socket.send(packet)),
                (None, _) => {}
            },
        }
    }

    fn loop_back(&mut self, message: Message) {
        self.inbox.reserve(&message);
        self.arrived.push_back(message);
    }

    fn hand_over(&mut self, inbox: Arc<Inbox>, message: Message) {
        inbox.reserve(&message);
        self.departing.push((inbox, message));
    }

    /// Copies a multicast datagram to every port that may have members.
    fn flood(&mut self, frame: Frame) {
        let (own, is_roce) = (self.address.destination(), self.address.is_roce());
        let is_alike = |port| port != own && matches!(port, Destination::Gid(_)) == is_roce;
        for inbox in self.fabric.inboxes(is_alike) {
            self.hand_over(inbox, Message::Frame(frame.clone()));
        }
        for name in &self.sockets.multicast.listeners {
            self.has_traffic |= self.sockets.outbound.send(*name, &frame, self.now);
        }
        self.loop_back(Message::Frame(frame));
    }
}

impl Link for Switch {
    fn lane(&mut self, to: Destination) -> Lane {
        let has_room = match self.way(to) {
            Way::Own => self.inbox.has_room(),
            Way::Neighbour(inbox) => inbox.has_room_for(&self.inbox.station),
            Way::Process(name) => {
                let lane = self.sockets.outbound.lane(name, self.now);
                return lane.unwrap_or(Lane::Dead);
            }
            Way::Group => {
                let (outbound, now) = (&mut self.sockets.outbound, self.now);
                let mut listeners = self.sockets.multicast.listeners.iter();
                self.inbox.has_room()
                    && listeners.all(|name| outbound.lane(*name, now) != Some(Lane::Full))
            }
            Way::Network(lane) => return lane,
        };
        if has_room { Lane::Open } else { Lane::Full }
    }

    fn send(&mut self, frame: Frame) {
        self.packets += 1 + frame.bytes.len() / PACKET_SIZE;
        match self.injector.is_idle() {
            true => self.forward(frame),
            false => self.impair(frame.split().collect()),
        }
    }

    fn signal(&mut self, to: Destination, signal: Signal) {
        let message = Message::Signal(self.address.destination(), signal);
        match self.way(to) {
            Way::Own => self.loop_back(message),
            Way::Neighbour(inbox) => self.hand_over(inbox, message),
            Way::Process(name) => _ = self.sockets.outbound.signal(name, signal, self.now),
            Way::Group | Way::Network(_) => {}
        }
    }

    fn buffer(&mut self, size: usize) -> Vec<u8> {
        self.buffers.take(size)
    }
}
