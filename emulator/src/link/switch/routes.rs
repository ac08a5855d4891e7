//! Which way a destination lies. It is looked for in this process, then on this machine, and is
//! otherwise taken to be on the network.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Sockets, Switch};
use crate::link::fabric::Fabric;
use crate::link::inbox::Inbox;
use crate::link::local::Name;
use crate::link::{Destination, Lane};

/// How long a destination that isn't on this machine is left alone before the next look.
const ABSENCE: Duration = Duration::from_millis(100);
/// The same, for one that died or turned this port away.
const DEATH: Duration = Duration::from_secs(1);

/// The table is pruned when it has doubled, but never below this size.
const MIN_PRUNED: usize = 1024;

#[derive(Clone, Debug)]
pub(super) enum Way {
    Own,
    Neighbour(Arc<Inbox>),
    Process(Name),
    Group,
    /// The lane is lossy or dead.
    Network(Lane),
}

#[derive(Debug)]
struct Route {
    way: Way,
    /// When to look again.
    expiry: Option<Instant>,
}

impl Route {
    fn is_valid(&self, now: Instant) -> bool {
        match &self.way {
            Way::Neighbour(inbox) => !inbox.is_closed(),
            _ => self.expiry.is_none_or(|expiry| now < expiry),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Routes {
    table: FxHashMap<Destination, Route>,
    size_when_pruned: usize,
}

impl Routes {
    fn insert(&mut self, to: Destination, way: Way, now: Instant) {
        if self.table.len() >= 2 * self.size_when_pruned.max(MIN_PRUNED) {
            self.table.retain(|_, route| route.is_valid(now));
            self.size_when_pruned = self.table.len();
        }
        let expiry = match way {
            Way::Network(Lane::Dead) => Some(now + DEATH),
            Way::Network(_) => Some(now + ABSENCE),
            _ => None,
        };
        self.table.insert(to, Route { way, expiry });
    }

    pub(super) fn note_death(&mut self, peer: Destination, now: Instant) {
        self.insert(peer, Way::Network(Lane::Dead), now);
    }

    /// A peer has been heard over UDP.
    pub(super) fn note_life(&mut self, peer: Destination) {
        if let Some(Route {
            way: Way::Network(lane),
            ..
        }) = self.table.get_mut(&peer)
        {
            *lane = Lane::Lossy;
        }
    }

    /// A peer has opened a lane to this port, so there is one back.
    pub(super) fn note_greeting(&mut self, peer: Destination) {
        if let Some(Way::Network(_)) = self.table.get(&peer).map(|route| &route.way) {
            self.table.remove(&peer);
        }
    }
}

impl Switch {
    #[inline]
    pub(super) fn way(&mut self, to: Destination) -> Way {
        if to == self.address.destination() {
            return Way::Own;
        }
        match self.routes.table.get(&to) {
            Some(route) if route.is_valid(self.now) => route.way.clone(),
            _ => self.find_way(to),
        }
    }

    fn find_way(&mut self, to: Destination) -> Way {
        let name = match to {
            Destination::Lid(lid) => Name::Lid(lid),
            Destination::Gid(gid) => Name::Gid(gid),
            Destination::Group => {
                self.find_listeners();
                return Way::Group;
            }
            Destination::Nowhere => return Way::Network(Lane::Lossy),
        };
        let way = if let Some(inbox) = self.fabric.find(to) {
            Way::Neighbour(inbox)
        } else if self.connect(name) {
            Way::Process(name)
        } else if let Some(Way::Network(lane)) = self.routes.table.get(&to).map(|it| &it.way) {
            Way::Network(*lane)
        } else {
            Way::Network(Lane::Lossy)
        };
        self.routes.insert(to, way.clone(), self.now);
        way
    }

    fn connect(&mut self, name: Name) -> bool {
        let Sockets {
            inbound, outbound, ..
        } = &mut self.sockets;
        let connected = inbound.is_listening()
            && outbound.connect(self.address, &self.poller, [name]) == [name];
        if connected {
            self.note_peer();
        }
        connected
    }

    fn find_listeners(&mut self) {
        let Sockets {
            inbound,
            outbound,
            multicast,
            ..
        } = &mut self.sockets;
        if inbound.is_listening() {
            multicast.scan(self.address, self.fabric, outbound, &self.poller, self.now);
        }
        if !multicast.listeners.is_empty() {
            self.note_peer();
        }
    }

    /// Another process is in touch.
    pub(super) fn note_peer(&mut self) {
        if let Some(watchers) = self.watchers.take() {
            Fabric::settle_at_exit();
            let watchers = watchers.iter().filter_map(Weak::upgrade);
            watchers.for_each(|watcher| watcher());
        }
    }

    pub(in crate::link) fn watch_peers(&mut self, watcher: Weak<dyn Fn() + Send + Sync>) {
        let Some(watchers) = &mut self.watchers else {
            return watcher.upgrade().map_or((), |watcher| watcher());
        };
        if watchers.len() == watchers.capacity() {
            watchers.retain(|watcher| watcher.strong_count() > 0);
            watchers.reserve(watchers.len());
        }
        watchers.push(watcher);
    }
}
