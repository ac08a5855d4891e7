//! The packets: one fixed header, the payload, and padding to a multiple of four bytes.
//!
//! The first byte lies where InfiniBand has its opcode, in the range left to manufacturers, so
//! that a port of another kind drops them.

use uverbs_abi::roce::Remote;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::MAX_SEND;

const FIRST_OPCODE: u8 = 0xe0;

/// What a packet asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// UD's send, which gets no answer.
    Datagram,
    Send,
    /// A chunk of a write. With immediate data it is the last, and the others were answered.
    Write,
    /// A chunk of a read.
    Read,
    /// That of a read carries the data.
    Answer(Outcome),
}

/// What the responder made of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Done,
    NoSuchQueuePair,
    NotReady,
    TooLong,
    Denied,
    UnknownPeer,
    /// The receive's own buffer was at fault.
    BadReceive,
}

/// Each kind, at its distance from [`FIRST_OPCODE`].
const KINDS: [Kind; 11] = [
    Kind::Datagram,
    Kind::Send,
    Kind::Write,
    Kind::Read,
    Kind::Answer(Outcome::Done),
    Kind::Answer(Outcome::NoSuchQueuePair),
    Kind::Answer(Outcome::NotReady),
    Kind::Answer(Outcome::TooLong),
    Kind::Answer(Outcome::Denied),
    Kind::Answer(Outcome::UnknownPeer),
    Kind::Answer(Outcome::BadReceive),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) kind: Kind,
    pub(super) dest_qp: u32,
    pub(super) source_qp: u32,
    pub(super) qkey: u32,
    /// Counts the packets of a flow. An answer repeats it.
    pub(super) sequence: u64,
    pub(super) immediate: Option<u32>,
    /// Where a chunk lies.
    pub(super) remote: Remote,
    /// The bytes that a read asks for, or those of the whole write.
    pub(super) length: u32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Wire {
    opcode: u8,
    has_immediate: u8,
    payload_length: U16,
    dest_qp: U32,
    source_qp: U32,
    qkey: U32,
    sequence: U64,
    immediate: U32,
    rkey: U32,
    address: U64,
    length: U32,
}

impl Header {
    pub(super) const SIZE: usize = size_of::<Wire>();

    /// The size of a packet with so many bytes of payload.
    pub(super) fn packet_size(payload: usize) -> usize {
        Self::SIZE + payload.next_multiple_of(size_of::<u32>())
    }

    /// The header of the answer to this packet.
    pub(super) fn answer(&self, outcome: Outcome) -> Self {
        Self {
            kind: Kind::Answer(outcome),
            dest_qp: self.source_qp,
            source_qp: self.dest_qp,
            immediate: None,
            ..*self
        }
    }

    pub(super) fn encode(&self, payload_length: usize) -> [u8; Self::SIZE] {
        let place = KINDS.iter().take_while(|kind| **kind != self.kind).count();
        zerocopy::transmute!(Wire {
            opcode: FIRST_OPCODE + place as u8,
            has_immediate: self.immediate.is_some().into(),
            payload_length: U16::new(payload_length as u16),
            dest_qp: self.dest_qp.into(),
            source_qp: self.source_qp.into(),
            qkey: self.qkey.into(),
            sequence: self.sequence.into(),
            immediate: self.immediate.unwrap_or(0).into(),
            rkey: self.remote.rkey.into(),
            address: self.remote.address.into(),
            length: self.length.into(),
        })
    }
}

/// One of EFA's packets.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub(super) header: Header,
    pub(super) payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// `None` for a packet that is malformed, or of another protocol.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (wire, rest) = Wire::ref_from_prefix(bytes).ok()?;
        let kind = *KINDS.get(usize::from(wire.opcode.checked_sub(FIRST_OPCODE)?))?;
        let payload = rest.get(..wire.payload_length.get().into())?;
        let longest = match kind {
            Kind::Read => wire.length.get(),
            _ => payload.len() as u32,
        };
        if bytes.len() != Header::packet_size(payload.len()) || longest > MAX_SEND {
            return None;
        }
        let header = Header {
            kind,
            dest_qp: wire.dest_qp.get(),
            source_qp: wire.source_qp.get(),
            qkey: wire.qkey.get(),
            sequence: wire.sequence.get(),
            immediate: (wire.has_immediate != 0).then(|| wire.immediate.get()),
            remote: Remote {
                rkey: wire.rkey.get(),
                address: wire.address.get(),
            },
            length: wire.length.get(),
        };
        Some(Self { header, payload })
    }

    /// The queue pair that it is for.
    pub fn dest_qp(&self) -> u32 {
        self.header.dest_qp
    }
}
