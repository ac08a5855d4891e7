//! `QUERY_HCA_CAP`, the firmware command that tells what the kernel's own queries leave out.

use zerocopy::byteorder::big_endian::{U16, U32};

use super::layout;

/// Bytes in the answer: a header, and room for the largest set of capabilities.
pub const ANSWER_LEN: usize = 16 + 4096;

layout! {
    /// The command.
    pub struct QueryCapabilities {
        /// Says that this is the command.
        pub opcode: U16,
        /// Zero.
        pub reserved0: [u8; 4],
        /// The set of capabilities, then one bit that picks the current ones over the maximal ones.
        pub op_mod: U16,
        /// Zero, for the function that asks.
        pub reserved1: [u8; 8],
    }

    /// The start of the answer to [`QueryCapabilities::ATOMIC`].
    ///
    /// Each operation has a bit for every operand size that the adapter can pass on as an atomic
    /// of the PCI bus: 4, 8 and 16 bytes.
    pub struct AtomicCapabilities {
        /// The status in the first byte, and a syndrome.
        pub header: [U32; 4],
        /// What the kernel reports already.
        pub reserved: [U32; 20],
        /// Fetch-and-add.
        pub fetch_add_pci_atomic: U16,
        /// Unconditional swap.
        pub swap_pci_atomic: U16,
        /// Compare-and-swap.
        pub compare_swap_pci_atomic: U16,
    }
}

impl QueryCapabilities {
    /// Asks for the current atomic capabilities.
    pub const ATOMIC: Self = Self {
        opcode: U16::new(0x100),
        reserved0: [0; 4],
        op_mod: U16::new(3 << 1 | 1),
        reserved1: [0; 8],
    };
}
