//! The layouts of the base and extended transport headers.

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

/// The low five bits of an opcode. The high three name the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub(super) enum Opcode {
    SendFirst = 0x00,
    SendMiddle = 0x01,
    SendLast = 0x02,
    SendLastImmediate = 0x03,
    SendOnly = 0x04,
    SendOnlyImmediate = 0x05,
    WriteFirst = 0x06,
    WriteMiddle = 0x07,
    WriteLast = 0x08,
    WriteLastImmediate = 0x09,
    WriteOnly = 0x0a,
    WriteOnlyImmediate = 0x0b,
    Read = 0x0c,
    ReadResponseFirst = 0x0d,
    ReadResponseMiddle = 0x0e,
    ReadResponseLast = 0x0f,
    ReadResponseOnly = 0x10,
    Acknowledge = 0x11,
    AtomicAcknowledge = 0x12,
    CompareSwap = 0x13,
    FetchAdd = 0x14,
    SendLastInvalidate = 0x16,
    SendOnlyInvalidate = 0x17,
}

/// A 24-bit number, such as a QPN or a PSN.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct U24([u8; 3]);

impl U24 {
    pub(super) fn new(value: u32) -> Self {
        let [_, low @ ..] = value.to_be_bytes();
        Self(low)
    }

    pub(super) fn get(self) -> u32 {
        let [high, middle, low] = self.0;
        u32::from_be_bytes([0, high, middle, low])
    }
}

/// The base transport header.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Bth {
    pub(super) opcode: u8,
    pub(super) flags: u8,
    pub(super) pkey: U16,
    /// Congestion marks, which switches may set and the ICRC leaves out.
    pub(super) congestion: u8,
    pub(super) dest_qp: U24,
    pub(super) ack_flags: u8,
    pub(super) psn: U24,
}

impl Bth {
    pub(super) const SERVICE_MASK: u8 = 0xe0;
    pub(super) const RC: u8 = 0x00;
    pub(super) const UC: u8 = 0x20;
    pub(super) const UD: u8 = 0x60;
    pub(super) const XRC: u8 = 0xa0;

    pub(super) const SOLICITED: u8 = 0x80;
    pub(super) const MIGRATED: u8 = 0x40;
    pub(super) const PAD_MASK: u8 = 0x30;
    pub(super) const PAD_SHIFT: u8 = 4;
    pub(super) const VERSION_MASK: u8 = 0x0f;

    pub(super) const DEFAULT_PARTITION: u16 = 0x7fff;
    pub(super) const FULL_MEMBER: u16 = 0x8000;

    pub(super) const ACK_REQUEST: u8 = 0x80;
}

/// The datagram extended transport header.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Deth {
    pub(super) qkey: U32,
    pub(super) reserved: u8,
    pub(super) source_qp: U24,
}

/// The XRC extended transport header, which follows the base header of every XRC request.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct XrcEth {
    pub(super) reserved: u8,
    pub(super) srq: U24,
}

/// The RDMA extended transport header.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Reth {
    pub(super) address: U64,
    pub(super) rkey: U32,
    pub(super) length: U32,
}

/// The atomic extended transport header.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct AtomicEth {
    pub(super) address: U64,
    pub(super) rkey: U32,
    pub(super) swap_or_add: U64,
    pub(super) compare: U64,
}

/// The acknowledgement extended transport header.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Aeth {
    pub(super) syndrome: u8,
    pub(super) msn: U24,
}
