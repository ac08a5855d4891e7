//! Flow control: how many unanswered RC packets a port may have on the link.
//!
//! A UDP socket has no link-level credits, so the sender holds back. All queue pairs share one
//! window, but each may always have one request out, so that none waits for another's peer.

/// The window. With Linux's default limits a socket holds about 50 datagrams of 4 KiB.
pub(super) const PACKETS: u32 = 32;

/// How many packets are acknowledged, or asked for by a read, at a time.
pub(super) const STRIDE: u32 = PACKETS / 2;

/// What one queue pair has on the link.
#[derive(Debug, Default)]
pub(super) struct Share(u32);

/// What all the queue pairs of a port have on the link.
#[derive(Debug, Default)]
pub(super) struct Window {
    packets: u32,
    senders: u32,
}

impl Window {
    /// How many packets the holder of `share` may have out: a fair part of what is free.
    pub(super) fn allowance(&self, share: &Share) -> u32 {
        let senders = self.senders + u32::from(share.0 == 0);
        let free = PACKETS.saturating_sub(self.packets - share.0);
        free.min(PACKETS / senders).max(1)
    }

    /// Records that the holder of `share` now has `packets` out.
    pub(super) fn update(&mut self, share: &mut Share, packets: u32) {
        self.packets = self.packets - share.0 + packets;
        self.senders = self.senders - u32::from(share.0 > 0) + u32::from(packets > 0);
        share.0 = packets;
    }
}
