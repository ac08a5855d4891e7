//! The slots of a QP's work queue: a ring with one producer and one consumer.
//!
//! ```text
//!            tail             head          next
//!   free      | with the adapter | staged only |  free
//!          (poller)          (poster)      (poster)
//! ```
//!
//! Positions count requests and wrap at 2^32. The poller believes `head`, never the adapter, so
//! no CQE can make it take a slot twice or take an empty one.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering;

use uverbs_providers::{Quirks, unlikely};

use super::CacheLine;
use crate::sys::sync::{Arc, AtomicU16, AtomicU32};

pub(crate) mod unordered;

/// The shared part. Dropping it drops what the slots still hold, so whoever owns the kernel's
/// queue keeps a reference until that is destroyed.
pub(crate) struct Table<E> {
    poster: CacheLine<Posted>,
    tail: CacheLine<AtomicU32>,
    slots: Slots<E>,
    depth: u32,
    /// Empty, unless requests complete in any order: see [`Unordered`](super::Unordered).
    free_tags: Box<[AtomicU16]>,
    /// Stands in for them if they are empty, so that reading one needs no check.
    no_tag: AtomicU16,
}

#[derive(Default)]
struct Posted {
    head: AtomicU32,
    /// The depth while the queue takes requests, else zero: one comparison covers both.
    limit: AtomicU32,
}

/// Slots take whole cache lines, so that those of two queues share none.
type Line = CacheLine<u8>;

fn lines<E>(slots: u32) -> usize {
    const { assert!(align_of::<E>() <= align_of::<Line>()) };
    (slots as usize * size_of::<E>()).div_ceil(size_of::<Line>())
}

/// A power of two of slots. Each side keeps a copy, to save a load. Packed, so that both consumers
/// of a queue pair fit one cache line.
#[repr(C, packed(4))]
struct Slots<E> {
    start: NonNull<MaybeUninit<E>>,
    mask: u32,
}

// SAFETY: a slot belongs to one thread at a time, and `head` and `tail` hand it over.
unsafe impl<E: Send> Send for Slots<E> {}
// SAFETY: as above; a shared `Slots` gives out only raw pointers.
unsafe impl<E: Send> Sync for Slots<E> {}

impl<E> Slots<E> {
    fn alias(&self) -> Self {
        let Self { start, mask } = *self;
        Self { start, mask }
    }

    #[inline(always)]
    fn index(&self, position: u32) -> usize {
        (position & self.mask) as usize
    }

    #[inline(always)]
    fn at(&self, position: u32) -> NonNull<E> {
        // SAFETY: the mask keeps the index inside the allocation.
        unsafe { self.start.add(self.index(position)).cast() }
    }

    /// # Safety
    /// The slots from `from` up to `to` are full and the caller's, and count as empty afterwards.
    unsafe fn clear(&self, from: u32, to: u32) {
        for offset in 0..to.wrapping_sub(from) {
            // SAFETY: the caller's promise.
            unsafe { self.at(from.wrapping_add(offset)).drop_in_place() };
        }
    }
}

impl<E> Table<E> {
    /// A closed table for `depth` requests, at most 2^31 (2^16 in any order), with its two ends.
    pub(crate) fn new(depth: u32, quirks: Quirks) -> (Arc<Self>, Producer<E>, Consumer<E>) {
        let count = depth.next_power_of_two();
        let tags = if quirks.contains(Quirks::ANY_ORDER) {
            count
        } else {
            0
        };
        let memory = Box::leak(Box::<[Line]>::new_uninit_slice(lines::<E>(count)));
        let table = Arc::new(Self {
            poster: CacheLine::default(),
            tail: CacheLine::default(),
            slots: Slots {
                start: NonNull::from(memory).cast(),
                mask: count - 1,
            },
            depth,
            free_tags: (0..=u16::MAX)
                .take(tags as usize)
                .map(AtomicU16::new)
                .collect(),
            no_tag: AtomicU16::new(0),
        });
        let tags = match table.free_tags.is_empty() {
            true => slice::from_ref(&table.no_tag),
            false => &table.free_tags,
        };
        let producer = Producer {
            slots: table.slots.alias(),
            free_tags: Slots {
                start: NonNull::from(tags).cast(),
                mask: tags.len() as u32 - 1,
            },
            next: 0,
            seen_tail: 0,
            table: Arc::clone(&table),
        };
        let consumer = Consumer {
            slots: table.slots.alias(),
            tail: 0,
            table: Arc::clone(&table),
        };
        (table, producer, consumer)
    }

    /// About how many requests are outstanding, as a thread that holds neither end sees it.
    pub(crate) fn outstanding(&self) -> u32 {
        let tail = self.tail.0.load(Ordering::Acquire);
        (self.poster.0.head.load(Ordering::Relaxed)).wrapping_sub(tail)
    }

    /// Lets the producer add requests, or stops it.
    pub(crate) fn set_open(&self, open: bool) {
        let limit = if open { self.depth } else { 0 };
        self.poster.0.limit.store(limit, Ordering::Relaxed);
    }
}

impl<E> Drop for Table<E> {
    fn drop(&mut self) {
        let [tail, head] = [&self.tail.0, &self.poster.0.head].map(|it| it.load(Ordering::Relaxed));
        let lines = lines::<E>(self.slots.mask + 1);
        let memory =
            NonNull::slice_from_raw_parts(self.slots.start.cast::<MaybeUninit<Line>>(), lines);
        // SAFETY: both ends are gone, these slots are the full ones, and `new` leaked this box.
        unsafe {
            self.slots.clear(tail, head);
            drop(Box::from_raw(memory.as_ptr()));
        }
    }
}

/// The poster's end.
pub(crate) struct Producer<E> {
    slots: Slots<E>,
    next: u32,
    /// An earlier value of the tail, so that the poller's cache line is read only when needed.
    seen_tail: u32,
    /// The table's, or its stand-in.
    free_tags: Slots<AtomicU16>,
    table: Arc<Table<E>>,
}

/// Proof that the next slot is free.
pub(crate) struct Vacancy<'a, E> {
    producer: &'a mut Producer<E>,
    position: u32,
}

impl<E> Producer<E> {
    /// The next slot, unless the table is full or closed.
    #[inline(always)]
    pub(crate) fn vacancy(&mut self) -> Option<Vacancy<'_, E>> {
        let limit = self.table.poster.0.limit.load(Ordering::Relaxed);
        if self.next.wrapping_sub(self.seen_tail) >= limit {
            unlikely();
            self.seen_tail = self.table.tail.0.load(Ordering::Acquire);
            if self.next.wrapping_sub(self.seen_tail) >= limit {
                return None;
            }
        }
        Some(Vacancy {
            position: self.next,
            producer: self,
        })
    }

    /// Hands the staged slots to the poller, and returns how many they are.
    #[inline(always)]
    pub(crate) fn publish(&mut self) -> u32 {
        let (head, next) = (&self.table.poster.0.head, self.next);
        let count = next.wrapping_sub(head.load(Ordering::Relaxed));
        head.store(next, Ordering::Release);
        count
    }

    /// Drops the staged slots.
    pub(crate) fn unstage(&mut self) {
        let head = self.table.poster.0.head.load(Ordering::Relaxed);
        let end = std::mem::replace(&mut self.next, head);
        // SAFETY: these slots were filled and never published.
        unsafe { self.slots.clear(head, end) };
    }

    /// The number of the next request.
    #[inline(always)]
    pub(crate) fn next(&self) -> u32 {
        self.next
    }

    #[inline]
    pub(crate) fn depth(&self) -> u32 {
        self.table.depth
    }

    #[inline]
    pub(crate) fn free(&self) -> u32 {
        let tail = self.table.tail.0.load(Ordering::Acquire);
        self.depth() - self.next.wrapping_sub(tail)
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.table.poster.0.limit.load(Ordering::Relaxed) == self.depth()
    }
}

impl<E> Vacancy<'_, E> {
    /// What the provider knows the request by: its position, or a free tag.
    #[inline(always)]
    pub(crate) fn number(&self, quirks: Quirks) -> u32 {
        if !quirks.contains(Quirks::ANY_ORDER) {
            return self.position;
        }
        // SAFETY: the producer keeps the table, whose tags are all initialised.
        let tag = unsafe { self.producer.free_tags.at(self.position).as_ref() };
        tag.load(Ordering::Relaxed).into()
    }

    /// Whether no slot is staged.
    #[inline(always)]
    pub(crate) fn is_first(&self) -> bool {
        self.producer.table.poster.0.head.load(Ordering::Relaxed) == self.position
    }

    /// Fills the slot, and hands it to the poller with any that are staged.
    #[inline(always)]
    pub(crate) fn fill_and_publish(self, entry: E) {
        let Self { producer, position } = self;
        Vacancy { producer, position }.fill(entry);
        let head = &producer.table.poster.0.head;
        head.store(producer.next, Ordering::Release);
    }

    /// Stages the slot.
    #[inline(always)]
    pub(crate) fn fill(self, entry: E) {
        let Self { producer, position } = self;
        // SAFETY: fewer than `depth` slots lie between the tail and this one, so it is empty.
        unsafe { producer.slots.at(position).write(entry) };
        producer.next = position.wrapping_add(1);
    }
}

impl<E> Drop for Producer<E> {
    fn drop(&mut self) {
        self.unstage();
    }
}

/// The poller's end.
pub(crate) struct Consumer<E> {
    slots: Slots<E>,
    tail: u32,
    table: Arc<Table<E>>,
}

impl<E> Consumer<E> {
    /// The number of the oldest request.
    #[inline(always)]
    pub(crate) fn tail(&self) -> u32 {
        self.tail
    }

    /// How many requests are outstanding.
    #[inline(always)]
    pub(crate) fn outstanding(&self) -> u32 {
        let head = self.table.poster.0.head.load(Ordering::Acquire);
        head.wrapping_sub(self.tail)
    }

    /// The request that `offset` older ones precede.
    #[inline]
    pub(crate) fn peek(&self, offset: u32) -> Option<&E> {
        if offset >= self.outstanding() {
            return None;
        }
        // SAFETY: the slots between the tail and the head are full, and this end's.
        Some(unsafe { self.slots.at(self.tail.wrapping_add(offset)).as_ref() })
    }

    /// Takes the oldest request if `wanted` accepts it. Its WQE stays intact until `release`.
    #[inline(always)]
    pub(crate) fn take_if(&mut self, wanted: impl FnOnce(&E) -> bool) -> Option<E> {
        if self.outstanding() == 0 {
            return None;
        }
        let slot = self.slots.at(self.tail);
        // SAFETY: the slot is full, and this end's until the tail moves past it.
        let entry = unsafe { wanted(slot.as_ref()).then(|| slot.read()) }?;
        self.tail = self.tail.wrapping_add(1);
        Some(entry)
    }

    /// The oldest request that is `wanted`, if all before it are `silent`.
    #[inline(always)]
    pub(crate) fn find(
        &mut self,
        wanted: impl Fn(&E) -> bool,
        silent: impl Fn(&E) -> bool,
    ) -> Option<Found<'_, E>> {
        let Self { slots, tail, table } = self;
        let table = &**table;
        let head = table.poster.0.head.load(Ordering::Acquire);
        let mut position = *tail;
        if position == head {
            unlikely();
            return None;
        }
        let mut slot = slots.at(position);
        // SAFETY: the slots between the tail and the head are full, and this end's.
        unsafe {
            if !wanted(slot.as_ref()) {
                unlikely();
                loop {
                    position = position.wrapping_add(1);
                    if position == head || !silent(slot.as_ref()) {
                        return None;
                    }
                    slot = slots.at(position);
                    if wanted(slot.as_ref()) {
                        unlikely();
                        break;
                    }
                }
            }
        }
        Some(Found {
            slot,
            after: position.wrapping_add(1),
            tail,
            published: &table.tail.0,
        })
    }

    /// Lets the poster reuse the taken slots and their WQEs, once the result is dropped.
    #[inline(always)]
    pub(crate) fn release(&self) -> Release<'_> {
        Release(&self.table.tail.0, self.tail)
    }

    /// Takes and releases the oldest request.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<E> {
        let entry = self.take_if(|_| true);
        drop(self.release());
        entry
    }
}

impl<E> Drop for Consumer<E> {
    fn drop(&mut self) {
        // The table must not drop what was taken.
        drop(self.release());
    }
}

/// A request that [`Consumer::find`] found.
pub(crate) struct Found<'a, E> {
    slot: NonNull<E>,
    after: u32,
    tail: &'a mut u32,
    published: &'a AtomicU32,
}

impl<E> Found<'_, E> {
    /// Takes and releases it. The silent ones before it are forgotten, not dropped.
    #[inline(always)]
    pub(crate) fn pop(self) -> E {
        // SAFETY: the slot is full, and the consumer's until the tail moves past it here.
        let entry = unsafe { self.slot.read() };
        *self.tail = self.after;
        drop(Release(self.published, self.after));
        entry
    }
}

/// Publishes a tail when it is dropped.
pub(crate) struct Release<'a>(&'a AtomicU32, u32);

impl Drop for Release<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(self.1, Ordering::Release);
    }
}

impl<E> fmt::Debug for Table<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (head, tail) = (&self.poster.0.head, &self.tail.0);
        write!(f, "Table({tail:?}..{head:?} of {})", self.depth)
    }
}

impl<E> fmt::Debug for Producer<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)
    }
}

impl<E> fmt::Debug for Consumer<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)
    }
}

#[cfg(test)]
mod tests;
