//! Doorbells: the registers in a context's UAR page, and Arbel's records in host memory.
//!
//! All queues of a context share three registers, so each doorbell is a single 64-bit store that
//! names its queue. Here it is a `u64` in host order; in the register it is big-endian.

use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Generation, Link, NUMBER_MASK, Opcode, join, split};

/// A register, by its offset in the UAR page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// Takes a [`TavorSendDoorbell`] or an [`ArbelSendDoorbell`].
    Send = 0x10,
    /// Takes a [`ReceiveDoorbell`].
    Receive = 0x18,
    /// Takes a [`CqDoorbell`].
    Cq = 0x20,
}

impl Register {
    /// The register at `offset`, if there is one.
    pub fn at(offset: u64) -> Option<Self> {
        [Self::Send, Self::Receive, Self::Cq]
            .into_iter()
            .find(|register| *register as u64 == offset)
    }
}

const NUMBER_SHIFT: u32 = 8;
const FENCE: u32 = 1 << 5;

/// The low bits of a send doorbell's first word.
const fn operation(first: Link) -> u32 {
    first.opcode as u32 | if first.fence { FENCE } else { 0 }
}

/// The WQE that the words of a send doorbell describe.
const fn first_send(offset: u32, high: u32, low: u32) -> Link {
    Link {
        offset,
        opcode: (high & Opcode::MASK) as u8,
        segments: (low & Link::MAX_SEGMENTS) as u8,
        fence: high & FENCE != 0,
        needs_doorbell: true,
    }
}

/// Starts a chain of sends on Tavor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TavorSendDoorbell {
    /// The QP.
    pub qpn: u32,
    /// The first WQE of the chain.
    pub first: Link,
}

impl TavorSendDoorbell {
    /// The register's value.
    #[inline]
    pub const fn encode(self) -> u64 {
        join(
            self.first.offset | operation(self.first),
            self.qpn << NUMBER_SHIFT | self.first.segments as u32,
        )
    }

    /// Reads the register's value.
    pub const fn decode(doorbell: u64) -> Self {
        let (high, low) = split(doorbell);
        Self {
            qpn: low >> NUMBER_SHIFT,
            first: first_send(high & Link::OFFSET_MASK, high, low),
        }
    }
}

/// Announces new sends on Arbel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArbelSendDoorbell {
    /// The QP.
    pub qpn: u32,
    /// How many WQEs were posted before these.
    pub counter: u16,
    /// How many are new.
    pub count: u8,
    /// The first of them. Its offset follows from `counter`, and isn't encoded.
    pub first: Link,
}

impl ArbelSendDoorbell {
    /// The most WQEs that one doorbell can announce.
    pub const MAX_COUNT: u32 = u8::MAX as u32;

    const COUNT_SHIFT: u32 = 24;
    const COUNTER_SHIFT: u32 = 8;

    /// The register's value.
    #[inline]
    pub const fn encode(self) -> u64 {
        let counts =
            (self.count as u32) << Self::COUNT_SHIFT | (self.counter as u32) << Self::COUNTER_SHIFT;
        join(
            counts | operation(self.first),
            self.qpn << NUMBER_SHIFT | self.first.segments as u32,
        )
    }

    /// Reads the register's value.
    pub const fn decode(doorbell: u64) -> Self {
        let (high, low) = split(doorbell);
        Self {
            qpn: low >> NUMBER_SHIFT,
            counter: (high >> Self::COUNTER_SHIFT) as u16,
            count: (high >> Self::COUNT_SHIFT) as u8,
            first: first_send(0, high, low),
        }
    }
}

/// Announces new receives on Tavor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReceiveDoorbell {
    /// The QP or the SRQ.
    pub number: u32,
    /// The offset of the first new WQE.
    pub offset: u32,
    /// Its size in segments. Zero says that `number` is an SRQ's.
    pub segments: u8,
    /// How many WQEs are new, from 1 to [`Self::MAX_COUNT`].
    pub count: u32,
}

impl ReceiveDoorbell {
    /// The most WQEs that one doorbell can announce. It is encoded as zero.
    pub const MAX_COUNT: u32 = 256;

    /// The register's value.
    #[inline]
    pub const fn encode(self) -> u64 {
        join(
            self.offset | self.segments as u32,
            (self.number << NUMBER_SHIFT) | (self.count % Self::MAX_COUNT),
        )
    }

    /// Reads the register's value.
    pub const fn decode(doorbell: u64) -> Self {
        let (high, low) = split(doorbell);
        Self {
            number: low >> NUMBER_SHIFT,
            offset: high & Link::OFFSET_MASK,
            segments: (high & Link::MAX_SEGMENTS) as u8,
            count: low.wrapping_sub(1) % Self::MAX_COUNT + 1,
        }
    }
}

/// A request for a completion event on Arbel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arm {
    /// Only a solicited or failed completion raises the event.
    pub solicited_only: bool,
    /// One more than the events seen so far, modulo 4. It tells a new request from a repeated one.
    pub sequence: u8,
    /// How many entries software has consumed.
    pub consumed: u32,
}

impl Arm {
    /// The bits of [`sequence`](field@Self::sequence) that count.
    pub const SEQUENCE_MASK: u8 = 3;

    const SOLICITED: u32 = 1;
    const ANY: u32 = 2;

    const fn command(self) -> u32 {
        if self.solicited_only {
            Self::SOLICITED
        } else {
            Self::ANY
        }
    }

    const fn sequence(self) -> u32 {
        (self.sequence & Self::SEQUENCE_MASK) as u32
    }
}

/// What a [`CqDoorbell`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CqCommand {
    /// Tavor: software has consumed this many more entries, at least one.
    Consumed(u32),
    /// Tavor: raise an event for the next completion.
    Notify {
        /// Only for a solicited or failed one.
        solicited_only: bool,
    },
    /// Arbel: the request that the CQ's arming record also holds.
    Arm(Arm),
}

/// A doorbell for a CQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CqDoorbell {
    /// The CQ.
    pub cqn: u32,
    /// What is asked of it.
    pub command: CqCommand,
}

impl CqDoorbell {
    const COMMAND_SHIFT: u32 = 24;
    const SEQUENCE_SHIFT: u32 = 4;
    const CONSUMED: u32 = 1;
    const NOTIFY_ANY: u32 = 2;
    const NOTIFY_SOLICITED: u32 = 3;

    /// The register's value.
    #[inline]
    pub const fn encode(self) -> u64 {
        let (command, parameter) = match self.command {
            CqCommand::Consumed(count) => (Self::CONSUMED, count.wrapping_sub(1)),
            CqCommand::Notify {
                solicited_only: false,
            } => (Self::NOTIFY_ANY, u32::MAX),
            CqCommand::Notify {
                solicited_only: true,
            } => (Self::NOTIFY_SOLICITED, u32::MAX),
            CqCommand::Arm(arm) => (
                arm.sequence() << Self::SEQUENCE_SHIFT | arm.command(),
                arm.consumed,
            ),
        };
        join(
            command << Self::COMMAND_SHIFT | self.cqn & NUMBER_MASK,
            parameter,
        )
    }

    /// Reads the register's value, if it is one of the commands above.
    pub const fn decode(generation: Generation, doorbell: u64) -> Option<Self> {
        let (high, parameter) = split(doorbell);
        let code = high >> Self::COMMAND_SHIFT;
        let command = match (generation, code % (1 << Self::SEQUENCE_SHIFT)) {
            (Generation::Tavor, Self::CONSUMED) => CqCommand::Consumed(parameter.wrapping_add(1)),
            (Generation::Tavor, kind @ (Self::NOTIFY_ANY | Self::NOTIFY_SOLICITED)) => {
                CqCommand::Notify {
                    solicited_only: kind == Self::NOTIFY_SOLICITED,
                }
            }
            (Generation::Arbel, kind @ (Arm::ANY | Arm::SOLICITED)) => CqCommand::Arm(Arm {
                solicited_only: kind == Arm::SOLICITED,
                sequence: (code >> Self::SEQUENCE_SHIFT) as u8,
                consumed: parameter,
            }),
            _ => return None,
        };
        Some(Self {
            cqn: high & NUMBER_MASK,
            command,
        })
    }
}

/// The size of a page of records, whatever the host's page size.
pub const RECORD_PAGE_SIZE: usize = 4096;
/// How many records a page holds.
pub const RECORDS_PER_PAGE: usize = RECORD_PAGE_SIZE / size_of::<Record>();

/// What a [`Record`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    /// A CQ's consumer index.
    CqConsumer = 1,
    /// A CQ's request for an event.
    CqArm = 2,
    /// The WQEs posted to a send queue, modulo 2^16.
    Send = 3,
    /// The same, for a receive queue.
    Receive = 4,
    /// The same, for an SRQ.
    SharedReceive = 5,
}

impl RecordKind {
    /// Records that go with a register write fill a context's table from its start. The others,
    /// which the adapter reads when it needs them, fill it from its end.
    pub const fn grows_upwards(self) -> bool {
        matches!(self, Self::CqArm | Self::Send)
    }
}

/// One of Arbel's counters in host memory.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Record {
    /// The count.
    pub counter: U32,
    /// The queue's number and the record's kind; zero while the record is free.
    pub owner: U32,
}

impl Record {
    const KIND_SHIFT: u32 = 5;
    const SEQUENCE_SHIFT: u32 = 3;

    /// The record of a new queue.
    pub const fn new(kind: RecordKind, number: u32) -> Self {
        Self {
            counter: U32::ZERO,
            owner: U32::new(number << NUMBER_SHIFT | (kind as u32) << Self::KIND_SHIFT),
        }
    }

    /// The arming record of a CQ that wants an event. It must be stored in one piece.
    pub const fn armed(cqn: u32, arm: Arm) -> Self {
        let owner = Self::new(RecordKind::CqArm, cqn).owner.get();
        Self {
            counter: U32::new(arm.consumed),
            owner: U32::new(owner | arm.sequence() << Self::SEQUENCE_SHIFT | arm.command()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: Link = Link {
        offset: 0,
        opcode: 0x0a,
        segments: 2,
        fence: true,
        needs_doorbell: true,
    };

    #[test]
    fn send_doorbells_describe_the_first_wqe() {
        let tavor = TavorSendDoorbell {
            qpn: 0x405,
            first: Link {
                offset: 0x1040,
                ..FIRST
            },
        };
        assert_eq!(tavor.encode(), 0x0000_106a_0004_0502);
        assert_eq!(TavorSendDoorbell::decode(tavor.encode()), tavor);

        let arbel = ArbelSendDoorbell {
            qpn: 0x405,
            counter: 0xfffe,
            count: 3,
            first: FIRST,
        };
        assert_eq!(arbel.encode(), 0x03ff_fe2a_0004_0502);
        assert_eq!(ArbelSendDoorbell::decode(arbel.encode()), arbel);
    }

    #[test]
    fn a_full_receive_doorbell_counts_zero() {
        let full = ReceiveDoorbell {
            number: 0x405,
            offset: 0x80,
            segments: 2,
            count: 256,
        };
        assert_eq!(full.encode(), 0x0000_0082_0004_0500);
        assert_eq!(ReceiveDoorbell::decode(full.encode()), full);
    }

    #[test]
    fn the_generations_give_cq_commands_different_meanings() {
        let arm = Arm {
            solicited_only: true,
            sequence: 2,
            consumed: 9,
        };
        for (generation, command, value) in [
            (
                Generation::Tavor,
                CqCommand::Consumed(10),
                0x0100_0080_0000_0009,
            ),
            (
                Generation::Tavor,
                CqCommand::Notify {
                    solicited_only: true,
                },
                0x0300_0080_ffff_ffff,
            ),
            (
                Generation::Arbel,
                CqCommand::Arm(arm),
                0x2100_0080_0000_0009,
            ),
        ] {
            let doorbell = CqDoorbell { cqn: 0x80, command };
            assert_eq!(doorbell.encode(), value);
            assert_eq!(CqDoorbell::decode(generation, value), Some(doorbell));
        }
    }
}
