//! The start of BAR 0, and the command queue that it points to.
//!
//! ```text
//! command queue   Command | Command | ...          one page; a doorbell bit for each slot
//! Command         first 16 bytes in and out, and for the rest a chain of Mailboxes each way
//! ```

use zerocopy::big_endian::{U32, U64};

use crate::mlx5::layout;

/// The firmware's minor and major version, then the interface's revision and the subminor.
pub const VERSION: u64 = 0x0;
/// The revision of the command interface.
pub const INTERFACE_REVISION: u16 = 5;
/// The command queue's bus address. Its low byte reads as log2 of its slots, then of their size.
pub const COMMAND_QUEUE: u64 = 0x10;
/// A bit for each slot that holds a new command.
pub const COMMAND_DOORBELL: u64 = 0x18;
/// The free-running clock, 64 bits wide.
pub const CLOCK: u64 = 0x1000;
/// Keeps changing while the firmware is alive, in its low 24 bits.
pub const HEALTH_COUNTER: u64 = 0x1010;

/// Where in a UAR an event queue's number (8 bits) and consumer index (24) go, to arm it.
pub const EQ_ARM_OFFSET: usize = 0x40;
/// Likewise, without arming it.
pub const EQ_UPDATE_OFFSET: usize = 0x48;

/// Bytes of a command or a reply in each mailbox, which a [`MailboxLink`] follows.
pub const MAILBOX_SIZE: usize = 512;

layout! {
    /// A slot of the command queue.
    pub struct Command {
        /// [`Self::OVER_PCI`].
        pub kind: u8,
        /// Zero.
        pub reserved0: [u8; 3],
        /// The length of the command.
        pub input_length: U32,
        /// Its first mailbox.
        pub input_mailbox: U64,
        /// Its first bytes.
        pub input: [u8; 16],
        /// The first bytes of the reply.
        pub output: [u8; 16],
        /// The reply's first mailbox.
        pub output_mailbox: U64,
        /// The length of the reply.
        pub output_length: U32,
        /// The same as in each of its mailboxes.
        pub token: u8,
        /// A checksum, if the firmware asked for them.
        pub signature: u8,
        /// Zero.
        pub reserved1: u8,
        /// A [`DeliveryError`](super::DeliveryError) or zero (7 bits), then [`Self::OWNED`].
        pub status_own: u8,
    }

    /// The end of a mailbox.
    pub struct MailboxLink {
        /// Zero.
        pub reserved0: [U64; 6],
        /// The next mailbox.
        pub next: U64,
        /// This one's place in the chain, from 0.
        pub block_number: U32,
        /// Zero.
        pub reserved1: u8,
        /// The command's token.
        pub token: u8,
        /// Checksums, if the firmware asked for them.
        pub signatures: [u8; 2],
    }
}

impl Command {
    /// The only kind.
    pub const OVER_PCI: u8 = 7;
    /// Set while the slot is the firmware's.
    pub const OWNED: u8 = 1;
}

const _: () = assert!(size_of::<Command>() == 64 && size_of::<MailboxLink>() == 64);
