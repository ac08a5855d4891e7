//! The WQEs of one queue: their links, and their scatter/gather lists.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use uverbs_abi::mthca::{DataSegment, Link, NextSegment, QueueGeometry, SEGMENT_SIZE};

use super::memory::{WORD, Words, store};
use crate::{Segment, Segments, for_each_segment, unlikely};

/// The words in a segment.
pub(super) const SEGMENT_WORDS: usize = SEGMENT_SIZE / WORD;
/// The words before a WQE's body.
pub(super) const HEADER_WORDS: usize = size_of::<NextSegment>() / WORD;

/// One queue's part of a region. Every `slot` given to it is less than the number of slots.
#[derive(Clone, Debug)]
pub(super) struct Wqes {
    words: Words,
    pub geometry: QueueGeometry,
}

impl Wqes {
    /// `words` reach to the end of `geometry`.
    pub(super) fn new(words: Words, geometry: QueueGeometry) -> Self {
        Self { words, geometry }
    }

    /// The whole region.
    #[inline(always)]
    pub(super) fn words(&self) -> &[AtomicU64] {
        &self.words
    }

    #[inline(always)]
    fn first_word(&self, slot: u32) -> usize {
        self.geometry.offset(slot) as usize / WORD
    }

    /// A WQE's [`NextSegment`], and all that follows it.
    #[inline(always)]
    pub(super) fn split(&self, slot: u32) -> (&[AtomicU64], &[AtomicU64]) {
        let first = self.first_word(slot);
        self.words[first..first + self.geometry.stride() as usize / WORD].split_at(HEADER_WORDS)
    }

    /// The link in `slot`, which describes the WQE after it.
    #[inline(always)]
    pub(super) fn link(&self, slot: u32) -> Link {
        Link::decode(u64::from_be(
            self.words[self.first_word(slot)].load(Relaxed),
        ))
    }

    /// Replaces the link in `slot`. One store, so the adapter never sees half of it.
    #[inline(always)]
    pub(super) fn set_link(&self, slot: u32, link: Link) {
        self.words[self.first_word(slot)].store(link.encode().to_be(), Relaxed);
    }

    /// A link that holds nothing but the place of `slot`.
    #[inline(always)]
    pub(super) fn link_to(&self, slot: u32, opcode: u8) -> Link {
        Link {
            offset: self.geometry.offset(slot),
            opcode,
            ..Link::default()
        }
    }

    /// Ends every scatter list at every entry, for queues whose WQEs have no stated size.
    pub(super) fn terminate_all(&self) {
        for slot in 0..self.geometry.slots {
            for entry in self.split(slot).1.chunks(SEGMENT_WORDS) {
                store(entry, &DataSegment::END);
            }
        }
    }
}

/// Writes as many of `segments` as fit `body`, and returns the rest of it.
#[inline(always)]
pub(super) fn scatter<'a>(mut body: &'a [AtomicU64], segments: Segments<'_>) -> &'a [AtomicU64] {
    for_each_segment!(segment in segments => body = scatter_one(body, segment));
    body
}

/// An empty segment is left out, since a length of zero means 2 GiB to the adapter.
#[inline(always)]
fn scatter_one(body: &[AtomicU64], segment: Segment) -> &[AtomicU64] {
    let mut len = segment.len;
    if !segment.is_ordinary() {
        unlikely();
        if len == 0 {
            return body;
        }
        // No message is longer, so the rest of a longer buffer is never needed.
        len = DataSegment::MAX_LENGTH;
    }
    store(body, &DataSegment::new(segment.address, len, segment.lkey)).unwrap_or(body)
}

/// Writes a scatter list, and its terminator unless it fills `body`.
#[inline(always)]
pub(super) fn scatter_terminated(body: &[AtomicU64], segments: Segments<'_>) {
    store(scatter(body, segments), &DataSegment::END);
}

/// The size in segments of a WQE whose `body` has been written up to `rest`.
#[inline(always)]
pub(super) fn size(body: &[AtomicU64], rest: &[AtomicU64]) -> u8 {
    ((size_of::<NextSegment>() + rest.as_ptr().addr() - body.as_ptr().addr()) / SEGMENT_SIZE) as u8
}
