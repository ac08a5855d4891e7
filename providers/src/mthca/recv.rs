//! A QP's receive queue.
//!
//! Tavor learns each WQE's size from the link before it, and takes a doorbell that counts them.
//! Arbel's WQEs all have the largest size and end their lists with a terminator; a record counts them.

#![allow(unsafe_code)]

use std::mem;

use uverbs_abi::mthca::{
    Link, NextSegment, QueueGeometry, ReceiveDoorbell, Register, SEGMENT_SIZE, WqeFlags,
};

use super::context::{Context, Doorbell};
use super::cursor::Cursor;
use super::memory::store;
use super::records::Counter;
use super::wqes::{self, Wqes};
use crate::{FastRecvRing, FastRing, RecvRing, Result, Segments, barrier};

/// A QP's receive queue. A WQE's tag is its offset.
#[derive(Debug)]
pub struct RecvQueue {
    cursor: Cursor,
    announcer: Announcer,
    /// Tavor: the link to the first staged WQE, encoded, or zero. The one in the ring is lost if
    /// the batch goes on to fill that.
    first: u64,
}

/// How the adapter hears of new receives, in a QP or an SRQ.
#[derive(Debug)]
#[repr(u8)]
pub(super) enum Announcer {
    Tavor(ReceiveRegister),
    Arbel(Counter),
}

impl Announcer {
    pub(super) fn new(context: &Context, number: u32, record: Option<Counter>) -> Result<Self> {
        Ok(match record {
            Some(record) => Self::Arbel(record),
            None => Self::Tavor(ReceiveRegister {
                doorbell: context.doorbell(Register::Receive)?,
                number,
            }),
        })
    }

    /// Announces the `count` WQEs that begin with `first`, which make `total` since the start.
    #[inline(always)]
    pub(super) fn announce(&self, wqes: &Wqes, first: Link, count: u32, total: u16) {
        match self {
            Self::Arbel(record) => {
                barrier::to_device();
                record.set(total);
            }
            Self::Tavor(register) if count <= ReceiveDoorbell::MAX_COUNT => {
                register.ring(first, count)
            }
            Self::Tavor(register) => register.ring_repeatedly(wqes, first.encode(), count),
        }
    }
}

/// Tavor's receive doorbell, for the queue with this number.
#[derive(Debug)]
pub(super) struct ReceiveRegister {
    doorbell: Doorbell,
    number: u32,
}

impl ReceiveRegister {
    #[inline(always)]
    fn ring(&self, first: Link, count: u32) {
        let doorbell = ReceiveDoorbell {
            number: self.number,
            offset: first.offset,
            segments: first.segments,
            count,
        };
        self.doorbell.ring(doorbell.encode());
    }

    /// The doorbell counts WQEs in eight bits, so a long batch takes several.
    #[cold]
    #[inline(never)]
    fn ring_repeatedly(&self, wqes: &Wqes, first: u64, mut left: u32) {
        let mut first = Link::decode(first);
        while left != 0 {
            let count = left.min(ReceiveDoorbell::MAX_COUNT);
            self.ring(first, count);
            left -= count;
            for _ in 0..count {
                let slot = wqes.geometry.slot(first.offset);
                first = slot.map_or(first, |slot| wqes.link(slot));
            }
        }
    }
}

impl RecvQueue {
    pub(super) fn new(
        context: &Context,
        qpn: u32,
        wqes: Wqes,
        max_sge: u32,
        record: Option<Counter>,
    ) -> Result<Self> {
        let is_arbel = record.is_some();
        let segments = (QueueGeometry::receive_size(max_sge) as usize / SEGMENT_SIZE) as u8;
        for slot in 0..wqes.geometry.slots {
            let next = wqes.geometry.next(slot);
            wqes.set_link(
                slot,
                match is_arbel {
                    true => Link {
                        segments,
                        ..wqes.link_to(next, 0)
                    },
                    false => wqes.link_to(next, Link::RECEIVE),
                },
            );
        }
        if is_arbel {
            wqes.terminate_all();
        }
        Ok(Self {
            cursor: Cursor::new(wqes),
            announcer: Announcer::new(context, qpn, record)?,
            first: 0,
        })
    }
}

impl RecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn stage(&mut self, number: u32, segments: Segments<'_>) -> u32 {
        // SAFETY: the caller's promises are passed on, and the WQE is the latest.
        unsafe {
            let (wqe, tag) = self.write(number, segments);
            self.add(wqe);
            tag
        }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) {
        let first = Link::decode(mem::take(&mut self.first));
        self.announcer
            .announce(self.cursor.wqes(), first, count, next as u16);
    }

    unsafe fn reset(&mut self) {
        self.first = 0;
        self.cursor.move_to(0);
        if let Announcer::Arbel(record) = &self.announcer {
            record.set(0);
        }
    }
}

impl FastRecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn write(&mut self, _: u32, segments: Segments<'_>) -> (u64, u32) {
        let (place, cursor) = (self.cursor.next(), &mut self.cursor);
        let offset = place.offset();
        // SAFETY: the place is this cursor's.
        let (lead, (header, body)) = unsafe { (cursor.pass(place), cursor.wqe(place)) };
        if let Announcer::Arbel(_) = self.announcer {
            wqes::scatter_terminated(body, segments);
            return (0, offset);
        }
        let link_to = |offset, segments| Link {
            offset,
            opcode: Link::RECEIVE,
            segments,
            fence: false,
            needs_doorbell: true,
        };
        store(
            header,
            &NextSegment {
                link: link_to(cursor.after(place).offset(), 0).encode().into(),
                flags: WqeFlags::SIGNALED.bits().into(),
                immediate: 0.into(),
            },
        );
        let link = link_to(offset, wqes::size(body, wqes::scatter(body, segments)));
        // SAFETY: the lead is this cursor's.
        unsafe { cursor.set_link(lead, link.encode()) };
        (link.encode(), offset)
    }
}

impl FastRing for RecvQueue {
    /// Tavor's link to it, encoded.
    type Written = u64;

    #[inline(always)]
    unsafe fn add(&mut self, link: u64) {
        if self.first == 0 {
            self.first = link;
        }
    }

    #[inline(always)]
    unsafe fn ring_alone(&mut self, link: u64, number: u32) {
        let (first, total) = (Link::decode(link), number.wrapping_add(1) as u16);
        self.announcer.announce(self.cursor.wqes(), first, 1, total);
    }
}
