//! Addresses: of a port, and of the way from one port to another.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

pub(super) const UNICAST_LIDS: RangeInclusive<u16> = 1..=0xbfff;

/// How a port is attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// To the InfiniBand subnet of this network namespace.
    InfiniBand,
    /// To IP, as RoCEv2: at this local address, or at a free one in 127.0.0.0/8.
    Roce(Option<IpAddr>),
}

/// What a port is known by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortAddress {
    /// Its LID, or 0 for RoCE.
    pub lid: u16,
    /// Its one GID: link-local for InfiniBand, the IP address for RoCE.
    pub gid: Ipv6Addr,
    /// Its active MTU, in bytes.
    pub mtu: u32,
}

impl PortAddress {
    /// Whether the port is on IP, and not on InfiniBand.
    pub fn is_roce(&self) -> bool {
        self.lid == 0
    }

    /// What packets for this port are switched by.
    pub fn destination(&self) -> Destination {
        match self.is_roce() {
            true => Destination::Gid(self.gid),
            false => Destination::Lid(self.lid),
        }
    }
}

/// The locally administered MAC address that stands for an IP address.
pub(crate) fn mac_address(gid: Ipv6Addr) -> [u8; 6] {
    let [.., a, b, c, d] = gid.octets();
    [0x02, 0, a, b, c, d]
}

/// What a packet is switched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    /// An InfiniBand port.
    Lid(u16),
    /// A RoCE port.
    Gid(Ipv6Addr),
    /// The members of a multicast group.
    Group,
    /// A RoCE packet without a route is lost.
    Nowhere,
}

/// The way to another port: an address vector.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path {
    /// The other port's LID. RoCE has none: there it is the index of the source GID, if any.
    pub lid: u16,
    /// The service level.
    pub service_level: u8,
    /// The global route, which RoCE and multicast need.
    pub route: Option<Route>,
}

impl Path {
    /// The multicast group, if the path leads to one.
    pub fn group(&self) -> Option<Ipv6Addr> {
        let gid = self.route?.gid;
        gid.to_canonical().is_multicast().then_some(gid)
    }

    /// Where the path leads from the port `from`.
    pub fn destination(&self, from: PortAddress) -> Destination {
        match self.route {
            _ if self.group().is_some() => Destination::Group,
            _ if !from.is_roce() => Destination::Lid(self.lid),
            Some(route) => Destination::Gid(route.gid),
            None => Destination::Nowhere,
        }
    }

    /// Whether the path leads to `port`.
    pub fn leads_to(&self, port: PortAddress) -> bool {
        match self.route {
            Some(route) => route.gid == port.gid && (port.is_roce() || self.lid == port.lid),
            None => !port.is_roce() && self.lid == port.lid,
        }
    }
}

/// The part of a [`Path`] that goes into a global route header or an IP header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The other port's GID, or a multicast group.
    pub gid: Ipv6Addr,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
}
