//! The device's ports: their state, their GID tables, and the paths that lead from them.

use std::net::Ipv6Addr;

use uverbs_abi::verbs::{GidEntry, GidType, QpDest};

use crate::link::{Attachment, Path, PortAddress, Route, mac_address};
use crate::{Config, Errno, Result};

/// Slots in a port's GID table.
pub(crate) const GID_SLOTS: u32 = 8;
/// The one partition that a port is in.
pub(crate) const DEFAULT_PKEY: u16 = 0xffff;
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;

#[derive(Debug)]
pub(crate) struct Ports {
    pub address: PortAddress,
    pub is_roce: bool,
    /// The number of the port that has a cable, which is the last.
    pub cabled: u8,
    pub is_up: bool,
    full_table: bool,
    /// The index of the network interface of its GIDs, which on InfiniBand have none.
    interface: u32,
    has_own_fabric: bool,
}

impl Ports {
    pub(super) fn new(config: &Config, address: PortAddress) -> Self {
        Self {
            address,
            is_roce: config.attachment != Attachment::InfiniBand,
            cabled: config.ports(),
            is_up: config.port_up,
            full_table: config.full_gid_table,
            interface: match config.attachment {
                Attachment::InfiniBand => 0,
                _ if config.dialect().has_own_fabric => 0,
                attachment => super::interface::of(attachment).1,
            },
            has_own_fabric: config.dialect().has_own_fabric,
        }
    }

    /// The cabled port's GUID: on Ethernet, the EUI-64 of its MAC address.
    pub(crate) fn guid(&self) -> u64 {
        let [a, b, c, d, e, f] = mac_address(self.address.gid);
        match self.is_roce {
            true => u64::from_be_bytes([a, b, c, 0xff, 0xfe, d, e, f]),
            false => self.address.gid.to_bits() as u64,
        }
    }

    pub(crate) fn check(&self, port: impl TryInto<u8>) -> Result<u8> {
        let port = port.try_into().ok();
        port.filter(|port| (1..=self.cabled).contains(port))
            .ok_or(Errno::INVAL)
    }

    pub(crate) fn gid_slots(&self) -> u32 {
        if self.has_own_fabric { 1 } else { GID_SLOTS }
    }

    /// The slots in use, which are the first ones.
    pub(crate) fn gids(&self, port: u8) -> Vec<GidEntry> {
        use GidType::{Ib, RoceV1, RoceV2};
        let own = self.address.gid;
        let guid = self.guid() ^ u64::from(self.cabled - port) << 48;
        let local = Ipv6Addr::from_bits(LINK_LOCAL_PREFIX | u128::from(guid));
        let gids: &[_] = match (self.is_roce, port == self.cabled) {
            _ if self.has_own_fabric => &[(own, Ib)],
            (false, true) => &[(own, Ib)],
            (false, false) => &[(local, Ib)],
            (true, false) => &[(local, RoceV1), (local, RoceV2)],
            // Recipes for a ConnectX name any index up to 3.
            (true, true) if !self.full_table => &[(own, RoceV2); 4],
            (true, true) => &[
                (local, RoceV1),
                (local, RoceV2),
                (own, RoceV1),
                (own, RoceV2),
            ],
        };
        let entry = |(&(gid, kind), gid_index): (&(Ipv6Addr, GidType), u32)| GidEntry {
            gid: gid.octets(),
            gid_index,
            port_num: port.into(),
            gid_type: kind.raw(),
            netdev_ifindex: self.interface,
        };
        gids.iter().zip(0..).map(entry).collect()
    }

    pub(crate) fn gid(&self, port: u8, index: u32) -> Result<GidEntry> {
        if index >= self.gid_slots() {
            return Err(Errno::INVAL);
        }
        let gids = self.gids(port);
        gids.get(index as usize).copied().ok_or(Errno::NODATA)
    }

    /// Checks an address vector as Linux does, and resolves it.
    pub(crate) fn resolve(&self, dest: &QpDest) -> Result<Path> {
        let port = self.check(dest.port_num)?;
        let route = (dest.is_global != 0).then(|| Route {
            gid: dest.dgid.into(),
            traffic_class: dest.traffic_class,
            flow_label: dest.flow_label,
            hop_limit: dest.hop_limit,
        });
        let mut reaches_link = port == self.cabled;
        match route {
            None if self.has_own_fabric => {}
            Some(_) if self.has_own_fabric => _ = self.gid(port, dest.sgid_index.into())?,
            None if self.is_roce => return Err(Errno::INVAL),
            None => {}
            Some(Route { gid, .. }) => {
                let source = self.gid(port, dest.sgid_index.into())?;
                let is_local = Ipv6Addr::from(source.gid).is_unicast_link_local();
                if self.is_roce && !gid.is_multicast() && (is_local || gid.is_unicast_link_local())
                {
                    // No neighbour answers at a link-local address.
                    return Err(Errno::TIMEDOUT);
                }
                reaches_link &= source.gid_type != GidType::RoceV1.raw();
            }
        }
        let path = Path {
            lid: dest.dlid,
            service_level: dest.sl,
            route,
        };
        Ok(if reaches_link { path } else { Path::default() })
    }
}
