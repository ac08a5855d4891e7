//! The scatter/gather list that ends a send or receive WQE.

use uverbs_abi::rxe::Sge;

use super::ring::Ring;
use crate::{Segments, for_each_segment};

/// The size of a WQE whose header is a `Header`, with `count` segments.
pub(super) fn entry_size<Header>(count: u32) -> usize {
    size_of::<Header>().saturating_add(size_of::<Sge>().saturating_mul(count as usize))
}

/// How many segments fit after a `Header` in an entry of `ring`.
pub(super) fn capacity<Header>(ring: &Ring) -> u32 {
    ring.room_after::<Header>() / size_of::<Sge>() as u32
}

/// Writes those of `segments` that aren't empty after the `Header` of the entry at `position`.
/// Returns their count and their total length.
pub(super) fn write<Header>(ring: &mut Ring, position: u32, segments: Segments<'_>) -> (u32, u64) {
    let (mut count, mut total) = (0, 0);
    for_each_segment!(segment in segments => if segment.len != 0 {
        let sge = Sge {
            addr: segment.address,
            length: segment.len,
            lkey: segment.lkey,
        };
        ring.write(position, entry_size::<Header>(count), &sge);
        count += 1;
        total += u64::from(segment.len);
    });
    (count, total)
}
