//! Packet sequence numbers without their wrap.
//!
//! The wire has 24 bits. Each end counts in 64, so that plain comparisons hold, and widens what it
//! receives to the value nearest to the one that it expects.

use uverbs_abi::roce::PSN_MASK;

const PERIOD: u64 = PSN_MASK as u64 + 1;

/// The count that a connection starts from. It leaves room for duplicates before it.
pub(super) fn start(psn: u32) -> u64 {
    PERIOD + u64::from(psn & PSN_MASK)
}

/// The PSN of a count.
pub(super) fn psn(sequence: u64) -> u32 {
    sequence as u32 & PSN_MASK
}

/// The count with this PSN that is nearest to `expected`.
pub(super) fn widen(psn: u32, expected: u64) -> u64 {
    let ahead = u64::from(psn).wrapping_sub(expected) % PERIOD;
    if ahead < PERIOD / 2 {
        expected + ahead
    } else {
        expected + ahead - PERIOD
    }
}

/// How many packets a message takes. An empty one takes one.
pub(super) fn packets(length: u32, mtu: u32) -> u32 {
    length.div_ceil(mtu).max(1)
}
