//! How a region is handed out in blocks, each of which comes back when its last buffer is dropped.

use std::sync::Mutex;

use super::chunks::Chunks;

use crate::sys::pages::Heap;
use crate::sys::{Epoch, lock};

/// Counts the buffers of each block. A buffer is known by its offset in the region.
pub(super) enum Recycler {
    Pool(Chunks),
    /// The epoch keeps a forked child from a lock that another thread held at the fork.
    Allocator(Box<Mutex<Heap>>, Epoch),
}

impl Recycler {
    /// Counts a buffer at `new`, made from the one at `offset`.
    #[inline]
    pub(super) fn share(&self, offset: usize, new: usize) {
        match self {
            Self::Pool(chunks) => chunks.share(offset),
            Self::Allocator(heap, _) => lock(heap).share(offset, new),
        }
    }

    #[inline]
    pub(super) fn release(&self, offset: usize) {
        match self {
            Self::Pool(chunks) => chunks.release(offset),
            Self::Allocator(heap, epoch) if epoch.is_current() => lock(heap).release(offset),
            Self::Allocator(..) => {}
        }
    }

    /// Whether the buffer at `offset` is its block's only one.
    pub(super) fn is_sole_user(&self, offset: usize) -> bool {
        1 == match self {
            Self::Pool(chunks) => chunks.users(offset),
            Self::Allocator(heap, _) => lock(heap).users(offset),
        }
    }

    /// Whether the buffers at these offsets are parts of one block.
    pub(super) fn is_one_block(&self, first: usize, second: usize) -> bool {
        match self {
            Self::Pool(chunks) => first / chunks.size() == second / chunks.size(),
            Self::Allocator(heap, _) => {
                let heap = lock(heap);
                heap.block_of(first) == heap.block_of(second)
            }
        }
    }
}
