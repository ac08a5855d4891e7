//! The address vector that kernels before 5.16 take in each datagram's WQE.

use core::net::{IpAddr, Ipv6Addr};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

c_enum! {
    /// The IP version of an [`AddressVector`].
    enum NetworkType: u8 {
        Ipv4 = 1,
        Ipv6 = 2,
    }
}

c_struct! {
    /// The way to a peer.
    struct AddressVector = "rxe_av" {
        port_num: u8,
        network_type: u8,
        /// The kernel only asks whether it is the port's own, and then loops the packet back.
        dmac: [u8; 6],
        dgid: [u8; 16] = "grh.dgid",
        flow_label: u32 = "grh.flow_label",
        sgid_index: u8 = "grh.sgid_index",
        hop_limit: u8 = "grh.hop_limit",
        traffic_class: u8 = "grh.traffic_class",
        padding: u8 = "",
        sgid_addr: SocketAddress,
        dgid_addr: SocketAddress,
    }
}

/// A `sockaddr_in` or a `sockaddr_in6`, overlaid.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct SocketAddress {
    family: u16,
    port: u16,
    ipv4: [u8; 4],
    ipv6: [u8; 16],
    scope_id: u32,
}

impl SocketAddress {
    /// The IP address that a RoCE v2 GID stands for.
    pub fn of_gid(gid: [u8; 16]) -> Self {
        match Ipv6Addr::from(gid).to_canonical() {
            IpAddr::V4(ip) => Self {
                family: AF_INET,
                ipv4: ip.octets(),
                ..Self::default()
            },
            IpAddr::V6(_) => Self {
                family: AF_INET6,
                ipv6: gid,
                ..Self::default()
            },
        }
    }

    /// Its IP version.
    pub fn network_type(&self) -> NetworkType {
        if self.family == AF_INET {
            NetworkType::Ipv4
        } else {
            NetworkType::Ipv6
        }
    }
}
