//! The send queue.
//!
//! ```text
//!  announced          staged                free
//! | ... | last | ==> | first | --> | --> | | next | ... |
//!               ^ this link is written only with the doorbell
//! ```
//!
//! An adapter that is still busy follows links and ignores what the doorbell says of the first
//! WQE; an idle one goes by the doorbell. So both must describe it.

#![allow(unsafe_code)]

use std::mem;

use uverbs_abi::mthca::{ArbelSendDoorbell, Generation, Link, Register, TavorSendDoorbell};

use super::compose::{Written, compose};
use super::context::{Context, Doorbell};
use super::cursor::{Cursor, Place};
use super::records::Counter;
use super::wqes::Wqes;
use crate::{
    FastRing, FastSendRing, Ops, Refusal, Result, SendRequest, SendRing, barrier, unlikely,
};

/// A QP's send queue. A WQE's tag is its offset.
#[derive(Debug)]
pub struct SendQueue {
    cursor: Cursor,
    qpn: u32,
    generation: Generation,
    /// The link to the first staged request, encoded, or zero if there is none; and its place.
    first: u64,
    first_lead: Place,
    /// What tells a later link from the first. Tavor takes a doorbell for each chain, and Arbel a
    /// count for each WQE.
    chained: u64,
    doorbell: Doorbell,
    /// Arbel's count of announced WQEs.
    record: Option<Counter>,
}

impl SendQueue {
    pub(super) fn new(
        context: &Context,
        qpn: u32,
        wqes: Wqes,
        record: Option<Counter>,
    ) -> Result<Self> {
        if record.is_some() {
            for slot in 0..wqes.geometry.slots {
                wqes.set_link(slot, wqes.link_to(wqes.geometry.next(slot), 0));
            }
        }
        let cursor = Cursor::new(wqes);
        Ok(Self {
            first_lead: cursor.previous(),
            cursor,
            qpn,
            generation: context.generation,
            first: 0,
            chained: Link {
                needs_doorbell: context.generation == Generation::Tavor,
                ..Link::default()
            }
            .encode(),
            doorbell: context.doorbell(Register::Send)?,
            record,
        })
    }

    /// Ends the chain at the latest WQE. Tavor stops at an empty link; Arbel stops by count, and its
    /// ring stays linked.
    #[inline(always)]
    fn end_chain(&self) {
        if self.generation == Generation::Tavor {
            let cursor = &self.cursor;
            // SAFETY: the place is this cursor's.
            unsafe { cursor.set_link(cursor.previous(), Link::default().encode()) };
        }
    }

    /// Joins the staged WQEs to the announced ones.
    ///
    /// # Safety
    ///
    /// The lead is this queue's.
    #[inline(always)]
    unsafe fn join(&self, lead: Place, first: u64) {
        // A busy adapter may read the WQEs as soon as it sees this link.
        barrier::to_device();
        // SAFETY: the caller's promise.
        unsafe { self.cursor.set_link(lead, first) };
    }

    /// Announces `count` WQEs, of which the `first` is that of request `number`.
    #[inline(always)]
    fn announce(&self, first: u64, number: u32, count: u32) {
        let (qpn, first) = (self.qpn, Link::decode(first));
        match (&self.record, u8::try_from(count)) {
            (None, _) => self
                .doorbell
                .ring(TavorSendDoorbell { qpn, first }.encode()),
            (Some(record), Ok(count)) => self.ring_arbel(record, number as u16, count, first),
            (Some(record), Err(_)) => self.ring_arbel_repeatedly(record, number as u16, count),
        }
    }

    /// Announces `count` WQEs to Arbel, after the `counter` that it knows of.
    #[inline(always)]
    fn ring_arbel(&self, record: &Counter, counter: u16, count: u8, first: Link) {
        let doorbell = ArbelSendDoorbell {
            qpn: self.qpn,
            counter,
            count,
            first,
        }
        .encode();
        barrier::to_device();
        record.set(counter.wrapping_add(count.into()));
        self.doorbell.ring(doorbell);
    }

    /// Arbel's doorbell counts WQEs in eight bits, so a long batch takes several.
    #[cold]
    #[inline(never)]
    fn ring_arbel_repeatedly(&self, record: &Counter, mut counter: u16, mut left: u32) {
        let wqes = self.cursor.wqes();
        while left != 0 {
            let count = left.min(ArbelSendDoorbell::MAX_COUNT) as u8;
            let first = wqes.link(u32::from(counter.wrapping_sub(1)) & (wqes.geometry.slots - 1));
            self.ring_arbel(record, counter, count, first);
            counter = counter.wrapping_add(count.into());
            left -= u32::from(count);
        }
    }
}

impl SendRing for SendQueue {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        _: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        // SAFETY: the caller's promises are passed on, and the WQE is the latest.
        unsafe {
            let wqe = compose(&self.cursor, self.generation, request)?;
            self.add(wqe);
            Ok(wqe.place.offset())
        }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) -> Result<()> {
        let first = mem::take(&mut self.first);
        self.end_chain();
        // A chain that fills Tavor's ring ends in the slot before its start, and must stay ended.
        if count == 1
            || self.generation == Generation::Arbel
            || count < self.cursor.wqes().geometry.slots
        {
            // SAFETY: the lead is this cursor's.
            unsafe { self.join(self.first_lead, first) };
        }
        self.announce(first, next.wrapping_sub(count), count);
        Ok(())
    }

    fn unstage(&mut self) {
        let first = mem::take(&mut self.first);
        let geometry = self.cursor.wqes().geometry;
        if let Some(slot) = geometry
            .slot(Link::decode(first).offset)
            .filter(|_| first != 0)
        {
            self.cursor.move_to(slot);
        }
    }

    unsafe fn reset(&mut self) {
        self.first = 0;
        self.cursor.move_to(0);
        if let Some(record) = &self.record {
            record.set(0);
        }
    }
}

impl FastSendRing for SendQueue {
    #[inline(always)]
    fn fast_ops(&self) -> Ops {
        Ops::all()
    }

    #[inline(always)]
    unsafe fn write(&self, _: u32, request: &SendRequest<'_>) -> Option<(Written, u32)> {
        // SAFETY: the caller's promises are passed on.
        let wqe = unsafe { compose(&self.cursor, self.generation, request) }.ok()?;
        Some((wqe, wqe.place.offset()))
    }
}

impl FastRing for SendQueue {
    type Written = Written;

    #[inline(always)]
    unsafe fn add(&mut self, Written { place, link }: Written) {
        // SAFETY: the WQE is this cursor's.
        let lead = unsafe { self.cursor.pass(place) };
        if self.first == 0 {
            unlikely();
            (self.first, self.first_lead) = (link, lead);
            return;
        }
        // SAFETY: the lead is this cursor's.
        unsafe { self.cursor.set_link(lead, link ^ self.chained) };
    }

    #[inline(always)]
    unsafe fn ring_alone(&mut self, Written { place, link }: Written, number: u32) {
        // SAFETY: the WQE is this cursor's.
        let lead = unsafe { self.cursor.pass(place) };
        self.end_chain();
        // SAFETY: the lead is this cursor's.
        unsafe { self.join(lead, link) };
        self.announce(link, number, 1);
    }
}
