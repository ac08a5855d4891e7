//! Work queue entries.
//!
//! ```text
//! send:     next | remote [atomic], or UD | data segments, or inline header and bytes
//! receive:  next | data segments [end of list]
//! ```
//!
//! A WQE doesn't state its own opcode or size. Those are in the [`Link`] of the WQE before it, and
//! for the first of a batch also in the doorbell.

use bitflags::bitflags;
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{AddressVector, join, split};

/// The unit in which WQEs are measured, in bytes.
pub const SEGMENT_SIZE: usize = 16;

/// What a send WQE asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Opcode {
    /// RDMA write.
    Write = 0x08,
    /// RDMA write with immediate data.
    WriteWithImmediate = 0x09,
    /// Send.
    Send = 0x0a,
    /// Send with immediate data.
    SendWithImmediate = 0x0b,
    /// RDMA read.
    Read = 0x10,
    /// Atomic compare-and-swap.
    CompareSwap = 0x11,
    /// Atomic fetch-and-add.
    FetchAdd = 0x12,
}

impl Opcode {
    /// The bits that an opcode takes in a link or a doorbell.
    pub(super) const MASK: u32 = 0x1f;

    /// The opcode with this number, if there is one.
    #[inline]
    pub const fn from_raw(raw: u8) -> Option<Self> {
        Some(match raw {
            0x08 => Self::Write,
            0x09 => Self::WriteWithImmediate,
            0x0a => Self::Send,
            0x0b => Self::SendWithImmediate,
            0x10 => Self::Read,
            0x11 => Self::CompareSwap,
            0x12 => Self::FetchAdd,
            _ => return None,
        })
    }
}

bitflags! {
    /// [`NextSegment::flags`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct WqeFlags: u32 {
        /// Set in every send WQE.
        const SEND = 1;
        /// The message raises a solicited event.
        const SOLICITED = 1 << 1;
        /// The WQE gets a CQE.
        const SIGNALED = 1 << 3;
    }
}

/// Where a WQE is and how to run it, as the WQE before it or a doorbell describes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// Its offset in the ring's region, a multiple of 64.
    pub offset: u32,
    /// An [`Opcode`] in a send queue; in a linked receive queue, [`Self::RECEIVE`].
    pub opcode: u8,
    /// Its size in segments. Zero ends the chain.
    pub segments: u8,
    /// It waits for earlier reads and atomics.
    pub fence: bool,
    /// It uses up a doorbell, so the adapter stops here until one has been rung.
    pub needs_doorbell: bool,
}

impl Link {
    /// What receive WQEs that are found by their links have for an opcode.
    pub const RECEIVE: u8 = 1;
    /// The size of the largest WQE, in bytes.
    pub const MAX_WQE_SIZE: u32 = Self::MAX_SEGMENTS * SEGMENT_SIZE as u32;
    /// The most segments that a link can state.
    pub(super) const MAX_SEGMENTS: u32 = 0x3f;
    /// The bits of a WQE's offset, in a field that it shares.
    pub const OFFSET_MASK: u32 = !0x3f;

    const FENCE: u32 = 1 << 6;
    const NEEDS_DOORBELL: u32 = 1 << 7;

    /// The value of [`NextSegment::link`].
    #[inline]
    pub const fn encode(self) -> u64 {
        let fence = if self.fence { Self::FENCE } else { 0 };
        let doorbell = if self.needs_doorbell {
            Self::NEEDS_DOORBELL
        } else {
            0
        };
        join(
            self.offset | self.opcode as u32,
            doorbell | fence | self.segments as u32,
        )
    }

    /// Reads [`NextSegment::link`].
    #[inline]
    pub const fn decode(link: u64) -> Self {
        let (address, size) = split(link);
        Self {
            offset: address & Self::OFFSET_MASK,
            opcode: (address & Opcode::MASK) as u8,
            segments: (size & Self::MAX_SEGMENTS) as u8,
            fence: size & Self::FENCE != 0,
            needs_doorbell: size & Self::NEEDS_DOORBELL != 0,
        }
    }
}

/// The first segment of every WQE.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct NextSegment {
    /// The [`Link`] to the next WQE.
    pub link: U64,
    /// [`WqeFlags`] of this WQE.
    pub flags: U32,
    /// Immediate data of this WQE.
    pub immediate: U32,
}

/// The remote memory of a write, read or atomic.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct RemoteSegment {
    /// Its iova.
    pub address: U64,
    /// Its key.
    pub rkey: U32,
    /// Zero.
    pub reserved: U32,
}

/// The operands of an atomic.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct AtomicSegment {
    /// The value to store or to add.
    pub swap_or_add: U64,
    /// The value to compare with; zero for an addition.
    pub compare: U64,
}

/// One scatter/gather entry.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct DataSegment {
    /// Its size in bytes. Zero means 2 GiB.
    pub length: U32,
    /// Its key.
    pub lkey: U32,
    /// Its iova.
    pub address: U64,
}

impl DataSegment {
    /// Ends the scatter list of a receive WQE whose size the adapter isn't told.
    pub const END: Self = Self {
        length: U32::ZERO,
        lkey: U32::new(0x100),
        address: U64::ZERO,
    };
    /// The size of the largest entry, in bytes.
    pub const MAX_LENGTH: u32 = 1 << 31;

    /// An entry of 1 to [`Self::MAX_LENGTH`] bytes.
    #[inline]
    pub const fn new(address: u64, length: u32, lkey: u32) -> Self {
        Self {
            // The top bit would mark inline data.
            length: U32::new(length % Self::MAX_LENGTH),
            lkey: U32::new(lkey),
            address: U64::new(address),
        }
    }

    /// How many bytes the adapter takes the entry to have.
    pub const fn bytes(&self) -> u32 {
        match self.length.get() {
            0 => Self::MAX_LENGTH,
            length => length,
        }
    }
}

/// Precedes data that is carried in the WQE. It lies where an entry's length would.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct InlineHeader(U32);

impl InlineHeader {
    const MARK: u32 = 1 << 31;

    /// The header of `length` bytes.
    #[inline]
    pub const fn new(length: u32) -> Self {
        Self(U32::new(Self::MARK | length))
    }

    /// How many bytes follow, or `None` if this is the start of a [`DataSegment`].
    pub const fn length(self) -> Option<u32> {
        self.0.get().checked_sub(Self::MARK)
    }
}

/// A datagram's destination on Tavor, which fetches the address vector from registered memory.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct TavorUdSegment {
    /// Zero.
    pub reserved1: U32,
    /// The key of the vector's region.
    pub lkey: U32,
    /// The vector's iova.
    pub vector_address: U64,
    /// Zero.
    pub reserved2: [U32; 4],
    /// The remote QP.
    pub qpn: U32,
    /// Its Q_Key.
    pub qkey: U32,
    /// Zero.
    pub reserved3: [U32; 2],
}

/// A datagram's destination on Arbel.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct ArbelUdSegment {
    /// The path.
    pub vector: AddressVector,
    /// The remote QP.
    pub qpn: U32,
    /// Its Q_Key.
    pub qkey: U32,
    /// Zero.
    pub reserved: [U32; 2],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_packs_into_two_words() {
        let link = Link {
            offset: 0x1c0,
            opcode: Opcode::Read as u8,
            segments: 3,
            fence: true,
            needs_doorbell: true,
        };
        assert_eq!(link.encode(), 0x0000_01d0_0000_00c3);
        assert_eq!(Link::decode(link.encode()), link);
    }

    #[test]
    fn the_largest_entry_is_not_taken_for_inline_data() {
        let entry = DataSegment::new(0, DataSegment::MAX_LENGTH, 0);
        assert_eq!(InlineHeader(entry.length).length(), None);
        assert_eq!(entry.bytes(), DataSegment::MAX_LENGTH);
        assert_eq!(InlineHeader::new(0).length(), Some(0));
    }
}
