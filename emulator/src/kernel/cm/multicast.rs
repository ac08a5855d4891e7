//! The multicast group that an address stands for.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;

use uverbs_abi::cm::{PortSpace, UdParam};

use super::address::Address;
use super::id::{Id, State};
use super::message::MAX_24_BITS;
use crate::kernel::ports::DEFAULT_PKEY;
use crate::{Errno, Result};

const MULTICAST_LIDS: Range<u32> = 0xc000..0xffff;

/// The first 16 bits of a group's GID: transient, and of the link's scope.
const PREFIX: u16 = 0xff12;

/// The next 16 bits say who made the group. RFC 4391 gives IPoIB's two.
const IPOIB_V4: u16 = 0x401b;
const IPOIB_V6: u16 = 0x601b;
const SUBNET_ADMINISTRATOR: u16 = 0xa01b;
/// Replaces the low byte of IPoIB's, for the UDP port space.
const CONNECTION_MANAGER: u16 = 0x01;

impl Id {
    /// Where to send to the group at `address`, which is also what a queue pair attaches to.
    pub(super) fn find_group(&self, address: Address) -> Result<UdParam> {
        let adapter = self.adapter()?;
        if !self.is_datagram() || !matches!(self.state, State::Bound | State::AddressResolved) {
            return Err(Errno::INVAL);
        }
        let (gid, lid) = match adapter.port.is_roce() {
            true if address.is_wildcard() => return Err(Errno::INVAL),
            true if address.socket.is_ipv6() => return Err(Errno::OPNOTSUPP),
            true => (address.gid(), 0),
            false => {
                let gid = self.infiniband_group(address);
                // With no subnet manager to ask, every process must arrive at the same LID.
                let offset = crc32fast::hash(&gid.octets()) % MULTICAST_LIDS.len() as u32;
                (gid, (MULTICAST_LIDS.start + offset) as u16)
            }
        };
        Ok(UdParam {
            qp_num: MAX_24_BITS,
            qkey: self.qkey(),
            ah_attr: adapter.address_vector(gid.octets(), lid, self.options.traffic_class),
            ..UdParam::default()
        })
    }

    fn infiniband_group(&self, address: Address) -> Ipv6Addr {
        let sign = |signature: u16| match self.space {
            PortSpace::Udp => signature & 0xff00 | CONNECTION_MANAGER,
            _ => signature,
        };
        let low_bits = |count: u32| address.gid().to_bits() & ((1 << count) - 1);
        let (signature, group) = match address.socket.ip() {
            // The wildcard asks for a new group.
            _ if address.is_wildcard() => (SUBNET_ADMINISTRATOR, fastrand::u64(..).into()),
            IpAddr::V6(gid) if address.is_gid || gid.segments()[1] == SUBNET_ADMINISTRATOR => {
                return gid;
            }
            IpAddr::V4(_) => (sign(IPOIB_V4), low_bits(28)),
            IpAddr::V6(_) => (sign(IPOIB_V6), low_bits(80)),
        };
        let head = Ipv6Addr::new(PREFIX, signature, DEFAULT_PKEY, 0, 0, 0, 0, 0);
        Ipv6Addr::from_bits(head.to_bits() | group)
    }
}
