//! Memory shared with the adapter, seen as 64-bit atomics.
//!
//! The adapter, a poster and a poller may all be in one ring at once. Relaxed atomics cost what
//! plain stores do, and let the rest of the provider be bounds-checked, safe code.

#![allow(unsafe_code)]

use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Host, Pages, Result};

/// The size of a word, in bytes.
pub(super) const WORD: usize = size_of::<AtomicU64>();

/// Pages of the provider's own, or a part of them.
#[derive(Clone, Debug)]
pub(super) struct Words {
    words: NonNull<[AtomicU64]>,
    pages: Arc<Pages>,
}

// SAFETY: it stands for a `&[AtomicU64]`, which `pages` keeps alive.
unsafe impl Send for Words {}
// SAFETY: as above.
unsafe impl Sync for Words {}

impl Words {
    /// At least `len` bytes of zeros.
    pub(super) fn allocate(host: &dyn Host, len: usize) -> Result<Self> {
        let pages = Arc::new(host.allocate(len)?);
        let words = NonNull::slice_from_raw_parts(pages.start().cast(), pages.size() / WORD);
        Ok(Self { words, pages })
    }

    pub(super) fn part(&self, words: Range<usize>) -> Self {
        Self {
            words: NonNull::from(&self[words]),
            pages: Arc::clone(&self.pages),
        }
    }

    pub(super) fn pages(&self) -> &Arc<Pages> {
        &self.pages
    }
}

impl Deref for Words {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the pages are aligned, initialised, and mapped while `self` lives. Atomics allow
        // others to write them meanwhile.
        unsafe { self.words.as_ref() }
    }
}

/// One word of such pages.
#[derive(Clone, Debug)]
pub(super) struct Word(Words);

impl Word {
    pub(super) fn of(words: &Words, index: usize) -> Self {
        Self(words.part(index..index + 1))
    }

    pub(super) fn pages(&self) -> &Arc<Pages> {
        self.0.pages()
    }

    #[inline(always)]
    pub(super) fn store(&self, bytes: [u8; WORD]) {
        // SAFETY: `of` took one word.
        unsafe { self.0.get_unchecked(0) }.store(u64::from_ne_bytes(bytes), Relaxed);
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
    unsafe { crate::copy::short(bytes.as_ptr(), target.add(offset), bytes.len()) };
    Some(end)
}
