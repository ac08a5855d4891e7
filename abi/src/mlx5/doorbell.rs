//! Doorbell records, which the adapter reads from host memory, and the registers of a user access
//! region (UAR), which the CPU writes.
//!
//! ```text
//! UAR   0x020  CQ doorbell
//!       0x800  BlueFlame register 0: even half | odd half
//!              BlueFlame register 1, and two more that only the kernel uses
//! ```
//!
//! A send doorbell is the first eight bytes of the last WQE, or the whole WQE, stored to the
//! halves of a register in turn.

use zerocopy::big_endian::U32;

use super::{NUMBER_MASK, layout};

/// Bytes in a UAR, whatever the system's page size.
pub const UAR_SIZE: usize = 4096;
/// Where a [`CqDoorbell`] goes in a UAR.
pub const CQ_DOORBELL_OFFSET: usize = 0x20;
/// Where the first BlueFlame register lies in a UAR.
pub const BLUEFLAME_OFFSET: usize = 0x800;
/// BlueFlame registers in a UAR.
pub const REGISTERS_PER_UAR: usize = 4;
/// Those of them, the first ones, that a process may use.
pub const USER_REGISTERS_PER_UAR: usize = 2;
/// The most static registers that a context can have.
pub const MAX_STATIC_REGISTERS: usize = 512;

layout! {
    /// The doorbell record of a QP. Both counters are 16 bits wide.
    pub struct QpRecord {
        /// Receive WQEs posted.
        pub receive: U32,
        /// Send basic blocks posted.
        pub send: U32,
    }

    /// The doorbell record of an SRQ.
    pub struct SrqRecord {
        /// WQEs posted, 16 bits wide.
        pub counter: U32,
    }

    /// The doorbell record of a CQ.
    pub struct CqRecord {
        /// CQEs consumed, 24 bits wide.
        pub consumer_index: U32,
        /// The latest request for an event.
        pub arm: Arm,
    }

    /// A request for a completion event.
    pub struct Arm {
        word: U32,
    }

    /// What arms a CQ, stored at [`CQ_DOORBELL_OFFSET`].
    pub struct CqDoorbell {
        /// The same request as in the doorbell record.
        pub arm: Arm,
        /// The adapter's number for the CQ.
        pub cqn: U32,
    }
}

impl Arm {
    const SOLICITED_ONLY: u32 = 1 << 24;
    const SEQUENCE_SHIFT: u32 = 28;
    const SEQUENCE_MASK: u32 = 3;

    /// Asks for an event on a CQE at or past `consumer_index`, after `events` earlier ones.
    #[inline]
    pub const fn new(events: u32, solicited_only: bool, consumer_index: u32) -> Self {
        let sequence = (events & Self::SEQUENCE_MASK) << Self::SEQUENCE_SHIFT;
        let command = if solicited_only {
            Self::SOLICITED_ONLY
        } else {
            0
        };
        Self {
            word: U32::new(sequence | command | consumer_index & NUMBER_MASK),
        }
    }

    /// The events that the process has seen, modulo four.
    pub const fn sequence(self) -> u32 {
        self.word.get() >> Self::SEQUENCE_SHIFT & Self::SEQUENCE_MASK
    }

    /// Whether only solicited and failed completions count.
    pub const fn solicited_only(self) -> bool {
        self.word.get() & Self::SOLICITED_ONLY != 0
    }

    /// CQEs consumed, 24 bits wide.
    pub const fn consumer_index(self) -> u32 {
        self.word.get() & NUMBER_MASK
    }
}
