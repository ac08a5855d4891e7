//! Socket addresses and paths.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The family of an [`IbAddress`].
pub const FAMILY_IB: u16 = 27;

/// The flags of a [`PathData`] that serves a connection: primary, both ways, and for management too.
pub const PATH_FOR_CONNECTION: u32 = 0x2b;
/// The selector of a path's MTU, rate or lifetime that means "exactly this".
pub const PATH_EXACTLY: u8 = 2;

/// A `sockaddr_storage`.
pub type SocketStorage = [u64; 16];

/// A `sockaddr_in` or a `sockaddr_in6`, in the room of the larger.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct SocketAddress {
    family: u16,
    port: U16,
    ipv4_or_flow: [u8; 4],
    ipv6: [u8; 16],
    scope: u32,
}

impl SocketAddress {
    const INET: u16 = 2;
    const INET6: u16 = 10;

    /// Whether it has no family, which stands for no address.
    pub fn is_absent(&self) -> bool {
        self.family == 0
    }

    /// The address, if it is of an IP family.
    pub fn get(&self) -> Option<SocketAddr> {
        let port = self.port.get();
        match self.family {
            Self::INET => Some((Ipv4Addr::from(self.ipv4_or_flow), port).into()),
            Self::INET6 => {
                Some(SocketAddrV6::new(Ipv6Addr::from(self.ipv6), port, 0, self.scope).into())
            }
            _ => None,
        }
    }
}

impl From<SocketAddr> for SocketAddress {
    fn from(address: SocketAddr) -> Self {
        let scope = if let SocketAddr::V6(address) = address {
            address.scope_id()
        } else {
            0
        };
        let common = Self {
            port: address.port().into(),
            scope,
            ..Self::default()
        };
        match address.ip() {
            IpAddr::V4(ip) => Self {
                family: Self::INET,
                ipv4_or_flow: ip.octets(),
                ..common
            },
            IpAddr::V6(ip) => Self {
                family: Self::INET6,
                ipv6: ip.octets(),
                ..common
            },
        }
    }
}

c_struct! {
    /// An address of InfiniBand's own family. The service ID ends with the port space and the port.
    struct IbAddress = "sockaddr_ib" {
        sib_family: u16,
        sib_pkey: U16,
        sib_flowinfo: U32,
        sib_addr: [u8; 16],
        sib_sid: U64,
        sib_sid_mask: U64,
        sib_scope_id: u64,
    }

    /// A path, and what it serves.
    struct PathData = "ib_path_rec_data" {
        flags: u32,
        reserved: u32,
        path_rec: PathRecord,
    }

    /// A path as the subnet administrator gives it.
    struct PathRecord = "ibv_path_record" {
        service_id: U64,
        dgid: [u8; 16],
        sgid: [u8; 16],
        dlid: U16,
        slid: U16,
        flowlabel_hoplimit: U32,
        tclass: u8,
        /// The top bit says whether it is reversible.
        reversible_numpath: u8,
        pkey: U16,
        qosclass_sl: U16,
        /// This and the next two have their selector in the top two bits.
        mtu: u8,
        rate: u8,
        packetlifetime: u8,
        preference: u8,
        reserved: [u8; 6],
    }

    /// A path with its fields apart.
    struct UserPath = "ib_user_path_rec" {
        dgid: [u8; 16],
        sgid: [u8; 16],
        dlid: U16,
        slid: U16,
        raw_traffic: u32,
        flow_label: U32,
        reversible: u32,
        mtu: u32,
        pkey: U16,
        hop_limit: u8,
        traffic_class: u8,
        numb_path: u8,
        sl: u8,
        mtu_selector: u8,
        rate_selector: u8,
        rate: u8,
        packet_life_time_selector: u8,
        packet_life_time: u8,
        preference: u8,
    }
}
