//! The way back to the sender of a datagram, from the route header that came with it.

use std::net::Ipv4Addr;

use uverbs_providers::{Arrival, ArrivalFlags, Quirks};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use crate::{Address, Completion, Context, Error, ErrorKind, Gid, GidType, Level, Result};

/// The room that a datagram's global route header takes at the start of a receive buffer.
///
/// The message always starts after it, whether or not a header came.
pub const GRH_LEN: usize = size_of::<RouteHeader>();

/// An InfiniBand global route header, which an IPv6 header is laid out like.
#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RouteHeader {
    /// From the top: 4 bits of version, 8 of traffic class, 20 of flow label.
    class_and_flow: U32,
    _payload_len: U16,
    next_header: u8,
    _hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

/// What RoCE v2 over IPv4 leaves in the same room.
#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv4Header {
    _undefined: [u8; 20],
    version_and_len: u8,
    traffic_class: u8,
    _len_id_and_fragment: [U16; 3],
    _time_to_live: u8,
    protocol: u8,
    _checksum: U16,
    source: [u8; 4],
    destination: [u8; 4],
}

/// The two ends of a received packet, and how it travelled.
struct Origin {
    source: Gid,
    destination: Gid,
    traffic_class: u8,
    flow_label: u32,
    over_udp: bool,
}

impl Origin {
    fn parse(bytes: &[u8; GRH_LEN], ethernet: bool) -> Self {
        const UDP: u8 = 17;
        const IPV4_WITHOUT_OPTIONS: u8 = 0x45;

        let v4: &Ipv4Header = zerocopy::transmute_ref!(bytes);
        // The first half is undefined under IPv4, so only the checksum can tell the two apart.
        if ethernet
            && v4.version_and_len == IPV4_WITHOUT_OPTIONS
            && v4.protocol == UDP
            && (bytes[0] >> 4 != 6 || checksum_holds(&bytes[GRH_LEN / 2..]))
        {
            let gid = |octets| Gid::from(Ipv4Addr::from(octets).to_ipv6_mapped().octets());
            return Self {
                source: gid(v4.source),
                destination: gid(v4.destination),
                traffic_class: v4.traffic_class,
                flow_label: 0,
                over_udp: true,
            };
        }
        let header: &RouteHeader = zerocopy::transmute_ref!(bytes);
        Self {
            source: header.source.into(),
            destination: header.destination.into(),
            traffic_class: (header.class_and_flow.get() >> 20) as u8,
            flow_label: header.class_and_flow.get() & 0xf_ffff,
            over_udp: ethernet && header.next_header == UDP,
        }
    }
}

/// Whether the 16-bit words add up to all ones in one's complement.
fn checksum_holds(header: &[u8]) -> bool {
    let words = header.as_chunks().0.iter();
    let sum: u32 = words.map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    sum.is_multiple_of(0xffff)
}

impl Context {
    /// The way back to the sender of a datagram that arrived on `port`.
    ///
    /// `received` is the receive buffer, of which the first [`GRH_LEN`] bytes are read. The reply
    /// goes to the completion's [`source_qp_number`](Completion::source_qp_number).
    #[doc(alias = "ibv_init_ah_from_wc", alias = "ibv_create_ah_from_wc")]
    pub fn reply_address<L: Level>(
        &self,
        port: u8,
        completion: &Completion<L>,
        received: &[u8],
    ) -> Result<Address> {
        completion.check()?;
        if self.quirks().contains(Quirks::ONLY_DATAGRAMS) {
            return Err(Error::unsupported("finding a sender's address"));
        }
        self.reply_address_of(port, completion.arrival(), received)
    }

    pub(crate) fn reply_address_of(
        &self,
        port: u8,
        arrival: &Arrival,
        received: &[u8],
    ) -> Result<Address> {
        let mut address = Address::new(port)
            .lid(arrival.source_lid)
            .service_level(arrival.service_level);
        address.0.src_path_bits = arrival.path_bits;
        if !arrival.flags.contains(ArrivalFlags::GRH) {
            return Ok(address);
        }
        let header = received.first_chunk().ok_or_else(|| {
            let message = format!("the buffer is shorter than the {GRH_LEN}-byte route header");
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        let ethernet = self.port_constants(port)?.is_ethernet;
        let origin = Origin::parse(header, ethernet);
        let index = self.answering_gid(port, &origin)?;
        Ok(address
            .gid(origin.source, index)
            .traffic_class(origin.traffic_class)
            .flow_label(origin.flow_label)
            .hop_limit(u8::MAX))
    }

    /// The local GID that the packet was sent to, or for a multicast one that can reach its source.
    fn answering_gid(&self, port: u8, origin: &Origin) -> Result<u8> {
        let to = origin.destination;
        let suits = |gid: Gid| {
            gid == to
                || to.to_ip().is_multicast()
                    && gid.to_ip().is_ipv4() == origin.source.to_ip().is_ipv4()
                    && gid.is_link_local() == origin.source.is_link_local()
        };
        let entry = self.gid_table(port)?.into_iter().find(|entry| {
            suits(entry.gid()) && (entry.gid_type() == GidType::RoceV2) == origin.over_udp
        });
        entry
            .and_then(|entry| entry.index().try_into().ok())
            .ok_or_else(|| {
                let message = format!("port {port} has no GID to answer a datagram sent to {to}");
                Error::new(ErrorKind::NotFound, message)
            })
    }
}
