//! A packet on a link, with the addresses that its outer headers would hold.
//!
//! As with segmentation offload, one frame can be a *train*: consecutive packets of a message under
//! one header. A lossless lane carries it whole, for one copy and one look at the keys. Whatever
//! needs real packets splits it.

use std::ops::Range;

use uverbs_abi::roce::network::{Envelope, GRH_SIZE};
use uverbs_abi::roce::{Body, Header, ICRC_SIZE, PSN_MASK, Packet, Position};

use super::path::{Path, PortAddress, Route};

/// The most bytes of payload in a train.
pub const MAX_TRAIN: u32 = 64 << 10;

/// A packet or a train, and its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The port that sent it.
    pub source: PortAddress,
    /// Where it goes.
    pub path: Path,
    /// Zero, or in a train the payload of each packet but the last. A train's header has its first
    /// packet's PSN, and says whether the train begins its message and whether it ends it.
    pub train_mtu: u16,
    /// The packet, from the base transport header to just before the ICRC.
    pub bytes: Vec<u8>,
}

impl Frame {
    /// A packet with these headers and this payload.
    pub fn new(source: PortAddress, path: Path, header: &Header, payload: &[u8]) -> Self {
        let allocate = |size| vec![0; size];
        let (mut frame, room) = Self::blank(source, path, header, payload.len(), allocate);
        frame.bytes[room].copy_from_slice(payload);
        frame
    }

    /// A packet with room for a payload of `length` bytes, and where that room is.
    pub(crate) fn blank(
        source: PortAddress,
        path: Path,
        header: &Header,
        length: usize,
        allocate: impl FnOnce(usize) -> Vec<u8>,
    ) -> (Self, Range<usize>) {
        let encoded = header.encode(length);
        let start = encoded.as_bytes().len();
        let mut bytes = allocate(encoded.packet_size);
        bytes[..start].copy_from_slice(encoded.as_bytes());
        bytes[start + length..].fill(0);
        (Self::of_bytes(source, path, bytes), start..start + length)
    }

    /// A single packet.
    pub fn of_bytes(source: PortAddress, path: Path, bytes: Vec<u8>) -> Self {
        Self {
            source,
            path,
            train_mtu: 0,
            bytes,
        }
    }

    /// How many packets it stands for. `parsed` is what its bytes parse as.
    pub fn packets(&self, parsed: &Packet<'_>) -> u32 {
        match self.train_mtu {
            0 => 1,
            mtu => (parsed.payload.len() as u32).div_ceil(mtu.into()).max(1),
        }
    }

    /// Its packets, each in a frame of its own. A train that makes no sense has none.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        let single = (self.train_mtu == 0).then(|| self.clone());
        let train = Packet::parse(&self.bytes).ok().filter(|_| single.is_none());
        let packets = train.into_iter().flat_map(move |train| {
            let count = self.packets(&train);
            let payloads = train.payload.chunks(self.train_mtu.into()).zip(0..);
            payloads.filter_map(move |(payload, index)| {
                let header = part_of(train.header, index, count)?;
                Some(Self::new(self.source, self.path, &header, payload))
            })
        });
        single.into_iter().chain(packets)
    }

    /// Whether it may be a request that the receiving program gets no completion for.
    pub(super) fn is_one_sided(&self) -> bool {
        match Packet::parse(&self.bytes).map(|packet| packet.header.body) {
            Ok(Body::Send(..) | Body::Datagram { .. }) => false,
            Ok(Body::Write { immediate, .. }) => immediate.is_none(),
            Ok(body) => !body.is_response(),
            Err(_) => true,
        }
    }

    /// The way back to the sender.
    pub(crate) fn return_path(&self) -> Path {
        Path {
            lid: self.source.lid,
            service_level: self.path.service_level,
            route: self.path.route.map(|route| Route {
                gid: self.source.gid,
                ..route
            }),
        }
    }

    /// The contents of its IP header or GRH, if it has one.
    pub(super) fn envelope(&self) -> Option<Envelope> {
        self.path.route.map(|route| Envelope {
            source: self.source.gid,
            destination: route.gid,
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
            hop_limit: route.hop_limit,
        })
    }

    /// The global route header as a UD receiver sees it, if the packet has one.
    pub(crate) fn grh(&self) -> Option<[u8; GRH_SIZE]> {
        let envelope = self.envelope()?;
        Some(if self.source.is_roce() {
            envelope.roce_grh(self.bytes.len())
        } else {
            envelope.infiniband_grh(self.bytes.len())
        })
    }

    /// The ICRC of a RoCE packet.
    pub(super) fn icrc(&self) -> Option<[u8; ICRC_SIZE]> {
        let (source, destination) = (self.source.gid, self.path.route?.gid);
        let mut icrc = crc32fast::Hasher::new();
        Envelope::cover(source, destination, &self.bytes, |bytes| icrc.update(bytes));
        Some(icrc.finalize().to_le_bytes())
    }
}

/// The headers of packet `index` among the `count` of a train. Encoding leaves out what belongs
/// only to a first or a last packet.
fn part_of(train: Header, index: u32, count: u32) -> Option<Header> {
    let (mut body, is_last) = (train.body, index + 1 == count);
    let (Body::Send(position, _)
    | Body::Write { position, .. }
    | Body::ReadResponse { position, .. }) = &mut body
    else {
        return None;
    };
    *position = Position::new(
        position.is_first() && index == 0,
        position.is_last() && is_last,
    );
    Some(Header {
        psn: (train.psn + index) & PSN_MASK,
        solicited: train.solicited && is_last,
        ack_request: train.ack_request && is_last,
        body,
        ..train
    })
}
