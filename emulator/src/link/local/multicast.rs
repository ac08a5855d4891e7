//! Multicast between processes. A port with members listens at one of a fixed number of slots.
//! Senders look through the slots, and copy each datagram to every port that they find, which
//! drops those of other groups.

use std::thread;
use std::time::{Duration, Instant};

use super::socket::{self, Name};
use super::{Inbound, Outbound};
use crate::link::PortAddress;
use crate::link::fabric::Fabric;
use crate::link::poller::Poller;

/// How many ports of a network namespace can be reached, on each link layer.
const SLOTS: u16 = 256;

/// How long a sender goes by what it last found.
const SCAN_INTERVAL: Duration = Duration::from_millis(4);

#[derive(Debug, Default)]
pub(in crate::link) struct Multicast {
    has_joined: bool,
    /// The slots that this port has a lane to.
    pub(in crate::link) listeners: Vec<Name>,
    scanned: Option<Instant>,
}

fn slots(port: PortAddress) -> impl Iterator<Item = Name> {
    let is_roce = port.is_roce();
    (0..SLOTS).map(move |slot| Name::Multicast { is_roce, slot })
}

impl Multicast {
    /// Takes a slot, the first time that it is called.
    pub(in crate::link) fn join(
        &mut self,
        port: PortAddress,
        fabric: &Fabric,
        inbound: &mut Inbound,
        poller: &Poller,
    ) {
        if std::mem::replace(&mut self.has_joined, true) {
            return;
        }
        let listen = || slots(port).find_map(|name| Some((name, socket::listen(name).ok()?)));
        if let Some(socket) = fabric.take_slot(port, listen)
            && inbound.listen(socket, poller).is_ok()
        {
            // Every datagram that is sent after the attach has returned must arrive.
            thread::sleep(SCAN_INTERVAL);
        }
    }

    /// Opens lanes to the ports of other processes that have joined since the last look.
    pub(in crate::link) fn scan(
        &mut self,
        port: PortAddress,
        fabric: &Fabric,
        outbound: &mut Outbound,
        poller: &Poller,
        now: Instant,
    ) {
        if self.scanned.is_some_and(|last| now < last + SCAN_INTERVAL) {
            return;
        }
        self.scanned = Some(now);
        let unknown: Vec<_> = slots(port).filter(|it| !outbound.contains(*it)).collect();
        let found = fabric.with_slots(|own| {
            let others = unknown.into_iter().filter(|name| !own.contains(name));
            outbound.connect(port, poller, others)
        });
        self.listeners.extend(found);
    }
}
