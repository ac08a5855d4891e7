//! Links: how packets get from one device to another, and the threads that move them.
//!
//! Each device is a [`Node`] with one lock. A packet for a device of the same process goes into
//! that device's inbox, and the sending thread, once it has let go of its own lock, gives the
//! receiver a turn. No thread holds two devices' locks, so none can deadlock, and in-memory work is
//! done when the doorbell returns. Other RoCE packets leave through a UDP socket. One thread per
//! device sleeps until a datagram arrives or a timer expires.

mod fabric;
mod faults;
mod frame;
mod node;
mod path;
mod udp;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use faults::{Faults, Injector};
pub use frame::Frame;
pub use node::Node;
pub(crate) use node::spawn_without_signals;
pub use path::{Attachment, Path, PortAddress, Route};

/// Packet counts of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Packets sent, before faults.
    pub sent: u64,
    /// Packets that arrived.
    pub received: u64,
    /// Those of them that were malformed, unsolicited, out of sequence or refused.
    pub dropped: u64,
    /// Packets sent again.
    pub retransmitted: u64,
}

/// The device belongs to the process that this one was forked from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inherited;

/// A device, whatever its adapter, as the others see it.
trait Station: Send + Sync {
    /// Puts a packet into its inbox, without taking its lock.
    fn deliver(&self, frame: Frame);

    /// Gives it a turn, under its lock.
    fn turn(self: Arc<Self>, agenda: &mut Agenda);
}

/// The stations that the present thread owes a turn.
#[derive(Default)]
struct Agenda(Vec<Arc<dyn Station>>);

impl Agenda {
    fn add(&mut self, station: Arc<dyn Station>) {
        if !self.0.iter().any(|listed| Arc::ptr_eq(listed, &station)) {
            self.0.push(station);
        }
    }

    /// Gives turns until nobody has anything left to do. The caller holds no lock.
    fn work_off(mut self) {
        while !self.0.is_empty() {
            self.0.remove(0).turn(&mut self);
        }
    }
}

/// One device's panic must not spread to every device that talks to it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
