//! The network headers: as the ICRC covers them, and as a UD receiver finds them in its buffer.

use core::net::{Ipv4Addr, Ipv6Addr};

use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::headers::Bth;
use super::{ICRC_SIZE, UDP_PORT};

/// The room for a global route header at the start of a UD receive buffer.
pub const GRH_SIZE: usize = 40;

/// The size of the variant CRC that ends an InfiniBand packet.
pub const VCRC_SIZE: usize = 2;

const ETHERTYPE_IPV4: u16 = 0x0800;
const ETHERTYPE_IPV6: u16 = 0x86dd;
/// What follows a local route header: the base transport header, or a GRH.
const NEXT_HEADER_LOCAL: u8 = 2;
const NEXT_HEADER_GLOBAL: u8 = 3;
const SERVICE_LEVEL_SHIFT: u8 = 4;
const PROTOCOL_UDP: u8 = 17;
const PROTOCOL_IBA: u8 = 0x1b;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DONT_FRAGMENT: u16 = 0x4000;
const IPV6_VERSION: u32 = 6 << 28;
const TRAFFIC_CLASS_SHIFT: u32 = 20;
const FLOW_LABEL_MASK: u32 = 0x000f_ffff;
/// What stands in for InfiniBand's local route header in the ICRC.
const MASKED_LRH: [u8; 8] = [0xff; 8];

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Ipv4 {
    version_and_length: u8,
    type_of_service: u8,
    total_length: U16,
    id: U16,
    fragment: U16,
    time_to_live: u8,
    protocol: u8,
    checksum: U16,
    source: [u8; 4],
    destination: [u8; 4],
}

/// An IPv6 header, or a GRH, which has the same layout.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Ipv6 {
    version_class_flow: U32,
    payload_length: U16,
    next_header: u8,
    hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Udp {
    source_port: U16,
    destination_port: U16,
    length: U16,
    checksum: U16,
}

impl Udp {
    fn new(size: usize, checksum: u16) -> Self {
        Self {
            source_port: UDP_PORT.into(),
            destination_port: UDP_PORT.into(),
            length: U16::new(size as u16),
            checksum: checksum.into(),
        }
    }
}

/// InfiniBand's local route header.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Lrh {
    virtual_lane_and_version: u8,
    service_level_and_next_header: u8,
    destination: U16,
    /// Of the packet up to its ICRC, in words of four bytes.
    length: U16,
    source: U16,
}

/// The local route header of an InfiniBand packet of `packet_size` bytes, between two LIDs.
pub fn local_route_header(
    [source, destination]: [u16; 2],
    service_level: u8,
    has_grh: bool,
    packet_size: usize,
) -> [u8; 8] {
    let (next_header, grh_size) = match has_grh {
        true => (NEXT_HEADER_GLOBAL, GRH_SIZE),
        false => (NEXT_HEADER_LOCAL, 0),
    };
    let size = size_of::<Lrh>() + grh_size + packet_size + ICRC_SIZE;
    zerocopy::transmute!(Lrh {
        virtual_lane_and_version: 0,
        service_level_and_next_header: service_level << SERVICE_LEVEL_SHIFT | next_header,
        destination: destination.into(),
        length: U16::new((size / size_of::<u32>()) as u16),
        source: source.into(),
    })
}

/// The contents of a packet's network header. IPv4 addresses are in their mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender's GID.
    pub source: Ipv6Addr,
    /// The receiver's GID, or the multicast group.
    pub destination: Ipv6Addr,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
}

impl Envelope {
    /// The GRH of an InfiniBand packet of `packet_size` bytes.
    pub fn infiniband_grh(&self, packet_size: usize) -> [u8; GRH_SIZE] {
        zerocopy::transmute!(self.ipv6(PROTOCOL_IBA, packet_size + ICRC_SIZE))
    }

    /// What RoCEv2 puts in the GRH's place: the IPv6 header, or the IPv4 one at its end.
    pub fn roce_grh(&self, packet_size: usize) -> [u8; GRH_SIZE] {
        let Some(mut ip) = self.ipv4(udp_size(packet_size)) else {
            return zerocopy::transmute!(self.ipv6(PROTOCOL_UDP, udp_size(packet_size)));
        };
        ip.checksum = internet_checksum(ip.as_bytes()).into();
        let mut grh = [0; GRH_SIZE];
        grh[GRH_SIZE - size_of::<Ipv4>()..].copy_from_slice(ip.as_bytes());
        grh
    }

    /// Gives `put` what stands between the MAC addresses and a RoCEv2 packet of `packet_size`
    /// bytes: the EtherType, and the IP and UDP headers.
    pub fn ethernet_payload_headers(&self, packet_size: usize, mut put: impl FnMut(&[u8])) {
        let (ethertype, ip_size) = match self.source.to_ipv4_mapped() {
            Some(_) => (ETHERTYPE_IPV4, size_of::<Ipv4>()),
            None => (ETHERTYPE_IPV6, size_of::<Ipv6>()),
        };
        put(&ethertype.to_be_bytes());
        put(&self.roce_grh(packet_size)[GRH_SIZE - ip_size..]);
        put(Udp::new(udp_size(packet_size), 0).as_bytes());
    }

    /// Feeds `crc` the bytes that the ICRC of `packet` covers: everything, with ones in the fields
    /// that may change on the way. The packet leaves [`UDP_PORT`] unfragmented, with IP id 0.
    pub fn cover(
        source: Ipv6Addr,
        destination: Ipv6Addr,
        packet: &[u8],
        mut crc: impl FnMut(&[u8]),
    ) {
        let masked = Self {
            source,
            destination,
            traffic_class: !0,
            flow_label: !0,
            hop_limit: !0,
        };
        let size = udp_size(packet.len());
        crc(&MASKED_LRH);
        match masked.ipv4(size) {
            Some(ip) => crc(Ipv4 {
                checksum: U16::MAX_VALUE,
                ..ip
            }
            .as_bytes()),
            None => crc(masked.ipv6(PROTOCOL_UDP, size).as_bytes()),
        }
        crc(Udp::new(size, u16::MAX).as_bytes());
        if let Ok((bth, rest)) = Bth::read_from_prefix(packet) {
            crc(Bth {
                congestion: !0,
                ..bth
            }
            .as_bytes());
            crc(rest);
        }
    }

    fn ipv4(&self, payload: usize) -> Option<Ipv4> {
        let source = self.source.to_ipv4_mapped()?;
        // The GID of an IPv4 multicast group may have another prefix than the mapped one.
        let destination = Ipv4Addr::from_bits(self.destination.to_bits() as u32);
        Some(Ipv4 {
            version_and_length: IPV4_WITHOUT_OPTIONS,
            type_of_service: self.traffic_class,
            total_length: U16::new((size_of::<Ipv4>() + payload) as u16),
            id: U16::ZERO,
            fragment: DONT_FRAGMENT.into(),
            time_to_live: self.hop_limit,
            protocol: PROTOCOL_UDP,
            checksum: U16::ZERO,
            source: source.octets(),
            destination: destination.octets(),
        })
    }

    fn ipv6(&self, next_header: u8, payload: usize) -> Ipv6 {
        let class = u32::from(self.traffic_class) << TRAFFIC_CLASS_SHIFT;
        Ipv6 {
            version_class_flow: (IPV6_VERSION | class | (self.flow_label & FLOW_LABEL_MASK)).into(),
            payload_length: U16::new(payload as u16),
            next_header,
            hop_limit: self.hop_limit,
            source: self.source.octets(),
            destination: self.destination.octets(),
        }
    }
}

fn udp_size(packet_size: usize) -> usize {
    size_of::<Udp>() + packet_size + ICRC_SIZE
}

fn internet_checksum(header: &[u8]) -> u16 {
    let words = header
        .as_chunks()
        .0
        .iter()
        .map(|word| u16::from_be_bytes(*word));
    !words.fold(0, |sum: u16, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}
