//! Which bytes of a region are free, and how many users each of the other blocks has.
//!
//! A segregated fit: free blocks are listed by size class, four classes to a power of two, and a
//! bitmap finds the first list that serves. Nothing is kept in the region itself, which peers may
//! write and the CPU may not be able to reach.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use slab::Slab;

/// Blocks start on cache lines, so that no two buffers share one.
const ALIGNMENT: usize = 64;
const CLASSES: usize = 4 * usize::BITS as usize;

/// An index into [`Heap::blocks`].
pub(crate) type BlockId = usize;
const NONE: BlockId = usize::MAX;

pub(crate) struct Heap {
    blocks: Slab<Block>,
    /// One for each class. Inline, they would fill a quarter of the stack that a verb may use.
    free_lists: Box<[BlockId]>,
    /// A bit for each free list that isn't empty.
    nonempty: [u64; CLASSES / 64],
    /// The used blocks, by their start.
    used: FxHashMap<usize, BlockId>,
    /// Those that have had a buffer which starts further in. Only they need an ordered search.
    divided: BTreeMap<usize, BlockId>,
}

#[derive(Clone, Copy)]
struct Block {
    start: usize,
    len: usize,
    /// Zero while it is free.
    users: usize,
    /// Its neighbours in the region.
    below: BlockId,
    above: BlockId,
    /// Its neighbours in a free list.
    previous: BlockId,
    next: BlockId,
}

#[inline]
fn size_class(len: usize) -> usize {
    let shift = (len | 4).ilog2() as usize - 2;
    4 * shift + (len >> shift)
}

impl Heap {
    /// `len` free bytes.
    pub(crate) fn new(len: usize) -> Self {
        let mut heap = Self {
            blocks: Slab::new(),
            free_lists: vec![NONE; CLASSES].into(),
            nonempty: [0; CLASSES / 64],
            used: FxHashMap::default(),
            divided: BTreeMap::new(),
        };
        heap.add_free(0, len, NONE, NONE);
        heap
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.used.is_empty()
    }

    /// The offset of `len` bytes that were free, and now have one user. `len` is not zero.
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Option<usize> {
        let id = self.find_free(len)?;
        self.unlist(id);
        let (whole, kept) = (self.blocks[id], len.next_multiple_of(ALIGNMENT));
        if whole.len > kept {
            let rest = self.add_free(whole.start + kept, whole.len - kept, id, whole.above);
            self.blocks[id].len = kept;
            self.make_neighbours(id, rest);
            self.make_neighbours(rest, whole.above);
        }
        self.blocks[id].users = 1;
        self.used.insert(whole.start, id);
        Some(whole.start)
    }

    /// Adds a user at the offset `new` to the block of the user at `offset`.
    pub(crate) fn share(&mut self, offset: usize, new: usize) {
        let id = self.block_of(offset);
        let block = &mut self.blocks[id];
        block.users += 1;
        if new != block.start {
            self.divided.insert(block.start, id);
        }
    }

    /// Takes away the user at `offset`. If it was its block's last, that joins its free neighbours.
    #[inline]
    pub(crate) fn release(&mut self, offset: usize) {
        let mut id = self.block_of(offset);
        let block = &mut self.blocks[id];
        block.users -= 1;
        if block.users > 0 {
            return;
        }
        let Block {
            start,
            below,
            above,
            ..
        } = *block;
        self.used.remove(&start);
        if !self.divided.is_empty() {
            self.divided.remove(&start);
        }
        if self.is_free(above) {
            self.unlist(above);
            self.merge(id, above);
        }
        if self.is_free(below) {
            self.unlist(below);
            self.merge(below, id);
            id = below;
        }
        self.list(id);
    }

    /// The block of the user at `offset`.
    #[inline]
    pub(crate) fn block_of(&self, offset: usize) -> BlockId {
        let further_in = || Some(self.divided.range(..offset).next_back()?.1);
        let id = self.used.get(&offset).or_else(further_in);
        id.copied().unwrap_or(NONE)
    }

    /// How many users the block of the one at `offset` has.
    pub(crate) fn users(&self, offset: usize) -> usize {
        self.blocks[self.block_of(offset)].users
    }

    #[inline]
    fn find_free(&self, len: usize) -> Option<BlockId> {
        // Every block of this class and of those above is long enough.
        let class = size_class(len - 1) + 1;
        let mut mask = u64::MAX << (class % 64);
        for word in class / 64..self.nonempty.len() {
            match self.nonempty[word] & mask {
                0 => mask = u64::MAX,
                bits => return Some(self.free_lists[word * 64 + bits.trailing_zeros() as usize]),
            }
        }
        // Some of the class below may be.
        let mut id = self.free_lists[class - 1];
        while self.blocks.get(id)?.len < len {
            id = self.blocks[id].next;
        }
        Some(id)
    }

    #[inline]
    fn is_free(&self, id: BlockId) -> bool {
        self.blocks.get(id).is_some_and(|block| block.users == 0)
    }

    #[inline]
    fn add_free(&mut self, start: usize, len: usize, below: BlockId, above: BlockId) -> BlockId {
        let id = self.blocks.insert(Block {
            start,
            len,
            users: 0,
            below,
            above,
            previous: NONE,
            next: NONE,
        });
        self.list(id);
        id
    }

    #[inline]
    fn merge(&mut self, lower: BlockId, upper: BlockId) {
        let upper = self.blocks.remove(upper);
        self.blocks[lower].len += upper.len;
        self.make_neighbours(lower, upper.above);
    }

    #[inline]
    fn make_neighbours(&mut self, lower: BlockId, upper: BlockId) {
        self.blocks[lower].above = upper;
        if let Some(upper) = self.blocks.get_mut(upper) {
            upper.below = lower;
        }
    }

    #[inline]
    fn list(&mut self, id: BlockId) {
        let block = &mut self.blocks[id];
        let class = size_class(block.len);
        let next = std::mem::replace(&mut self.free_lists[class], id);
        (block.previous, block.next) = (NONE, next);
        if let Some(next) = self.blocks.get_mut(next) {
            next.previous = id;
        }
        self.nonempty[class / 64] |= 1 << (class % 64);
    }

    #[inline]
    fn unlist(&mut self, id: BlockId) {
        let Block {
            len,
            previous,
            next,
            ..
        } = self.blocks[id];
        let class = size_class(len);
        match self.blocks.get_mut(previous) {
            Some(previous) => previous.next = next,
            None => self.free_lists[class] = next,
        }
        match self.blocks.get_mut(next) {
            Some(next) => next.previous = previous,
            None if previous == NONE => self.nonempty[class / 64] &= !(1 << (class % 64)),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest free run of a heap of `size` bytes in which `live` are (start, length).
    fn longest_gap(live: &BTreeMap<usize, usize>, size: usize) -> usize {
        let mut end = 0;
        let mut longest = 0;
        for (&start, &len) in live.iter().chain([(&size, &0)]) {
            longest = longest.max(start - end);
            end = (start + len).next_multiple_of(ALIGNMENT).min(size);
        }
        longest
    }

    #[test]
    fn blocks_never_overlap_and_a_request_fails_only_if_no_gap_holds_it() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.usize(1..100_000);
            let (mut heap, mut live) = (Heap::new(size), BTreeMap::new());
            for _ in 0..1000 {
                let len = 1 + (random.usize(..size) >> random.u32(..12));
                let fits = len <= longest_gap(&live, size);
                let start = heap.take(len);
                assert_eq!(start.is_some(), fits, "seed {seed}");
                if let Some(start) = start {
                    assert!(start % ALIGNMENT == 0 && start + len <= size);
                    let before = live.range(..start + len).next_back();
                    assert!(before.is_none_or(|(other, len)| other + len <= start));
                    live.insert(start, len);
                }
                if random.u8(..5) < 3
                    && let Some((&start, &len)) = random.choice(&live)
                {
                    // Its last user is somewhere inside.
                    let inside = start + random.usize(..len);
                    heap.share(start, inside);
                    heap.release(start);
                    assert_eq!(heap.users(inside), 1);
                    heap.release(inside);
                    live.remove(&start);
                }
            }
            live.into_keys().for_each(|start| heap.release(start));
            assert!(heap.is_idle() && heap.divided.is_empty() && heap.blocks.len() == 1);
            assert_eq!(heap.take(size), Some(0));
        }
    }
}
