//! What a send request must satisfy, whichever queue it is for.

use uverbs_providers::{Data, Op, Ops, Segments, for_each_segment};

use super::payload::fits;
use super::request::Header;
use super::{Extent, PostErrorKind};
use crate::Transport;

/// The size of an atomic's operand.
const ATOMIC_LEN: u64 = 8;

/// The operations that may have inline data.
const CARRY_DATA: Ops = Ops::SEND
    .union(Ops::SEND_WITH_IMMEDIATE)
    .union(Ops::SEND_WITH_INVALIDATE)
    .union(Ops::WRITE)
    .union(Ops::WRITE_WITH_IMMEDIATE);

impl Header<'_> {
    #[inline(always)]
    pub(super) fn extent(&self) -> Extent {
        match self.op {
            Op::Read(_) => Extent::Exactly(self.remote_len),
            Op::CompareSwap { .. } | Op::FetchAdd { .. } => Extent::Exactly(ATOMIC_LEN),
            _ => Extent::Filled,
        }
    }

    /// Whether `data` suits the operation. For typed queues, this catches what would otherwise be
    /// a fatal error of the connection.
    #[inline(always)]
    pub(super) fn check<T: Transport>(&self, data: Data<'_>) -> Result<(), PostErrorKind> {
        match self.op {
            _ if !T::TYPED => {}
            Op::Write(_) | Op::WriteWithImmediate(..) | Op::Read(_) => {
                fits(total_len(data), self.remote_len)?;
            }
            Op::CompareSwap { remote, .. }
            | Op::FetchAdd { remote, .. }
            | Op::AtomicWrite(remote, _) => {
                if !remote.address.is_multiple_of(ATOMIC_LEN) {
                    return Err(PostErrorKind::Malformed);
                }
                fits(ATOMIC_LEN, self.remote_len)?;
            }
            _ => {}
        }
        match inline_len(data) {
            Some(_) if !CARRY_DATA.intersects(self.op.flag()) => Err(PostErrorKind::Malformed),
            _ => Ok(()),
        }
    }
}

/// In 64 bits, so that pieces cannot add up to something small.
#[inline(always)]
fn total_len(data: Data<'_>) -> u64 {
    let segments = match data {
        Data::Inline(bytes) => return bytes.len() as u64,
        Data::Segments(segments) => segments,
        Data::InlineSegments(pieces) => Segments::List(pieces),
    };
    let mut sum = 0;
    for_each_segment!(segment in segments => sum += u64::from(segment.len));
    sum
}

/// The length of `data`, if it is inline.
#[inline(always)]
pub(super) fn inline_len(data: Data<'_>) -> Option<u64> {
    match data {
        Data::Segments(_) => None,
        Data::Inline(_) | Data::InlineSegments(_) => Some(total_len(data)),
    }
}
