//! Links: how packets get from one device to another, and the threads that move them.
//!
//! Each device is a [`Node`] with one lock. Its switch picks a lane for each destination:
//!
//! ```text
//! the same process    the other device's inbox     lossless   inbox
//! the same machine    a ring in shared memory      lossless   local
//! anywhere else       RoCEv2 over UDP              lossy      udp
//! ```
//!
//! Whichever thread is at hand does the work: the one that rings a doorbell, one that polls an
//! empty CQ, or else the device's own. No thread holds two devices' locks, so none can deadlock.

mod capture;
mod fabric;
mod faults;
mod frame;
mod inbox;
mod lane;
mod local;
mod moderation;
mod node;
mod path;
mod poller;
pub(crate) mod process;
mod service;
mod switch;
mod turn;
mod udp;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use faults::{Faults, Injector};
pub use frame::{Frame, MAX_TRAIN};
pub use lane::{Lane, Link, Probe, Signal};
pub use node::{Node, PortConfig};
pub(crate) use path::mac_address;
pub use path::{Attachment, Destination, Path, PortAddress, Route};
pub(crate) use service::spawn_without_signals;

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
    /// The bytes of those sent, from their transport headers on.
    pub bytes_sent: u64,
    /// The same of those that arrived.
    pub bytes_received: u64,
}

/// The device belongs to the process that this one was forked from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inherited;

/// One device's panic must not spread to every device that talks to it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
