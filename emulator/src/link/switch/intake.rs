//! What comes to a port: from its own process, from other processes' rings, and over UDP.

use std::os::fd::RawFd;
use std::sync::Arc;

use super::{Sockets, Switch};
use crate::link::lane::Message;
use crate::link::local::{Attention, Name};
use crate::link::process::Unforked;
use crate::link::{Destination, Frame, Link, Signal, poller};

/// What a readable socket came to.
pub(in crate::link) enum News {
    Datagrams,
    Death(Destination),
}

impl Switch {
    /// Attends to a socket that the poller found readable.
    pub(in crate::link) fn on_readable(&mut self, fd: RawFd) -> Option<News> {
        let Sockets {
            inbound,
            outbound,
            multicast,
            udp,
        } = &mut self.sockets;
        if udp.as_ref().is_some_and(|socket| poller::is(socket, fd)) {
            return Some(News::Datagrams);
        }
        if let Some(peer) = inbound.on_readable(fd, self.address, &self.poller) {
            self.routes.note_greeting(peer.destination());
            self.note_peer();
            return None;
        }
        let peer = match outbound.on_readable(fd)? {
            Name::Lid(lid) => Destination::Lid(lid),
            Name::Gid(gid) => Destination::Gid(gid),
            slot @ Name::Multicast { .. } => {
                multicast.listeners.retain(|name| *name != slot);
                return None;
            }
        };
        self.routes.note_death(peer, self.now);
        Some(News::Death(peer))
    }

    /// The next message from a port of this process.
    pub(in crate::link) fn next_from_process(&mut self) -> Option<Message> {
        let message = self.arrived.pop_front()?;
        self.inbox.release(&message);
        Some(message)
    }

    pub(in crate::link) fn has_arrivals_from_process(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// How many lanes come from other processes.
    pub(in crate::link) fn lanes(&self) -> usize {
        self.sockets.inbound.len()
    }

    pub(in crate::link) fn next_from_lane(&mut self, lane: usize) -> Option<Message> {
        let allocate = |size| self.buffers.take(size);
        let message = self.sockets.inbound.next(lane, allocate)?;
        self.has_traffic = true;
        // Without a lane back there can be no echo, and the peer would wait for ever.
        if let Message::Signal(peer, Signal::Probe(_)) = message
            && !self.lane(peer).is_lossless()
        {
            self.sockets.inbound.hang_up(lane);
        }
        Some(message)
    }

    /// Puts a frame back at the head of its lane.
    pub(in crate::link) fn defer(&mut self, lane: usize, frame: Frame) {
        self.sockets.inbound.defer(lane, frame);
    }

    /// Ends the reading of lanes in this turn.
    pub(in crate::link) fn finish_reading(&mut self, wake: &mut Vec<Arc<Unforked>>) {
        self.sockets.inbound.announce(wake);
    }

    pub(in crate::link) fn next_datagram(&mut self) -> Option<Frame> {
        let frame = self.sockets.udp.as_mut()?.receive(self.address)?;
        self.routes.note_life(frame.source.destination());
        self.note_peer();
        Some(frame)
    }

    /// Whether a frame is for this port, which has members in its group or not. It is captured if
    /// so, unless the port sent it.
    pub(in crate::link) fn admit(&mut self, frame: &Frame, has_members: bool) -> bool {
        let is_ours = has_members || frame.path.leads_to(self.address);
        if let Some(capture) = &mut self.capture
            && is_ours
            && frame.source != self.address
        {
            capture.record(frame);
        }
        is_ours
    }

    /// Takes back a frame that has been acted on.
    pub(in crate::link) fn recycle(&mut self, frame: Frame) {
        self.buffers.recycle(frame.bytes);
    }

    /// Whether another process has sent something, or made room that was waited for.
    pub(in crate::link) fn has_news(&mut self) -> bool {
        self.sockets.inbound.has_arrivals() || self.sockets.outbound.is_relieved()
    }

    /// Whether a peer may be waiting for the calling thread's CPU.
    pub(in crate::link) fn may_share_cpu(&self) -> bool {
        self.sockets.inbound.may_share_cpu()
    }

    pub(in crate::link) fn has_deferred(&self) -> bool {
        self.sockets.inbound.has_deferred()
    }

    /// Tells other processes what to wake this port for. The caller then looks for news.
    pub(in crate::link) fn attend(&mut self, attention: Attention) {
        self.attention = attention;
        self.sockets.inbound.attend(attention);
        // Every record has been announced by now, so there is nobody to wake.
        self.sockets.outbound.announce(attention, &mut Vec::new());
    }
}
