//! Receive queues. They have no doorbell: the adapter reads the record when a message arrives.
//!
//! A QP's own queue is a plain ring. An SRQ's requests complete in any order, so its free WQEs
//! form a list, which the adapter follows too:
//!
//! ```text
//! posted ... -> head -> free ... -> tail (never posted, so that it can always take a link)
//! ```

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;

use uverbs_abi::mlx5::doorbell::{QpRecord, SrqRecord};
use uverbs_abi::mlx5::wqe::{Data, SrqNext, UNIT};

use super::direct;
use super::record::Word;
use super::scatter::Rings;
use super::wqes::{RecvWqes, Unit, data_entry, store};
use crate::{FastRecvRing, FastRing, RecvRing, Segments, SharedRing, barrier, for_each_segment};

pub(super) const SRQ_HEADER_UNITS: usize = size_of::<SrqNext>() / UNIT;

/// Writes `segments` to a scatter list of `room` entries.
///
/// # Safety
///
/// The list is writable, and has room for all segments and for at least one.
#[inline(always)]
unsafe fn write_scatter_list(list: NonNull<Unit>, room: usize, segments: Segments<'_>) {
    // SAFETY: no more entries than segments are written, and the terminator only if it fits.
    unsafe {
        let mut written = 0;
        for_each_segment!(segment in segments => if let Some(entry) = data_entry(segment) {
            store(list.add(written), entry);
            written += 1;
        });
        if written < room {
            store(list.add(written), Data::END);
        }
    }
}

/// Tells the adapter that `posted` WQEs have been posted in all.
#[inline(always)]
fn announce(record: Word, posted: u16) {
    // The adapter must not see the count before the WQEs.
    barrier::to_device();
    record.set(posted.into());
}

/// A QP's receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    wqes: RecvWqes,
    record: Word,
    _rings: Arc<Rings>,
}

impl RecvQueue {
    pub(super) fn new(rings: Arc<Rings>) -> Self {
        Self {
            wqes: rings.recv,
            // SAFETY: the queue keeps the record.
            record: unsafe { rings.record.word::<{ offset_of!(QpRecord, receive) }>() },
            _rings: rings,
        }
    }
}

impl RecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn stage(&mut self, number: u32, segments: Segments<'_>) -> u32 {
        // SAFETY: the caller says that the WQE is free and that the segments fit.
        unsafe { write_scatter_list(self.wqes.wqe(number), self.wqes.units_per_wqe(), segments) };
        number
    }

    #[inline(always)]
    unsafe fn ring(&mut self, _count: u32, next: u32) {
        announce(self.record, next as u16);
    }

    unsafe fn reset(&mut self) {
        self.record.set(0);
    }
}

impl FastRecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn write(&mut self, number: u32, segments: Segments<'_>) -> ((), u32) {
        // SAFETY: the caller's promises are passed on.
        ((), unsafe { self.stage(number, segments) })
    }
}

impl FastRing for RecvQueue {
    type Written = ();

    #[inline(always)]
    unsafe fn add(&mut self, (): ()) {}

    #[inline(always)]
    unsafe fn ring_alone(&mut self, (): (), number: u32) {
        announce(self.record, number.wrapping_add(1) as u16);
    }
}

/// A shared receive queue.
#[derive(Debug)]
pub struct SharedQueue {
    wqes: RecvWqes,
    record: Word,
    head: u32,
    tail: u32,
    posted: u16,
    /// The adapter's number for it, once the kernel has told.
    pub(super) number: u32,
    rings: Arc<Rings>,
}

impl SharedQueue {
    pub(super) fn new(rings: Arc<Rings>) -> Self {
        let mut queue = Self {
            wqes: rings.recv,
            // SAFETY: the queue keeps the record.
            record: unsafe { rings.record.word::<{ offset_of!(SrqRecord, counter) }>() },
            head: 0,
            tail: 0,
            posted: 0,
            number: 0,
            rings,
        };
        (1..queue.slots()).for_each(|slot| queue.append(slot));
        queue
    }

    pub(super) fn hand_over(&self) -> direct::Srq {
        direct::Srq {
            number: self.number,
            ring: self.rings.receive_ring(),
            record: self.rings.record.start(),
            head: self.head,
            tail: self.tail,
        }
    }

    #[inline(always)]
    fn take_head(&mut self) -> u32 {
        let head = self.wqes.wqe(self.head).cast::<SrqNext>().as_ptr();
        // SAFETY: the queue keeps the ring, and the adapter never writes to it.
        let next = unsafe { (*head).next_wqe_index };
        std::mem::replace(&mut self.head, self.wqes.slot(next.get().into()))
    }

    /// The entries of a WQE, and how many there is room for.
    #[inline(always)]
    fn scatter_list(&self, slot: u32) -> (NonNull<Unit>, usize) {
        // SAFETY: every WQE is longer than its header.
        let list = unsafe { self.wqes.wqe(slot).add(SRQ_HEADER_UNITS) };
        (list, self.wqes.units_per_wqe() - SRQ_HEADER_UNITS)
    }

    #[inline(always)]
    fn append(&mut self, slot: u32) {
        let tail = self.wqes.wqe(self.tail).cast::<SrqNext>().as_ptr();
        // SAFETY: the queue keeps the ring, and the adapter doesn't own the tail.
        unsafe { (*tail).next_wqe_index = (slot as u16).into() };
        self.tail = slot;
    }
}

impl SharedRing for SharedQueue {
    fn slots(&self) -> u32 {
        self.wqes.slots()
    }

    #[inline(always)]
    unsafe fn stage(&mut self, segments: Segments<'_>) -> u32 {
        let slot = self.take_head();
        let (list, room) = self.scatter_list(slot);
        // SAFETY: the caller says that a slot is free, so the head is, and that the segments fit.
        unsafe { write_scatter_list(list, room, segments) };
        slot
    }

    unsafe fn stage_again(&mut self, slot: u32) -> Option<u32> {
        let new = self.take_head();
        let ((from, room), (to, _)) = (self.scatter_list(slot), self.scatter_list(new));
        // SAFETY: a slot was released, so the head is free, and both lists are in the ring.
        unsafe { from.copy_to(to, room) };
        Some(new)
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32) {
        self.posted = self.posted.wrapping_add(count as u16);
        announce(self.record, self.posted);
    }

    #[inline(always)]
    unsafe fn release(&mut self, slot: u32) {
        self.append(slot);
    }
}
