//! GIDs: the global addresses of ports, and which one to use.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use uverbs_abi::verbs as abi;

use super::Context;
use crate::command::{self, nonsense};
use crate::sys::interfaces::LocalAddresses;
use crate::{Error, ErrorKind, Result};

/// The global address of a port or a multicast group.
///
/// It prints and parses as an IPv6 address, which on RoCE it is; an IPv4 address is mapped.
///
/// ```
/// let gid: uverbs::Gid = "192.0.2.1".parse()?;
/// assert_eq!(gid.to_string(), "::ffff:192.0.2.1");
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_gid")]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid([u8; 16]);

impl Gid {
    /// Its bytes, in network order.
    pub const fn octets(self) -> [u8; 16] {
        self.0
    }

    /// The IP address that it stands for on RoCE.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether it has a meaning on its own link only, so that no router forwards it.
    pub fn is_link_local(self) -> bool {
        match self.to_ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }
}

impl From<[u8; 16]> for Gid {
    fn from(octets: [u8; 16]) -> Self {
        Self(octets)
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self(address.to_ipv6_mapped().octets()),
            IpAddr::V6(address) => Self(address.octets()),
        }
    }
}

impl FromStr for Gid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<IpAddr>().map(Self::from).map_err(|_| {
            let message = format!("{text:?} is not a GID, which is written as an IP address");
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Ipv6Addr::from(self.0), f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The packet format that goes with a GID. Both ends must use the same.
#[doc(alias = "ibv_gid_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GidType {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v1: bare Ethernet frames, which no router forwards.
    RoceV1,
    /// RoCE v2: UDP over IP.
    RoceV2,
}

impl fmt::Display for GidType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// A GID in a port's table.
#[doc(alias = "ibv_gid_entry")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GidEntry {
    gid: Gid,
    index: u32,
    gid_type: GidType,
    interface: u32,
}

impl GidEntry {
    fn new(raw: &abi::GidEntry) -> Result<Self> {
        let gid_type = match abi::GidType::from_raw(raw.gid_type) {
            Some(abi::GidType::Ib) => GidType::InfiniBand,
            Some(abi::GidType::RoceV1) => GidType::RoceV1,
            Some(abi::GidType::RoceV2) => GidType::RoceV2,
            None => return Err(nonsense(format_args!("GID type {}", raw.gid_type))),
        };
        Ok(Self {
            gid: Gid(raw.gid),
            index: raw.gid_index,
            gid_type,
            interface: raw.netdev_ifindex,
        })
    }

    /// The GID.
    pub fn gid(&self) -> Gid {
        self.gid
    }

    /// Its slot in the table.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Its packet format.
    pub fn gid_type(&self) -> GidType {
        self.gid_type
    }

    /// The index of the network interface that has this address, on RoCE.
    #[doc(alias = "ndev_ifindex")]
    pub fn interface_index(&self) -> Option<u32> {
        Some(self.interface).filter(|&index| index != 0)
    }

    /// Sorts the likeliest to reach a peer first. On InfiniBand that is the port's own GID, the
    /// first in the table.
    fn rank(&self) -> (bool, bool, bool, u32) {
        let roce = self.gid_type != GidType::InfiniBand;
        (
            self.gid_type == GidType::RoceV1,
            roce && self.gid.is_link_local(),
            roce && self.gid.to_ip().is_ipv6(),
            self.index,
        )
    }

    /// An InfiniBand entry has the subnet's prefix even before it is given a GUID.
    fn is_assigned(&self) -> bool {
        self.gid_type != GidType::InfiniBand || self.gid.0[8..] != [0; 8]
    }
}

impl fmt::Display for GidEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, index {})", self.gid, self.gid_type, self.index)
    }
}

impl Context {
    /// The GID in one slot of a port's table.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if there is no such port or slot (`EINVAL`), or if the slot is
    /// empty (`ENODATA`).
    #[doc(alias = "ibv_query_gid", alias = "ibv_query_gid_ex")]
    pub fn query_gid(&self, port: u8, index: u32) -> Result<GidEntry> {
        self.check_port(port)?;
        let error = match command::query_gid(self.channel(), port, index) {
            Ok(entry) => return GidEntry::new(&entry),
            Err(error) => error,
        };
        Err(match error.raw_os_error() {
            Some(libc::ENODATA) => {
                let name = self.device().name();
                let message = format!(
                    "GID index {index} of port {port} of {name} is empty; `uverbs info` lists those in use"
                );
                Error::new(ErrorKind::NotFound, message).with_errno(libc::ENODATA)
            }
            Some(libc::EINVAL) => match self.query_port(port)?.gid_table_len() {
                len if index >= len => self.past_table("GID", port, index, len),
                _ => error,
            },
            _ => error,
        })
    }

    /// The GIDs that a port has now, in the order of their indexes.
    ///
    /// # Errors
    ///
    /// If there is no such port, or the device has been removed.
    #[doc(alias = "ibv_query_gid_table")]
    pub fn gid_table(&self, port: u8) -> Result<Vec<GidEntry>> {
        let mut entries = self.whole_gid_table(port)?;
        // An iWARP GID is a MAC address, padded with zeros.
        if !self.port_constants(port)?.is_ethernet {
            entries.retain(GidEntry::is_assigned);
        }
        Ok(entries)
    }

    /// The same, with InfiniBand's unassigned entries, as the kernel lists them.
    pub(crate) fn whole_gid_table(&self, port: u8) -> Result<Vec<GidEntry>> {
        self.check_port(port)?;
        command::query_gid_table(self.channel())?
            .iter()
            .filter(|entry| entry.port_num == port.into())
            .map(GidEntry::new)
            .collect()
    }

    /// The GID of a port that is likeliest to reach a peer.
    ///
    /// On Ethernet the table has the addresses of every network namespace, and the caller's own go
    /// first. Among those, RoCE v2 goes before v1, then a routable address before a link-local one,
    /// then IPv4 before IPv6. On InfiniBand it is the first.
    ///
    /// # Errors
    ///
    /// If there is no such port, or it has no GID.
    pub fn default_gid(&self, port: u8) -> Result<GidEntry> {
        // An address names its source GID in one byte.
        let usable = |entry: &GidEntry| u8::try_from(entry.index).is_ok();
        let entries: Vec<_> = self.gid_table(port)?.into_iter().filter(usable).collect();
        let on_interfaces = entries.iter().any(|entry| entry.interface != 0);
        let local = match on_interfaces && !self.device().is_emulated() {
            true => LocalAddresses::read(),
            false => LocalAddresses::default(),
        };
        let rank = |it: &GidEntry| (local.ownership(it.gid.to_ip(), it.interface), it.rank());
        entries.into_iter().min_by_key(rank).ok_or_else(|| {
            let name = self.device().name();
            let message = format!(
                "port {port} of {name} has no GID; bring its interface up and give it an IP address"
            );
            Error::new(ErrorKind::NotFound, message).with_errno(libc::ENODATA)
        })
    }
}
