//! The lane between two devices of one process.
//!
//! The sender puts its frames into the receiver's inbox. Once it has let go of its own lock, the
//! same thread gives the receiver a turn, so such work is usually done when the doorbell returns.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use super::lane::Message;
use super::lock;

/// The weight of messages at which an inbox is full.
const CAPACITY: usize = 256 << 10;

/// The work that one call may do, in packets of up to 4 KiB. The devices' threads do the rest.
const BUDGET: usize = 16_384;

/// A device, whatever its adapter, as the others see it.
pub(super) trait Station: Send + Sync {
    /// Gives it a turn, under its lock.
    fn turn(&self, agenda: &mut Agenda);

    /// Has its own thread take a turn.
    fn wake(&self);

    /// Waits briefly for the end of the turn that is under way.
    fn settle(&self);
}

#[derive(Debug)]
pub(super) struct Inbox {
    pub(super) station: Weak<dyn Station>,
    messages: Mutex<VecDeque<Message>>,
    has_messages: AtomicBool,
    /// Of the messages that have been sent here, and not yet acted on.
    weight: AtomicUsize,
    /// The senders that found it full.
    waiters: Mutex<Vec<Weak<dyn Station>>>,
    has_waiters: AtomicBool,
    is_closed: AtomicBool,
}

impl Inbox {
    pub(super) fn new(station: Weak<dyn Station>) -> Self {
        Self {
            station,
            messages: Mutex::default(),
            has_messages: AtomicBool::new(false),
            weight: AtomicUsize::new(0),
            waiters: Mutex::default(),
            has_waiters: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub(super) fn has_room(&self) -> bool {
        self.weight.load(SeqCst) < CAPACITY || self.is_closed()
    }

    /// Like [`has_room`](Self::has_room). If there is none, `sender` gets a turn when there is.
    pub(super) fn has_room_for(&self, sender: &Weak<dyn Station>) -> bool {
        if self.has_room() {
            return true;
        }
        let mut waiters = lock(&self.waiters);
        if !waiters.iter().any(|waiter| Weak::ptr_eq(waiter, sender)) {
            waiters.push(Weak::clone(sender));
        }
        self.has_waiters.store(true, SeqCst);
        self.has_room()
    }

    /// Takes room for a message that is about to be delivered.
    pub(super) fn reserve(&self, message: &Message) {
        self.weight.fetch_add(message.weight(), SeqCst);
    }

    /// Gives back the room of a message that is being acted on.
    pub(super) fn release(&self, message: &Message) {
        self.weight.fetch_sub(message.weight(), SeqCst);
    }

    pub(super) fn deliver(&self, message: Message) {
        let mut messages = lock(&self.messages);
        messages.push_back(message);
        self.has_messages.store(true, Release);
    }

    /// Moves what has been delivered to the end of `arrived`.
    pub(super) fn collect(&self, arrived: &mut VecDeque<Message>) {
        if self.has_messages.load(Acquire) {
            let mut messages = lock(&self.messages);
            self.has_messages.store(false, Release);
            arrived.append(&mut messages);
        }
    }

    /// Puts the senders that wait for room on the agenda.
    pub(super) fn relieve(&self, agenda: &mut Agenda) {
        if self.has_waiters.load(SeqCst) {
            let mut waiters = lock(&self.waiters);
            self.has_waiters.store(false, SeqCst);
            waiters.drain(..).for_each(|waiter| agenda.add(&waiter));
        }
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let mut waiters = Agenda::default();
        self.relieve(&mut waiters);
        waiters.delegate();
    }
}

/// The stations that the present thread owes a turn.
#[derive(Default)]
pub(super) struct Agenda {
    stations: VecDeque<Weak<dyn Station>>,
    spent: usize,
}

impl Agenda {
    pub(super) fn add(&mut self, station: &Weak<dyn Station>) {
        if !self.stations.iter().any(|it| Weak::ptr_eq(it, station)) {
            self.stations.push_back(Weak::clone(station));
        }
    }

    /// Counts work against the budget.
    pub(super) fn charge(&mut self, packets: usize) {
        self.spent += packets;
    }

    /// Gives turns until nobody has anything left to do, or the budget is spent. The caller holds
    /// no lock.
    #[inline]
    pub(super) fn work_off(mut self) {
        while self.spent < BUDGET
            && let Some(station) = self.stations.pop_front()
        {
            if let Some(station) = station.upgrade() {
                station.turn(&mut self);
            }
        }
        self.delegate();
    }

    fn delegate(self) {
        let stations = self.stations.iter().filter_map(Weak::upgrade);
        stations.for_each(|station: Arc<dyn Station>| station.wake());
    }
}
