//! The 64 bits that the kernel copies from a WQE to its CQE.
//!
//! A failed CQE has no valid opcode, so these bits also say which kind of queue it belongs to.

/// A request, as its CQE names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RequestId {
    /// A send, by its number.
    Send(u32),
    /// A receive, by its number.
    Receive(u32),
    /// A shared queue's receive, by its slot.
    Shared(u32),
}

// None is zero, so that a blank entry names no request.
const SEND: u64 = 1;
const RECEIVE: u64 = 2;
const SHARED: u64 = 3;

impl RequestId {
    pub(super) fn encode(self) -> u64 {
        let (kind, tag) = match self {
            Self::Send(tag) => (SEND, tag),
            Self::Receive(tag) => (RECEIVE, tag),
            Self::Shared(tag) => (SHARED, tag),
        };
        kind << u32::BITS | u64::from(tag)
    }

    pub(super) fn decode(wr_id: u64) -> Option<Self> {
        let tag = wr_id as u32;
        match wr_id >> u32::BITS {
            SEND => Some(Self::Send(tag)),
            RECEIVE => Some(Self::Receive(tag)),
            SHARED => Some(Self::Shared(tag)),
            _ => None,
        }
    }
}
