//! The sending ends of a port's lanes to other processes.

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::record::Record;
use super::ring::{Attention, Producer};
use super::socket::{self, Name};
use crate::link::poller::{self, Poller};
use crate::link::process::Unforked;
use crate::link::{Frame, Lane, PortAddress, Signal};

/// How long a ring stays full before its lane counts as stalled.
const STALL: Duration = Duration::from_secs(1);

/// The most bytes that wait for room in one ring. More are lost.
const MAX_BACKLOG: usize = 4 << 20;

#[derive(Debug)]
struct Sender {
    socket: Arc<Unforked>,
    ring: Producer,
    /// What didn't fit into the ring.
    backlog: VecDeque<(Record, Vec<u8>)>,
    backlog_size: usize,
    /// Since when something has waited for room.
    full_since: Option<Instant>,
    /// The least attention at which the consumer is woken for this turn's records.
    unannounced: Option<Attention>,
}

impl Sender {
    fn is_active(&self) -> bool {
        self.full_since.is_some() || self.unannounced.is_some()
    }

    fn is_relieved(&mut self) -> bool {
        self.full_since.is_some() && self.ring.has_room()
    }

    fn announce(&mut self, needed: Attention) {
        self.unannounced = Some(self.unannounced.map_or(needed, |other| other.min(needed)));
    }

    fn push(&mut self, record: Record, bytes: &[u8], needed: Attention, now: Instant) {
        self.announce(needed);
        if self.backlog.is_empty() && self.ring.push(&record, bytes) {
            return;
        }
        self.full_since.get_or_insert(now);
        if self.backlog_size < MAX_BACKLOG {
            self.backlog_size += size_of::<Record>() + bytes.len();
            self.backlog.push_back((record, bytes.to_vec()));
        }
    }

    fn resume(&mut self, now: Instant) {
        while let Some((record, bytes)) = self.backlog.front()
            && self.ring.push(record, bytes)
        {
            self.backlog_size -= size_of::<Record>() + bytes.len();
            self.backlog.pop_front();
            self.announce(Attention::Polled);
        }
        self.full_since = (!self.backlog.is_empty()).then_some(now);
    }
}

#[derive(Debug, Default)]
pub(in crate::link) struct Outbound {
    senders: FxHashMap<Name, Sender>,
    /// The senders that are full, or have records to announce.
    active: Vec<Name>,
}

impl Outbound {
    pub(in crate::link) fn contains(&self, name: Name) -> bool {
        self.senders.contains_key(&name)
    }

    /// Opens a lane from `port` to whichever of `names` are listened at, and returns those.
    pub(in crate::link) fn connect(
        &mut self,
        port: PortAddress,
        poller: &Poller,
        names: impl IntoIterator<Item = Name>,
    ) -> Vec<Name> {
        let (mut connected, mut unused) = (Vec::new(), None);
        for name in names {
            let Some(socket) = unused.take().or_else(|| socket::new().ok()) else {
                break;
            };
            if socket::connect(&socket, name).is_err() {
                unused = Some(socket);
            } else if self.open(socket, name, port, poller).is_ok() {
                connected.push(name);
            }
        }
        connected
    }

    fn open(
        &mut self,
        socket: Unforked,
        name: Name,
        port: PortAddress,
        poller: &Poller,
    ) -> io::Result<()> {
        if !socket::is_trusted(&socket, port) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let (ring, file) = Producer::new()?;
        socket::greet(&socket, port, &file)?;
        poller.watch(&socket)?;
        let sender = Sender {
            socket: Arc::new(socket),
            ring,
            backlog: VecDeque::new(),
            backlog_size: 0,
            full_since: None,
            unannounced: None,
        };
        self.senders.insert(name, sender);
        Ok(())
    }

    /// Uses the lane to `name`, if there is one.
    fn with<R>(&mut self, name: Name, action: impl FnOnce(&mut Sender) -> R) -> Option<R> {
        let sender = self.senders.get_mut(&name)?;
        let was_active = sender.is_active();
        let result = action(sender);
        if sender.is_active() && !was_active {
            self.active.push(name);
        }
        Some(result)
    }

    pub(in crate::link) fn lane(&mut self, name: Name, now: Instant) -> Option<Lane> {
        self.with(name, |sender| {
            if sender.backlog.is_empty() && sender.ring.has_room() {
                Lane::Open
            } else if now < *sender.full_since.get_or_insert(now) + STALL {
                Lane::Full
            } else {
                Lane::Stalled
            }
        })
    }

    /// Returns whether there is a lane to `name`.
    pub(in crate::link) fn send(&mut self, name: Name, frame: &Frame, now: Instant) -> bool {
        let push = |sender: &mut Sender| {
            sender.push(Record::of_frame(frame), &frame.bytes, needs(frame), now)
        };
        self.with(name, push).is_some()
    }

    /// Returns whether there is a lane to `name`.
    pub(in crate::link) fn signal(&mut self, name: Name, signal: Signal, now: Instant) -> bool {
        let (record, words) = Record::of_signal(signal);
        let push =
            |sender: &mut Sender| sender.push(record, words.as_bytes(), Attention::Asleep, now);
        self.with(name, push).is_some()
    }

    /// Whether a ring that something waits for has room.
    pub(in crate::link) fn is_relieved(&mut self) -> bool {
        let mut active = self.active.iter();
        active.any(|name| self.senders.get_mut(name).is_some_and(Sender::is_relieved))
    }

    /// Begins a turn: moves the backlogs into the rings that have room again.
    pub(in crate::link) fn resume(&mut self, now: Instant) {
        self.retain_active(|sender| {
            if sender.is_relieved() {
                sender.resume(now);
            }
        });
    }

    /// Ends a turn: lists the consumers to wake, and unless somebody keeps watch, asks those of the
    /// full rings to wake this port in turn.
    pub(in crate::link) fn announce(
        &mut self,
        attention: Attention,
        wake: &mut Vec<Arc<Unforked>>,
    ) {
        self.retain_active(|sender| {
            let needed = sender.unannounced.take();
            if let Some(needed) = needed {
                sender.ring.note_cpu();
                if sender.ring.must_wake(needed) {
                    wake.push(Arc::clone(&sender.socket));
                }
            }
            if sender.full_since.is_some() && attention == Attention::Asleep {
                sender.ring.request_room();
            }
        });
    }

    fn retain_active(&mut self, mut visit: impl FnMut(&mut Sender)) {
        self.active.retain(|name| {
            self.senders.get_mut(name).is_some_and(|sender| {
                visit(sender);
                sender.is_active()
            })
        });
    }

    /// When the next lane stalls.
    pub(in crate::link) fn deadline(&self, now: Instant) -> Option<Instant> {
        let active = self.active.iter().filter_map(|name| self.senders.get(name));
        let stalls = active.filter_map(|sender| Some(sender.full_since? + STALL));
        stalls.filter(|stall| *stall > now).min()
    }

    /// Attends to a readable socket. If it was of a peer that has gone, returns its name.
    pub(in crate::link) fn on_readable(&mut self, fd: RawFd) -> Option<Name> {
        let mut senders = self.senders.iter();
        let (&name, sender) = senders.find(|(_, sender)| poller::is(&sender.socket, fd))?;
        if socket::take_wake_up(&sender.socket) {
            return None;
        }
        self.senders.remove(&name);
        self.active.retain(|active| *active != name);
        Some(name)
    }
}

/// The least attention at which a consumer is woken for this frame. A program that polls its CQ
/// waits for sends and answers there, but may be anywhere when a one-sided request comes.
fn needs(frame: &Frame) -> Attention {
    match frame.is_one_sided() {
        true => Attention::Polled,
        false => Attention::Asleep,
    }
}
