//! Routing netlink: the route to an address, a neighbour's MAC address, and a link's VLAN.

use core::ffi::CStr;
use core::net::IpAddr;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::netlink::{Attrs, MessageFlags, Writer};

c_enum! {
    /// The type of a request.
    enum RequestType: u16 {
        GetLink = 18,
        GetRoute = 26,
        GetNeighbour = 30,
    }

    /// The attributes of a route.
    enum RouteAttr: u16 {
        Dst = 1,
        Src = 2,
        Oif = 4,
        Gateway = 5,
    }

    /// The attributes of a neighbour.
    enum NeighbourAttr: u16 {
        Dst = 1,
        LinkAddress = 2,
    }

    /// The attributes of a link.
    enum LinkAttr: u16 {
        Address = 1,
        Info = 18,
    }

    /// The attributes within [`LinkAttr::Info`].
    enum LinkInfoAttr: u16 {
        Kind = 1,
        Data = 2,
    }

    /// An address family.
    enum Family: u8 {
        Inet = 2,
        Inet6 = 10,
    }
}

/// The attribute within a VLAN's [`LinkInfoAttr::Data`] that holds its id.
pub const VLAN_ID: u16 = 1;
/// The `rtm_type` of a route to this machine itself.
pub const ROUTE_LOCAL: u8 = 2;

c_struct! {
    /// The start of a message about a route.
    struct RouteHeader = "rtmsg" {
        rtm_family: u8,
        rtm_dst_len: u8,
        rtm_src_len: u8,
        rtm_tos: u8,
        rtm_table: u8,
        rtm_protocol: u8,
        rtm_scope: u8,
        rtm_type: u8,
        rtm_flags: u32,
    }

    /// The start of a message about a neighbour.
    struct NeighbourHeader = "ndmsg" {
        ndm_family: u8,
        ndm_pad1: u8,
        ndm_pad2: u16,
        ndm_ifindex: u32,
        ndm_state: u16,
        ndm_flags: u8,
        ndm_type: u8,
    }

    /// The start of a message about a link.
    struct LinkHeader = "ifinfomsg" {
        ifi_family: u8,
        padding: u8 = "__ifi_pad",
        ifi_type: u16,
        ifi_index: u32,
        ifi_flags: u32,
        ifi_change: u32,
    }
}

/// A question for the kernel.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Query {
    /// A [`Route`], which must leave through `interface` unless that is zero.
    Route {
        from: IpAddr,
        to: IpAddr,
        interface: u32,
    },
    /// A [`neighbour`].
    Neighbour { address: IpAddr, interface: u32 },
    /// A [`Link`].
    Link { interface: u32 },
}

impl Query {
    /// Room for the longest query.
    pub const MAX_LEN: usize = 80;

    /// Writes the message into `buffer`, and returns the part that it takes.
    pub fn encode(self, buffer: &mut [u8; Self::MAX_LEN]) -> &[u8] {
        let mut message = Writer::new(buffer);
        let kind = match self {
            Self::Route {
                from,
                to,
                interface,
            } => {
                let (rtm_family, bits) = family(to);
                let header = RouteHeader {
                    rtm_family,
                    rtm_dst_len: bits,
                    rtm_src_len: bits,
                    ..RouteHeader::default()
                };
                message.append(header.as_bytes());
                add_address(&mut message, RouteAttr::Dst.raw(), to);
                add_address(&mut message, RouteAttr::Src.raw(), from);
                message.attribute(RouteAttr::Oif.raw(), interface.as_bytes());
                RequestType::GetRoute
            }
            Self::Neighbour { address, interface } => {
                let header = NeighbourHeader {
                    ndm_family: family(address).0,
                    ndm_ifindex: interface,
                    ..NeighbourHeader::default()
                };
                message.append(header.as_bytes());
                add_address(&mut message, NeighbourAttr::Dst.raw(), address);
                RequestType::GetNeighbour
            }
            Self::Link { interface } => {
                let header = LinkHeader {
                    ifi_index: interface,
                    ..LinkHeader::default()
                };
                message.append(header.as_bytes());
                RequestType::GetLink
            }
        };
        message.finish(kind.raw(), MessageFlags::empty())
    }
}

/// An address's family, and its length in bits.
fn family(address: IpAddr) -> (u8, u8) {
    match address {
        IpAddr::V4(_) => (Family::Inet.raw(), 32),
        IpAddr::V6(_) => (Family::Inet6.raw(), 128),
    }
}

fn add_address(message: &mut Writer<'_>, kind: u16, address: IpAddr) {
    match address {
        IpAddr::V4(address) => message.attribute(kind, &address.octets()),
        IpAddr::V6(address) => message.attribute(kind, &address.octets()),
    }
}

/// An answer's header, and the attributes after it.
fn split<H: FromBytes + Immutable>(answer: Attrs<'_>) -> Option<(H, Attrs<'_>)> {
    let (header, rest) = H::read_from_prefix(answer.0).ok()?;
    Some((header, Attrs(rest)))
}

/// The way to an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// Whether the address is this machine's own.
    pub is_local: bool,
    /// The link that packets leave through.
    pub interface: u32,
    /// The next hop, unless that is the address itself.
    pub gateway: Option<IpAddr>,
}

impl Route {
    /// Reads the answer to [`Query::Route`].
    pub fn decode(answer: Attrs<'_>) -> Option<Self> {
        let (header, attrs) = split::<RouteHeader>(answer)?;
        let gateway = RouteAttr::Gateway.raw();
        Some(Self {
            is_local: header.rtm_type == ROUTE_LOCAL,
            interface: attrs.number(RouteAttr::Oif.raw())?,
            gateway: (attrs.number::<[u8; 4]>(gateway).map(IpAddr::from))
                .or_else(|| attrs.number::<[u8; 16]>(gateway).map(IpAddr::from)),
        })
    }
}

/// Reads the MAC address in the answer to [`Query::Neighbour`], which has one only once it is valid.
pub fn neighbour(answer: Attrs<'_>) -> Option<[u8; 6]> {
    let (_, attrs) = split::<NeighbourHeader>(answer)?;
    attrs.number(NeighbourAttr::LinkAddress.raw())
}

/// An Ethernet interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// Its own MAC address.
    pub mac: [u8; 6],
    /// Its VLAN id, if it is a VLAN.
    pub vlan: Option<u16>,
}

impl Link {
    /// Reads the answer to [`Query::Link`].
    pub fn decode(answer: Attrs<'_>) -> Option<Self> {
        const VLAN: &CStr = c"vlan";
        let (_, attrs) = split::<LinkHeader>(answer)?;
        let info = attrs.find(LinkAttr::Info.raw()).map(Attrs);
        let vlan = info.filter(|info| info.string(LinkInfoAttr::Kind.raw()) == Some(VLAN));
        Some(Self {
            mac: attrs.number(LinkAttr::Address.raw())?,
            vlan: vlan.and_then(|info| Attrs(info.find(LinkInfoAttr::Data.raw())?).number(VLAN_ID)),
        })
    }
}
