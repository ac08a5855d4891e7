//! Flow control on a lossy lane: how many unanswered RC packets a port may have out to one peer.
//!
//! A UDP socket has no link-level credits, so the sender holds back. All queue pairs with the same
//! peer share one window. Lossless lanes have credits, and need none of this.

use rustc_hash::FxHashMap;

use crate::link::Destination;

/// The window. With Linux's default limits a socket holds about 50 datagrams of 4 KiB.
pub(super) const PACKETS: u32 = 32;

/// How many packets are acknowledged, or asked for by a read, at a time.
pub(super) const STRIDE: u32 = PACKETS / 2;

/// What one queue pair has in a window.
#[derive(Debug, Default)]
pub(super) struct Share {
    packets: u32,
    /// The peer, and which of its successive windows counts the packets.
    window: Option<(Destination, u64)>,
}

#[derive(Debug)]
struct Window {
    packets: u32,
    serial: u64,
}

/// The windows that have packets in them.
#[derive(Debug, Default)]
pub(super) struct Windows {
    peers: FxHashMap<Destination, Window>,
    serial: u64,
}

impl Windows {
    pub(super) fn is_full(&self, peer: Destination) -> bool {
        let window = self.peers.get(&peer);
        window.is_some_and(|window| window.packets >= PACKETS)
    }

    /// How many packets the holder of `share` may have out: what the others leave, or one.
    pub(super) fn allowance(&self, peer: Destination, share: &Share) -> u32 {
        let others = self.peers.get(&peer).map_or(0, |window| {
            let is_counted = share.window == Some((peer, window.serial));
            window.packets - if is_counted { share.packets } else { 0 }
        });
        PACKETS.saturating_sub(others).max(1)
    }

    /// Records that the holder of `share` now has `packets` out to `peer`.
    pub(super) fn update(&mut self, peer: Destination, share: &mut Share, packets: u32) {
        if packets == share.packets {
            return;
        }
        self.release(share);
        if packets > 0 {
            self.serial += 1;
            let serial = self.serial;
            let empty = Window { packets: 0, serial };
            let window = self.peers.entry(peer).or_insert(empty);
            window.packets += packets;
            (share.packets, share.window) = (packets, Some((peer, window.serial)));
        }
    }

    pub(super) fn release(&mut self, share: &mut Share) {
        if let Some((peer, serial)) = share.window.take()
            && let Some(window) = self.peers.get_mut(&peer)
            && window.serial == serial
        {
            window.packets -= share.packets;
            if window.packets == 0 {
                self.peers.remove(&peer);
            }
        }
        share.packets = 0;
    }

    /// Stops counting what is out to `peer`, so that silent queue pairs don't block the others.
    pub(super) fn write_off(&mut self, peer: Destination) {
        self.peers.remove(&peer);
    }
}
