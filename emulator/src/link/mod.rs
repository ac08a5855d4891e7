//! Links: how packets get from one device to another, and the threads that move them.

mod path;

use std::io;
use std::net::Ipv6Addr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use path::{Attachment, Path, PortAddress, Route};

use crate::transport::{Adapter, Transport};

/// What goes wrong with the packets that a port sends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The seed of the choices.
    pub seed: u64,
    /// The share of packets lost, from 0 to 1.
    pub loss: f64,
    /// The share of packets sent twice.
    pub duplication: f64,
    /// The share of packets that later ones overtake.
    pub reordering: f64,
    /// How long every packet is held back.
    pub delay: Duration,
}

/// Packet counts of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Packets sent, before faults.
    pub sent: u64,
    /// Packets that arrived.
    pub received: u64,
    /// Those of them that were malformed or unsolicited.
    pub dropped: u64,
    /// Packets sent again.
    pub retransmitted: u64,
}

/// The device belongs to the process that this one was forked from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inherited;

/// A device on a link: its one lock, and under it the adapter and the transport.
#[derive(Debug)]
pub struct Node<A> {
    state: Mutex<(A, Transport, Faults)>,
    address: PortAddress,
    process: u32,
}

impl<A: Adapter> Node<A> {
    /// Attaches a port of `mtu` bytes, and builds the adapter once its address is known.
    pub fn new(
        _attachment: Attachment,
        _mtu: u32,
        adapter: impl FnOnce(PortAddress) -> A,
    ) -> io::Result<Self> {
        let address = PortAddress {
            lid: 1,
            gid: Ipv6Addr::LOCALHOST,
        };
        let state = Mutex::new((adapter(address), Transport::default(), Faults::default()));
        Ok(Self {
            state,
            address,
            process: std::process::id(),
        })
    }

    /// The port's address.
    pub fn address(&self) -> PortAddress {
        self.address
    }

    /// Runs `change` under the device's lock, then all the traffic that follows from it.
    pub fn with<R>(
        &self,
        change: impl FnOnce(&mut A, &mut Transport) -> R,
    ) -> Result<R, Inherited> {
        if self.process != std::process::id() {
            return Err(Inherited);
        }
        let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(change(&mut state.0, &mut state.1))
    }

    /// Replaces the faults of the packets that this port sends.
    pub fn set_faults(&self, faults: Faults) -> Result<(), Inherited> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).2 = faults;
        Ok(())
    }

    /// The port's packet counts.
    pub fn counters(&self) -> Result<Counters, Inherited> {
        Ok(Counters::default())
    }
}
