//! Memory shared with the adapter, seen as 64-bit atomics.
//!
//! The adapter, a poster and a poller may all be in one ring at once. Relaxed atomics cost what
//! plain stores do, and let the rest of the provider be bounds-checked, safe code.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Host, Pages, Result};

/// The size of a word, in bytes.
pub(super) const WORD: usize = size_of::<AtomicU64>();

/// Pages of the provider's own.
#[derive(Clone, Debug)]
pub(super) struct Words(Arc<Pages>);

impl Words {
    /// At least `len` bytes of zeros.
    pub(super) fn allocate(host: &dyn Host, len: usize) -> Result<Self> {
        Ok(Self(Arc::new(host.allocate(len)?)))
    }

    pub(super) fn pages(&self) -> &Arc<Pages> {
        &self.0
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned, initialised, and mapped while `self` lives. Atomics allow
        // others to write them meanwhile.
        unsafe { std::slice::from_raw_parts(self.0.start().cast().as_ptr(), self.0.size() / WORD) }
    }
}

/// Stores `value` at the start of `words`, and returns the rest. `None` if it doesn't fit.
#[inline(always)]
pub(super) fn store<'a, T: IntoBytes + Immutable>(
    words: &'a [AtomicU64],
    value: &T,
) -> Option<&'a [AtomicU64]> {
    const { assert!(size_of::<T>().is_multiple_of(WORD)) };
    let (target, rest) = words.split_at_checked(size_of::<T>() / WORD)?;
    for (word, bytes) in target.iter().zip(value.as_bytes().as_chunks().0) {
        word.store(u64::from_ne_bytes(*bytes), Relaxed);
    }
    Some(rest)
}

/// The value at the start of `words`; zero where they end early.
#[inline(always)]
pub(super) fn load<T: FromBytes + IntoBytes>(words: &[AtomicU64]) -> T {
    let mut value = T::new_zeroed();
    for (bytes, word) in value.as_mut_bytes().as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.load(Relaxed).to_ne_bytes();
    }
    value
}

/// Copies `bytes` to `offset` bytes into `words`, and returns the offset of their end. `None` if
/// they don't fit.
///
/// # Safety
///
/// No other thread of this process uses `words` meanwhile.
#[inline(always)]
pub(super) unsafe fn copy(words: &[AtomicU64], offset: usize, bytes: &[u8]) -> Option<usize> {
    let end = offset
        .checked_add(bytes.len())
        .filter(|end| *end <= size_of_val(words))?;
    let target = words.as_ptr().cast::<u8>().cast_mut();
    // SAFETY: the range lies in `words`, whose atomics may be written through a shared reference
    // and which the caller has to itself. No `&[u8]` ever refers to a ring, so `bytes` is apart.
    unsafe {
        target
            .add(offset)
            .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
    };
    Some(end)
}
