//! Incoming frames: which queue pairs they are for, and whether they should wait in their lane.

use std::net::Ipv6Addr;

use uverbs_abi::roce::{MULTICAST_QP, Packet};

use super::{Surroundings, Transport, srd};
use crate::link::Frame;

impl Transport {
    /// Acts on a frame. An acknowledgement leaves at once, other answers with [`run`](Self::run).
    pub fn receive(&mut self, around: &mut Surroundings<'_>, frame: &Frame) {
        let members = frame.path.group().map(|group| self.members_of(group));
        // A switch would not have sent a group's packet to a port without members.
        if self.port.is_down || members.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        let (mut accepted, mut packets) = (false, 1);
        if let Ok(packet) = Packet::parse(&frame.bytes) {
            packets = frame.packets(&packet);
            if packets > 1 && !self.takes_train(frame, &packet, members.is_some()) {
                return frame.split().for_each(|frame| self.receive(around, &frame));
            }
            for qp in receivers(&packet, members.as_deref()) {
                if let Some(pair) = self.qps.get_mut(qp) {
                    accepted |= pair.receive(&mut self.port, around, frame, &packet).is_ok();
                    pair.schedule(&mut self.port);
                }
            }
        } else if let Some(packet) = srd::Packet::parse(&frame.bytes) {
            accepted = self.receive_srd(around, frame, &packet);
        }
        self.port.counters.received += u64::from(packets);
        self.port.counters.bytes_received += frame.bytes.len() as u64;
        self.port.counters.dropped += u64::from(if accepted { 0 } else { packets });
    }

    /// Whether a frame from a lossless lane had better stay there for now, because a program that
    /// it is for lags behind. This holds for a limited time only.
    pub fn defers(&mut self, around: &mut Surroundings<'_>, frame: &Frame) -> bool {
        let Ok(packet) = Packet::parse(&frame.bytes) else {
            return false;
        };
        let members = frame.path.group().map(|group| self.members_of(group));
        let mut defers = false;
        for qp in receivers(&packet, members.as_deref()) {
            if let Some(pair) = self.qps.get_mut(qp) {
                defers |= pair.defers(&mut self.port, around, frame, &packet);
            }
        }
        defers
    }

    /// Whether a queue pair is in this multicast group.
    pub fn has_members_in(&self, group: Ipv6Addr) -> bool {
        let mut members = self.members.range((group, 0)..=(group, u32::MAX));
        members.next().is_some()
    }

    /// Says whether the packet was taken.
    fn receive_srd(
        &mut self,
        around: &mut Surroundings<'_>,
        frame: &Frame,
        packet: &srd::Packet<'_>,
    ) -> bool {
        if let Some(pair) = self.qps.get_mut(&packet.dest_qp())
            && let Some(outcome) = pair.receive_srd(&mut self.port, around, frame, packet)
        {
            pair.schedule(&mut self.port);
            return outcome.is_ok();
        }
        srd::refuse(&mut self.port, around.link, frame, packet);
        false
    }

    fn members_of(&self, group: Ipv6Addr) -> Vec<u32> {
        let members = self.members.range((group, 0)..=(group, u32::MAX));
        members.map(|(_, qp)| *qp).collect()
    }

    /// Whether taking the train at once comes to the same as taking its packets one by one.
    fn takes_train(&self, frame: &Frame, packet: &Packet<'_>, multicast: bool) -> bool {
        let pair = self.qps.get(&packet.header.dest_qp);
        !multicast && pair.is_some_and(|pair| pair.takes_train(frame, packet))
    }
}

/// The queue pairs that a packet is for. `members` are those of its group, if it has one.
fn receivers<'a>(packet: &'a Packet<'_>, members: Option<&'a [u32]>) -> &'a [u32] {
    match members {
        None => std::slice::from_ref(&packet.header.dest_qp),
        Some(members) if packet.header.dest_qp == MULTICAST_QP => members,
        Some(_) => &[],
    }
}
