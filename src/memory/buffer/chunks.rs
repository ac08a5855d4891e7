//! Which of a pool's chunks are free, and how many buffers refer to each of the others.
//!
//! Buffers are dropped on any thread, and in forked children, so nothing here takes a lock.

use std::sync::atomic::Ordering;

use crate::sys::sync::{AtomicU32, AtomicU64, AtomicUsize};

/// Ends the free list.
const NONE: u32 = u32::MAX;

pub(super) struct Chunks {
    size: usize,
    /// The first free chunk in the low half. The high half counts changes, so that a thread which
    /// slept while that chunk left and came back doesn't install a stale successor.
    head: AtomicU64,
    chunks: Box<[Chunk]>,
}

struct Chunk {
    users: AtomicUsize,
    next_free: AtomicU32,
    /// While it is free, the length of the free list from here on.
    free_count: AtomicU32,
}

impl Chunks {
    /// `count` free chunks of `size` bytes.
    pub(super) fn new(count: u32, size: usize) -> Self {
        let chunk = |index: u32| Chunk {
            users: AtomicUsize::new(0),
            next_free: AtomicU32::new(if index + 1 < count { index + 1 } else { NONE }),
            free_count: AtomicU32::new(count - index),
        };
        Self {
            size,
            head: AtomicU64::new(u64::from(if count > 0 { 0 } else { NONE })),
            chunks: (0..count).map(chunk).collect(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn count(&self) -> usize {
        self.chunks.len()
    }

    pub(super) fn free_count(&self) -> usize {
        self.free_count_at(self.head.load(Ordering::Acquire)) as usize
    }

    #[inline]
    fn free_count_at(&self, head: u64) -> u32 {
        let first = self.chunks.get(head as u32 as usize);
        // A stale `head` may lead to any number, which must not look like more than there are.
        let count = first.map_or(0, |first| first.free_count.load(Ordering::Relaxed));
        count.min(self.chunks.len() as u32)
    }

    /// How many users the chunk that holds `offset` has.
    pub(super) fn users(&self, offset: usize) -> usize {
        self.chunks[offset / self.size]
            .users
            .load(Ordering::Acquire)
    }

    /// The offset of a chunk that was free, and now has one user.
    #[inline]
    pub(super) fn take(&self) -> Option<usize> {
        let head = self
            .head
            .fetch_update(Ordering::Acquire, Ordering::Acquire, |head| {
                let first = self.chunks.get(head as u32 as usize)?;
                Some(replace_first(head, first.next_free.load(Ordering::Relaxed)))
            })
            .ok()?;
        let index = head as u32 as usize;
        self.chunks[index].users.store(1, Ordering::Relaxed);
        Some(index * self.size)
    }

    /// Adds a user to the chunk that holds `offset`, which has one already.
    #[inline]
    pub(super) fn share(&self, offset: usize) {
        let users = &self.chunks[offset / self.size].users;
        users.fetch_add(1, Ordering::Relaxed);
    }

    /// Takes a user from the chunk that holds `offset`, and frees it if that was the last.
    #[inline]
    pub(super) fn release(&self, offset: usize) {
        let index = offset / self.size;
        let chunk = &self.chunks[index];
        if chunk.users.fetch_sub(1, Ordering::AcqRel) == 1 {
            let _ = self
                .head
                .fetch_update(Ordering::AcqRel, Ordering::Acquire, |head| {
                    let free_count = self.free_count_at(head).saturating_add(1);
                    chunk.free_count.store(free_count, Ordering::Relaxed);
                    chunk.next_free.store(head as u32, Ordering::Relaxed);
                    Some(replace_first(head, index as u32))
                });
        }
    }
}

fn replace_first(head: u64, first: u32) -> u64 {
    ((head >> u32::BITS) + 1) << u32::BITS | u64::from(first)
}
