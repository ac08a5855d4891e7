//! The receiving ends of a port's lanes from other processes, and the sockets that they come by.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use rustix::io::Errno;

use super::ring::{Attention, Consumer, Garbage};
use super::socket;
use crate::link::lane::Message;
use crate::link::poller::{self, Poller};
use crate::link::process::Unforked;
use crate::link::{Frame, PortAddress};

/// The most lanes that a port accepts.
const MAX_LANES: usize = 1024;

#[derive(Debug)]
struct Receiver {
    /// `None` once the peer has gone. What it left in the ring is still read.
    socket: Option<Arc<Unforked>>,
    /// The peer and its ring, from its greeting until it sends garbage.
    ring: Option<(PortAddress, Consumer)>,
    /// A frame that the transport has deferred. The ring waits behind it.
    deferred: Option<Frame>,
    /// Whether this turn has made room in the ring.
    has_popped: bool,
}

impl Receiver {
    fn has_records(&self) -> bool {
        self.ring.as_ref().is_some_and(|(_, ring)| !ring.is_empty())
    }

    /// Reads the greeting, and returns the peer's address if it has come.
    fn read_greeting(&mut self, port: PortAddress) -> io::Result<Option<PortAddress>> {
        let socket = self.socket.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let Some((source, file)) = socket::read_greeting(socket, port)? else {
            return Ok(None);
        };
        self.ring = Some((source, Consumer::new(&file)?));
        Ok(Some(source))
    }
}

#[derive(Debug, Default)]
pub(in crate::link) struct Inbound {
    listeners: Vec<Unforked>,
    /// Closed for a moment to turn a peer away when the process is out of descriptors. Otherwise
    /// the peer would wait for ever.
    spare: Option<Unforked>,
    receivers: Vec<Receiver>,
}

impl Inbound {
    pub(in crate::link) fn listen(&mut self, socket: Unforked, poller: &Poller) -> io::Result<()> {
        if self.spare.is_none() {
            self.spare = Some(socket::new()?);
        }
        poller.watch(&socket)?;
        self.listeners.push(socket);
        Ok(())
    }

    /// Whether peers can answer this port.
    pub(in crate::link) fn is_listening(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// Attends to a readable socket. If a peer has just greeted `port`, returns its address.
    pub(in crate::link) fn on_readable(
        &mut self,
        fd: RawFd,
        port: PortAddress,
        poller: &Poller,
    ) -> Option<PortAddress> {
        let is_meant = |receiver: &&mut Receiver| {
            let socket = receiver.socket.as_ref();
            socket.is_some_and(|socket| poller::is(socket, fd))
        };
        let receiver = match self.listeners.iter().position(|it| poller::is(it, fd)) {
            Some(index) => self.accept(index, port, poller)?,
            None => self.receivers.iter_mut().find(is_meant)?,
        };
        if receiver.ring.is_none() {
            let greeted = receiver.read_greeting(port);
            return greeted.inspect_err(|_| receiver.socket = None).ok()?;
        }
        (receiver.socket).take_if(|socket| !socket::take_wake_up(socket));
        None
    }

    fn accept(
        &mut self,
        index: usize,
        port: PortAddress,
        poller: &Poller,
    ) -> Option<&mut Receiver> {
        let accepted = socket::accept(&self.listeners[index]);
        if let Err(Errno::MFILE | Errno::NFILE) = accepted {
            self.spare = None;
            drop(socket::accept(&self.listeners[index]));
            self.spare = socket::new().ok();
        }
        let socket = accepted.ok()?;
        if self.receivers.len() >= MAX_LANES || !socket::is_trusted(&socket, port) {
            return None;
        }
        poller.watch(&socket).ok()?;
        self.receivers.push(Receiver {
            socket: Some(Arc::new(socket)),
            ring: None,
            deferred: None,
            has_popped: false,
        });
        self.receivers.last_mut()
    }

    /// How many lanes there are. They keep their indices until [`announce`](Self::announce).
    pub(in crate::link) fn len(&self) -> usize {
        self.receivers.len()
    }

    /// The next message of a lane. Garbage ends the lane.
    pub(in crate::link) fn next(
        &mut self,
        lane: usize,
        allocate: impl FnOnce(usize) -> Vec<u8>,
    ) -> Option<Message> {
        let receiver = &mut self.receivers[lane];
        if let Some(frame) = receiver.deferred.take() {
            return Some(Message::Frame(frame));
        }
        let (source, ring) = receiver.ring.as_mut()?;
        let popped = ring.pop(allocate).transpose()?;
        receiver.has_popped = true;
        let message = popped.and_then(|(record, bytes)| record.decode(bytes, *source));
        let discard = |_: &Garbage| (receiver.socket, receiver.ring) = (None, None);
        message.inspect_err(discard).ok()
    }

    /// Puts back the frame that [`next`](Self::next) gave.
    pub(in crate::link) fn defer(&mut self, lane: usize, frame: Frame) {
        self.receivers[lane].deferred = Some(frame);
    }

    /// Tells a lane's sender to stop using it.
    pub(in crate::link) fn hang_up(&self, lane: usize) {
        if let Some(socket) = &self.receivers[lane].socket {
            socket::hang_up(socket);
        }
    }

    /// Whether a lane has a message that isn't waiting for the program.
    pub(in crate::link) fn has_arrivals(&self) -> bool {
        let mut receivers = self.receivers.iter();
        receivers.any(|receiver| receiver.deferred.is_none() && receiver.has_records())
    }

    /// Whether a peer may be waiting for the calling thread's CPU. Of those on UDP nothing is known.
    pub(in crate::link) fn may_share_cpu(&self) -> bool {
        let cpu = rustix::thread::sched_getcpu();
        let mut rings = self.receivers.iter().filter_map(|it| it.ring.as_ref());
        self.receivers.is_empty() || rings.any(|(_, ring)| ring.may_share_cpu(cpu))
    }

    pub(in crate::link) fn has_deferred(&self) -> bool {
        let mut receivers = self.receivers.iter();
        receivers.any(|receiver| receiver.deferred.is_some())
    }

    /// Ends a turn that read the lanes: lists the producers to wake, and drops finished lanes.
    pub(in crate::link) fn announce(&mut self, wake: &mut Vec<Arc<Unforked>>) {
        self.receivers.retain_mut(|receiver| {
            if std::mem::take(&mut receiver.has_popped)
                && let Some((_, ring)) = &receiver.ring
                && ring.must_wake()
            {
                wake.extend(receiver.socket.clone());
            }
            receiver.socket.is_some() || receiver.deferred.is_some() || receiver.has_records()
        });
    }

    /// Tells the producers what to wake this port for.
    pub(in crate::link) fn attend(&self, attention: Attention) {
        let rings = self.receivers.iter().filter_map(|it| it.ring.as_ref());
        rings.for_each(|(_, ring)| ring.attend(attention));
    }
}
