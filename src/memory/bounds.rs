//! Checks a caller's range against the length of a buffer.

use std::ops::{Bound, Range, RangeBounds};

use crate::{Error, ErrorKind, Result};

/// `range` with both ends made explicit, if it lies within `0..len`.
#[inline]
pub(super) fn resolve(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    // A saturated end exceeds every length, since no buffer spans the whole address space.
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start <= end && end <= len {
        Ok(start..end)
    } else {
        Err(outside(start..end, len))
    }
}

/// The `count` bytes from `offset`, if they lie within `0..len`.
#[inline]
pub(super) fn span(offset: usize, count: usize, len: usize) -> Result<Range<usize>> {
    resolve(offset..offset.saturating_add(count), len)
}

#[cold]
fn outside(range: Range<usize>, len: usize) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!("the range {range:?} does not lie within the buffer's {len} bytes"),
    )
}
