//! Checks a caller's range against the length of a buffer, or of the address space.

use std::ops::{Bound, Range, RangeBounds};

use super::LKey;
use crate::{Error, ErrorKind, Result, Sge};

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
    invalid(format!(
        "the range {range:?} does not lie within the buffer's {len} bytes"
    ))
}

/// The whole pages that hold the `len` bytes at `addr`.
#[inline]
pub(super) fn pages(addr: usize, len: usize) -> Result<Range<usize>> {
    let mask = crate::sys::page_size() - 1;
    match addr.checked_add(len).and_then(|end| end.checked_add(mask)) {
        Some(end) => Ok(addr & !mask..end & !mask),
        None => Err(invalid(format!(
            "{len} bytes at {addr:#x} reach past the end of the address space"
        ))),
    }
}

/// A scatter/gather entry, if `len` fits one.
#[inline]
pub(super) fn sge(addr: u64, len: usize, lkey: LKey) -> Result<Sge> {
    Error::check_limit("the length of a scatter/gather entry", len as u64, u32::MAX)?;
    Ok(Sge::new(addr, len as u32, lkey))
}

/// A caller's mistake, with the errno that the kernel would have given.
#[cold]
pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_errno(libc::EINVAL)
}
