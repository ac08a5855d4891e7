//! The messages between two connection managers, which docs/connecting.md describes.
//!
//! The short form is that of release 0.1.0. A request carries its [`Terms`] where that release
//! expects padding, and only a peer that has shown terms is sent the long form.

use std::net::Ipv6Addr;

use uverbs_abi::cm::{self, Ece, PortSpace};
use uverbs_abi::verbs::{Mtu, QpType};
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use super::address::{Adapter, Address, Family};

const PROTOCOL: [u8; 6] = *b"uverbs";
const SHORT: u8 = b'1';
const LONG: u8 = b'2';

pub(super) const SHORT_SIZE: usize = size_of::<Head>() + cm::ACCEPT_DATA_SIZE;
pub(super) const LONG_SIZE: usize = size_of::<Message>();

/// The largest private data: that of a datagram request over `AF_IB`.
const MAX_DATA: usize = cm::LOOKUP_DATA_SIZE + cm::IP_HEADER_SIZE;

/// Where a short request has its terms.
const SPARE: usize = size_of::<Head>() + cm::REQUEST_DATA_SIZE;

/// QP numbers and PSNs have 24 bits.
pub(super) const MAX_24_BITS: u32 = (1 << 24) - 1;

/// The largest retry count.
pub(super) const MAX_RETRIES: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub(super) enum Kind {
    Request = 1,
    Accept = 2,
    Reject = 3,
    Ready = 4,
    /// The two devices are not on one network.
    Apart = 5,
    /// Asks for the GID and LID behind an address.
    Resolve = 6,
    Resolved = 7,
}

/// A queue pair and its port, in the byte form of `uverbs::Endpoint`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Endpoint {
    version: u8,
    pub responder_resources: u8,
    pub mtu: U16,
    pub lid: U16,
    reserved: U16,
    pub qp_number: U32,
    /// The first that it sends.
    pub psn: U32,
    pub gid: [u8; 16],
}

impl Endpoint {
    const VERSION: u8 = 1;

    pub(super) fn of(adapter: &Adapter) -> Self {
        Self {
            version: Self::VERSION,
            mtu: U16::new(adapter.port.mtu as u16),
            lid: adapter.port.lid.into(),
            gid: adapter.port.gid.octets(),
            ..Self::default()
        }
    }

    pub(super) fn mtu(&self) -> Option<Mtu> {
        let mut known = Mtu::ALL.iter().copied();
        known.find(|mtu| mtu.bytes() == u32::from(self.mtu.get()))
    }

    fn is_valid(&self) -> bool {
        self.version == Self::VERSION
            && self.mtu().is_some()
            && self.qp_number.get().max(self.psn.get()) <= MAX_24_BITS
    }
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct WireAddress {
    /// 4, 6, or 1 for a GID.
    family: U16,
    port: U16,
    gid: [u8; 16],
}

impl From<Address> for WireAddress {
    fn from(address: Address) -> Self {
        Self {
            family: U16::new(match address.family() {
                Family::V4 => 4,
                Family::V6 => 6,
                Family::Ib => 1,
            }),
            port: address.port().into(),
            gid: address.gid().octets(),
        }
    }
}

impl WireAddress {
    pub(super) fn get(&self) -> Option<Address> {
        let address = Address::of_gid(self.gid.into(), self.port.get());
        match self.family.get() {
            1 => Some(address),
            4 | 6 => Some(Address::from(address.socket).canonical()),
            _ => None,
        }
    }
}

/// What the kernel's messages say, and release 0.1.0's don't.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Terms {
    /// 0 in the terms that stand in for those of a peer that sent none.
    version: u8,
    pub qp_type: u8,
    pub port_space: U16,
    pub initiator_depth: u8,
    pub flow_control: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub srq: u8,
    pub traffic_class: u8,
    pub ack_timeout: u8,
    /// The status of a rejection.
    pub reason: u8,
    pub qkey: U32,
    pub ece: [U32; 2],
    pub source: WireAddress,
    pub destination: WireAddress,
}

impl Terms {
    pub(super) fn new() -> Self {
        Self {
            version: 1,
            ..Self::default()
        }
    }

    /// What a peer of release 0.1.0 means.
    fn implied(endpoint: &Endpoint) -> Self {
        Self {
            qp_type: QpType::Rc.raw(),
            port_space: PortSpace::Tcp.raw().into(),
            initiator_depth: endpoint.responder_resources,
            retry_count: MAX_RETRIES,
            rnr_retry_count: MAX_RETRIES,
            ack_timeout: super::id::DEFAULT_ACK_TIMEOUT,
            reason: cm::REJECT_BY_CONSUMER as u8,
            ..Self::default()
        }
    }

    pub(super) fn were_sent(&self) -> bool {
        self.version != 0
    }

    pub(super) fn ece(&self) -> Ece {
        let [vendor_id, attr_mod] = self.ece.map(U32::get);
        Ece {
            vendor_id,
            attr_mod,
        }
    }
}

#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Head {
    protocol: [u8; PROTOCOL.len()],
    form: u8,
    pub kind: Kind,
    pub network: U32,
    pub endpoint: Endpoint,
}

/// A message, laid out as its long form.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Message {
    pub head: Head,
    pub private_data: [u8; MAX_DATA],
    pub terms: Terms,
}

impl Message {
    /// `data` has been checked against the limit of its kind.
    pub(super) fn new(kind: Kind, data: &[u8]) -> Self {
        let mut private_data = [0; MAX_DATA];
        private_data[..data.len()].copy_from_slice(data);
        Self {
            head: Head {
                protocol: PROTOCOL,
                form: LONG,
                kind,
                network: U32::ZERO,
                endpoint: Endpoint::new_zeroed(),
            },
            private_data,
            terms: Terms::new(),
        }
    }

    pub(super) fn rejection(reason: u32, data: &[u8]) -> Self {
        let mut message = Self::new(Kind::Reject, data);
        message.terms.reason = reason as u8;
        message
    }

    pub(super) fn sent_by(mut self, adapter: &Adapter) -> Self {
        self.head.network = adapter.network().into();
        self.head.endpoint = Endpoint::of(adapter);
        self
    }

    /// Whether packets of `adapter` can reach the device that sent this.
    pub(super) fn is_within_reach_of(&self, adapter: &Adapter) -> bool {
        let peer = Ipv6Addr::from(self.head.endpoint.gid);
        let (own, ip) = (adapter.port.gid.to_canonical(), peer.to_canonical());
        let is_routable =
            !ip.is_unspecified() && !ip.is_multicast() && !peer.is_unicast_link_local();
        self.head.network.get() == adapter.network()
            && match adapter.port.is_roce() {
                true => is_routable && ip.is_ipv4() == own.is_ipv4(),
                false => self.head.endpoint.lid.get() != 0,
            }
    }

    /// Whether the short form loses nothing of this request.
    pub(super) fn fits_short_form(&self) -> bool {
        self.private_data[cm::REQUEST_DATA_SIZE..] == [0; MAX_DATA - cm::REQUEST_DATA_SIZE]
            && self.terms.port_space.get() == PortSpace::Tcp.raw()
    }

    pub(super) fn to_short_form(mut self) -> Vec<u8> {
        self.head.form = SHORT;
        let mut bytes = self.as_bytes()[..SHORT_SIZE].to_vec();
        if self.head.kind == Kind::Request {
            bytes[SPARE..][..size_of::<Terms>()].copy_from_slice(self.terms.as_bytes());
        }
        bytes
    }

    /// The size of the message that begins with `bytes`, as far as they tell. `None` if none does.
    pub(super) fn size_from(bytes: &[u8]) -> Option<usize> {
        let is_ours = bytes.iter().zip(PROTOCOL).all(|(byte, ours)| *byte == ours);
        match bytes.get(PROTOCOL.len()) {
            None | Some(&SHORT) if is_ours => Some(SHORT_SIZE),
            Some(&LONG) if is_ours => Some(LONG_SIZE),
            _ => None,
        }
    }

    /// Reads a whole message of either form.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        if Self::size_from(bytes)? != bytes.len() {
            return None;
        }
        let mut padded = [0; LONG_SIZE];
        padded[..bytes.len()].copy_from_slice(bytes);
        let mut message = Self::try_read_from_bytes(&padded).ok()?;
        let Head { kind, endpoint, .. } = message.head;
        if bytes.len() == SHORT_SIZE && kind == Kind::Request {
            message.terms = Terms::read_from_prefix(&bytes[SPARE..]).ok()?.0;
            message.private_data[cm::REQUEST_DATA_SIZE..].fill(0);
        }
        if !message.terms.were_sent() {
            message.terms = Terms::implied(&endpoint);
        }
        let has_endpoint = !matches!(kind, Kind::Reject | Kind::Ready | Kind::Apart);
        (!has_endpoint || endpoint.is_valid()).then_some(message)
    }
}

const _: () = assert!(SHORT_SIZE == 240 && LONG_SIZE == 324);
