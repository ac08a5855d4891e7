//! A packet on a link, with the addresses that its outer headers would hold.

use std::ops::Range;

use uverbs_abi::roce::network::{Envelope, GRH_SIZE};
use uverbs_abi::roce::{Header, ICRC_SIZE};

use super::path::{Path, PortAddress, Route};

/// A packet and its addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The port that sent it.
    pub source: PortAddress,
    /// Where it goes.
    pub path: Path,
    /// The packet, from the base transport header to just before the ICRC.
    pub bytes: Vec<u8>,
}

impl Frame {
    /// A frame with these headers and this payload.
    pub fn new(source: PortAddress, path: Path, header: &Header, payload: &[u8]) -> Self {
        let (mut frame, room) = Self::blank(source, path, header, payload.len());
        frame.bytes[room].copy_from_slice(payload);
        frame
    }

    /// A frame with room for a payload of `length` bytes, and where that room is.
    pub(crate) fn blank(
        source: PortAddress,
        path: Path,
        header: &Header,
        length: usize,
    ) -> (Self, Range<usize>) {
        let encoded = header.encode(length);
        let start = encoded.as_bytes().len();
        // The UDP link appends the ICRC.
        let mut bytes = vec![0; encoded.packet_size + ICRC_SIZE];
        bytes.truncate(encoded.packet_size);
        bytes[..start].copy_from_slice(encoded.as_bytes());
        (
            Self {
                source,
                path,
                bytes,
            },
            start..start + length,
        )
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

    /// The global route header as a UD receiver sees it, if the packet has one.
    pub(crate) fn grh(&self) -> Option<[u8; GRH_SIZE]> {
        let Route {
            gid,
            traffic_class,
            flow_label,
            hop_limit,
        } = self.path.route?;
        let envelope = Envelope {
            source: self.source.gid,
            destination: gid,
            traffic_class,
            flow_label,
            hop_limit,
        };
        Some(if self.source.is_roce() {
            envelope.roce_grh(self.bytes.len())
        } else {
            envelope.infiniband_grh(self.bytes.len())
        })
    }
}
