//! The values that transport headers carry, in host order.

use core::time::Duration;

/// The transport service of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// Extended reliable connection: each request names a shared receive queue.
    Xrc,
}

impl Service {
    /// Whether requests are acknowledged, and sent again if need be.
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

/// A range of registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// An lkey or an rkey.
    pub key: u32,
    /// The first byte, as an I/O virtual address.
    pub address: u64,
    /// The length in bytes.
    pub length: u32,
}

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The peer's key.
    pub rkey: u32,
    /// The first byte, as the peer's I/O virtual address.
    pub address: u64,
}

/// A change to one 64-bit word. Operands are in host order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Replaces the word if it has the expected value.
    CompareSwap {
        /// The expected value.
        compare: u64,
        /// Its replacement.
        swap: u64,
    },
    /// Adds to the word, wrapping.
    FetchAdd(u64),
}

impl Atomic {
    /// The value that replaces `old`.
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::CompareSwap { compare, swap } if compare == old => swap,
            Self::CompareSwap { .. } => old,
            Self::FetchAdd(addend) => old.wrapping_add(addend),
        }
    }
}

/// What a message carries beside its payload. Values are in host order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    #[default]
    None,
    /// Immediate data.
    Immediate(u32),
    /// An rkey for the receiver to invalidate.
    Invalidate(u32),
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The first of several.
    First,
    /// Neither the first nor the last.
    Middle,
    /// The last of several.
    Last,
    /// The whole message.
    Only,
}

impl Position {
    /// The position of packet `index` among `count`.
    pub fn of(index: u32, count: u32) -> Self {
        Self::new(index == 0, index + 1 == count)
    }

    /// The position of a packet that begins a message or not, and ends it or not.
    pub fn new(is_first: bool, is_last: bool) -> Self {
        match (is_first, is_last) {
            (true, true) => Self::Only,
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
        }
    }

    /// Whether the packet begins a message.
    pub fn is_first(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// Whether the packet ends a message.
    pub fn is_last(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// Why a responder refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Nak {
    /// A packet is missing: the PSN names the one expected.
    Sequence = 0,
    /// The request breaks the protocol, or is not enabled.
    InvalidRequest = 1,
    /// The rkey doesn't allow it.
    RemoteAccess = 2,
    /// The responder failed on its own side.
    RemoteOperation = 3,
}

/// The verdict in an acknowledgement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// Everything up to this PSN is done. Credits are neither given nor heeded.
    Ack,
    /// No receive request: try again after the [time](Self::rnr_delay) that this code stands for.
    NotReady(u8),
    /// This PSN is refused, and everything before it is done.
    Nak(Nak),
}

impl Syndrome {
    const ACK: u8 = 0x00;
    const NOT_READY: u8 = 0x20;
    const NAK: u8 = 0x60;
    const VALUE: u8 = 0x1f;
    const NO_CREDIT_COUNT: u8 = 0x1f;

    /// The time that an RNR timer code stands for: 10, 20, 30, 40, 60, 80, 120 µs and so on.
    pub fn rnr_delay(code: u8) -> Duration {
        let tens_of_micros = match u32::from(code & Self::VALUE) {
            0 => 1 << 16,
            1 => 1,
            even if even % 2 == 0 => 1 << (even / 2),
            odd => 3 << (odd / 2 - 1),
        };
        Duration::from_micros(10 * tens_of_micros)
    }

    pub(super) fn encode(self) -> u8 {
        match self {
            Self::Ack => Self::ACK | Self::NO_CREDIT_COUNT,
            Self::NotReady(timer) => Self::NOT_READY | (timer & Self::VALUE),
            Self::Nak(nak) => Self::NAK | nak as u8,
        }
    }

    pub(super) fn decode(byte: u8) -> Option<Self> {
        let value = byte & Self::VALUE;
        match byte & !Self::VALUE {
            Self::ACK => Some(Self::Ack),
            Self::NOT_READY => Some(Self::NotReady(value)),
            Self::NAK => [
                Nak::Sequence,
                Nak::InvalidRequest,
                Nak::RemoteAccess,
                Nak::RemoteOperation,
            ]
            .into_iter()
            .find(|nak| *nak as u8 == value)
            .map(Self::Nak),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_timer_codes_follow_the_specification() {
        let table = [
            (0, 655_360),
            (1, 10),
            (2, 20),
            (3, 30),
            (5, 60),
            (12, 640),
            (31, 491_520),
        ];
        for (code, micros) in table {
            assert_eq!(Syndrome::rnr_delay(code), Duration::from_micros(micros));
        }
    }
}
