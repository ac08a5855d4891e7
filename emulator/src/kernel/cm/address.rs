//! An identifier's addresses, and the devices that they lead to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use uverbs_abi::cm::{FAMILY_IB, IbAddress, PortSpace, SocketAddress, SocketStorage};
use zerocopy::{FromBytes, IntoBytes};

use crate::kernel::ports::DEFAULT_PKEY;
use crate::link::PortAddress;
use crate::{Device, Errno, Result};

/// The network of every InfiniBand device. RoCE's is 0, and release 0.1.0 sends its process id.
const INFINIBAND_NETWORK: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    V4,
    V6,
    Ib,
}

/// A socket address of one of the three families that the connection manager takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub socket: SocketAddr,
    /// Whether the family is `AF_IB`, so that the IPv6 address is a GID.
    pub is_gid: bool,
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        Self {
            socket,
            is_gid: false,
        }
    }
}

impl TryFrom<SocketAddress> for Address {
    type Error = Errno;

    fn try_from(raw: SocketAddress) -> Result<Self> {
        raw.get().map(Self::from).ok_or(Errno::INVAL)
    }
}

impl Address {
    /// Reads an address, whose family must have `size` bytes.
    pub(super) fn read(storage: &SocketStorage, size: u16) -> Result<Self> {
        let bytes = storage.as_bytes();
        let address = match (
            IbAddress::read_from_prefix(bytes),
            SocketAddress::read_from_prefix(bytes),
        ) {
            (Ok((ib, _)), _) if ib.sib_family == FAMILY_IB => {
                let port = (ib.sib_sid.get() & ib.sib_sid_mask.get()) as u16;
                Self::of_gid(ib.sib_addr.into(), port)
            }
            (_, Ok((ip, _))) => ip.try_into()?,
            _ => return Err(Errno::INVAL),
        };
        (address.size() == size)
            .then_some(address)
            .ok_or(Errno::INVAL)
    }

    pub(super) fn of_gid(gid: Ipv6Addr, port: u16) -> Self {
        Self {
            socket: (gid, port).into(),
            is_gid: true,
        }
    }

    pub(super) fn to_storage(self, space: PortSpace) -> SocketStorage {
        let ib = IbAddress {
            sib_family: FAMILY_IB,
            sib_pkey: DEFAULT_PKEY.into(),
            sib_addr: self.gid().octets(),
            sib_sid: self.service_id(space).into(),
            sib_sid_mask: u64::MAX.into(),
            ..IbAddress::default()
        };
        let ip = SocketAddress::from(self.socket);
        let bytes = match self.is_gid {
            true => ib.as_bytes(),
            false => ip.as_bytes(),
        };
        let mut storage = SocketStorage::default();
        storage.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        storage
    }

    pub(super) fn size(self) -> u16 {
        let size = match self.family() {
            Family::V4 => size_of::<libc::sockaddr_in>(),
            Family::V6 => size_of::<SocketAddress>(),
            Family::Ib => size_of::<IbAddress>(),
        };
        size as u16
    }

    pub(super) fn family(self) -> Family {
        match self.socket {
            _ if self.is_gid => Family::Ib,
            SocketAddr::V4(_) => Family::V4,
            SocketAddr::V6(_) => Family::V6,
        }
    }

    pub(super) fn service_id(self, space: PortSpace) -> u64 {
        u64::from(space.raw()) << u16::BITS | u64::from(self.port())
    }

    pub(super) fn port(self) -> u16 {
        self.socket.port()
    }

    pub(super) fn gid(self) -> Ipv6Addr {
        match self.socket.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        }
    }

    pub(super) fn with_port(mut self, port: u16) -> Self {
        self.socket.set_port(port);
        self
    }

    pub(super) fn with_ip(mut self, ip: impl Into<IpAddr>) -> Self {
        self.socket.set_ip(ip.into());
        self
    }

    /// The same, but an IPv4-mapped IP address as plain IPv4.
    pub(super) fn canonical(self) -> Self {
        match self.is_gid {
            true => self,
            false => self.with_ip(self.socket.ip().to_canonical()),
        }
    }

    pub(super) fn to_wildcard(self) -> Self {
        match self.socket {
            SocketAddr::V4(_) => self.with_ip(Ipv4Addr::UNSPECIFIED),
            SocketAddr::V6(_) => self.with_ip(Ipv6Addr::UNSPECIFIED),
        }
    }

    pub(super) fn to_loopback(self) -> Self {
        match self.socket {
            SocketAddr::V4(_) => self.with_ip(Ipv4Addr::LOCALHOST),
            SocketAddr::V6(_) => self.with_ip(Ipv6Addr::LOCALHOST),
        }
    }

    pub(super) fn is_wildcard(self) -> bool {
        self.socket.ip().is_unspecified()
    }

    pub(super) fn is_multicast(self) -> bool {
        self.socket.ip().to_canonical().is_multicast()
    }

    /// Whether it is in this network namespace. GIDs always are.
    pub(super) fn is_local(self) -> bool {
        let socket = self.canonical().with_port(0).socket;
        let is_bindable = || !self.is_multicast() && UdpSocket::bind(socket).is_ok();
        self.is_gid || socket.ip().is_loopback() || is_bindable()
    }

    /// The local address from which the routing table reaches this one. No packet is sent.
    pub(super) fn route_source(self) -> Result<Self> {
        let probe = UdpSocket::bind(self.to_wildcard().with_port(0).socket);
        let source = probe.and_then(|probe| probe.connect(self.socket).and(probe.local_addr()));
        source.map(Self::from).map_err(|_| Errno::NETUNREACH)
    }
}

/// A device, and its working port.
#[derive(Clone, Debug)]
pub(super) struct Adapter {
    pub device: Device,
    pub port: PortAddress,
}

impl Adapter {
    pub(super) fn all(devices: &[Device]) -> impl Iterator<Item = Self> {
        let present = devices.iter().filter(|device| !device.is_removed());
        present.filter_map(|device| {
            Some(Self {
                port: device.address().ok()?,
                device: device.clone(),
            })
        })
    }

    /// Of the devices that are `suitable`, the one that has `address`, or else the first.
    pub(super) fn choose(
        devices: &[Device],
        address: Address,
        suitable: impl FnMut(&Self) -> bool,
    ) -> Result<Self> {
        Self::all(devices)
            .filter(suitable)
            .min_by_key(|adapter| adapter.port.gid != address.gid())
            .ok_or(Errno::NODEV)
    }

    pub(super) fn port_number(&self) -> u8 {
        self.device.identity().ports
    }

    pub(super) fn network(&self) -> u32 {
        match self.port.is_roce() {
            true => 0,
            false => INFINIBAND_NETWORK,
        }
    }

    pub(super) fn reaches_other_machines(&self) -> bool {
        self.port.is_roce() && !self.port.gid.to_canonical().is_loopback()
    }
}
