//! The buffer that peers may write to at any moment.
//!
//! Clones of it are used on many threads, and Rust gives no meaning to racing accesses of different
//! sizes. So every access here is to an aligned `AtomicU64`, whatever the caller's offset.

#![allow(unsafe_code)]

use std::ops::{Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::{buffer, shareable, writable};
use crate::Result;
use crate::memory::{Slice, bounds};

pub(in crate::memory) const WORD: usize = size_of::<AtomicU64>();

/// A buffer that peers may write to. It is read and written by copying, and never lends a `&[u8]`,
/// whose bytes the compiler would assume to stand still:
///
/// ```compile_fail,E0308
/// fn peek(buf: &uverbs::memory::VolatileBuf) -> &[u8] {
///     buf
/// }
/// ```
///
/// Nor does its region yield a buffer that would:
///
/// ```compile_fail,E0599
/// use uverbs::memory::{Region, kind::Volatile};
/// fn peek(region: &mut Region<Volatile>) {
///     region.buf_mut();
/// }
/// ```
///
/// A copy that races with a write may see some old bytes and some new.
#[derive(Debug)]
pub struct VolatileBuf(pub(in crate::memory) Slice);

buffer!(VolatileBuf, Volatile);
writable!(VolatileBuf);
shareable!(VolatileBuf);

impl VolatileBuf {
    /// Fills `target` with the bytes from `offset` on. Fails if they reach past the length.
    pub fn read_at(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        let (head, words, tail) = self.words(offset, target.len())?;
        let (first, rest) = target.split_at_mut(head.bytes.len());
        let (middle, last) = rest.as_chunks_mut::<WORD>();
        head.load(first);
        for (bytes, word) in middle.iter_mut().zip(words) {
            *bytes = word.load(Ordering::Relaxed).to_ne_bytes();
        }
        tail.load(last);
        // A flag that this copy saw vouches for what the next one reads.
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Copies `source` to `offset`. Fails if it reaches past the length.
    pub fn write_at(&self, offset: usize, source: &[u8]) -> Result<()> {
        bounds::span(offset, source.len(), self.len())?;
        // SAFETY: the range lies within this buffer.
        unsafe { store(self.0.start().add(offset), source) };
        Ok(())
    }

    /// A copy of the bytes up to the length.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len()];
        // The whole buffer is always in range.
        let _ = self.read_at(0, &mut bytes);
        bytes
    }

    /// The word at `offset`, which must be 8-byte aligned in memory: a flag to poll, or the target
    /// of remote atomics. Whether those are atomic against the CPU's depends on the adapter.
    pub fn atomic_u64(&self, offset: usize) -> Result<&AtomicU64> {
        let (_, words, _) = self.words(offset, WORD)?;
        let misaligned = || format!("the word at offset {offset} is not aligned to {WORD} bytes");
        words.first().ok_or_else(|| bounds::invalid(misaligned()))
    }

    /// The first byte, valid for the capacity while this buffer lives.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.start().as_ptr()
    }

    fn words(&self, offset: usize, len: usize) -> Result<Words<'_>> {
        bounds::span(offset, len, self.len())?;
        // SAFETY: the range lies within this buffer, which the result borrows.
        Ok(unsafe { words(self.0.start().add(offset), len) })
    }
}

/// Copies `source` to `start`.
///
/// # Safety
/// The target lies within a volatile slice.
pub(in crate::memory) unsafe fn store(start: NonNull<u8>, source: &[u8]) {
    // SAFETY: the caller's promise.
    let (head, words, tail) = unsafe { words(start, source.len()) };
    let (first, rest) = source.split_at(head.bytes.len());
    let (middle, last) = rest.as_chunks::<WORD>();
    fence(Ordering::Release);
    head.store(first);
    for (bytes, word) in middle.iter().zip(words) {
        word.store(u64::from_ne_bytes(*bytes), Ordering::Relaxed);
    }
    tail.store(last);
}

/// A range of bytes, cut at its first and last word boundary.
type Words<'a> = (Edge<'a>, &'a [AtomicU64], Edge<'a>);

/// # Safety
/// The range lies within a volatile slice that lives for `'a`.
unsafe fn words<'a>(start: NonNull<u8>, len: usize) -> Words<'a> {
    let skipped = start.addr().get() % WORD;
    let count = if len == 0 {
        0
    } else {
        (skipped + len).div_ceil(WORD)
    };
    // SAFETY: a volatile region consists of whole, aligned, initialised words, of which these are
    // the ones that the range touches. The library accesses them in no other way.
    let mut words: &[AtomicU64] =
        unsafe { NonNull::slice_from_raw_parts(start.sub(skipped).cast(), count).as_ref() };

    let head_len = len.min((WORD - skipped) % WORD);
    let tail_len = (len - head_len) % WORD;
    let head = Edge {
        word: (head_len > 0).then(|| words.split_off_first()).flatten(),
        bytes: skipped..skipped + head_len,
    };
    let tail = Edge {
        word: (tail_len > 0).then(|| words.split_off_last()).flatten(),
        bytes: 0..tail_len,
    };
    (head, words, tail)
}

/// The part of a word at either end of a copy.
struct Edge<'a> {
    word: Option<&'a AtomicU64>,
    bytes: Range<usize>,
}

impl Edge<'_> {
    fn load(&self, target: &mut [u8]) {
        let Some(word) = self.word else { return };
        target.copy_from_slice(&word.load(Ordering::Relaxed).to_ne_bytes()[self.bytes.clone()]);
    }

    /// Leaves the word's other bytes alone, even if someone is writing to them.
    fn store(&self, source: &[u8]) {
        let Some(word) = self.word else { return };
        let _ = word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |old| {
            let mut bytes = old.to_ne_bytes();
            bytes[self.bytes.clone()].copy_from_slice(source);
            Some(u64::from_ne_bytes(bytes))
        });
    }
}
