//! A QP's receive queue.
//!
//! Tavor learns each WQE's size from the link before it, and takes a doorbell that counts them.
//! Arbel's WQEs all have the largest size and end their lists with a mark; a record counts them.

#![allow(unsafe_code)]

use std::sync::Arc;

use uverbs_abi::mthca::{
    Link, NextSegment, QueueGeometry, ReceiveDoorbell, Register, SEGMENT_SIZE, WqeFlags,
};

use super::context::{Context, Doorbell};
use super::memory::store;
use super::records::Slot;
use super::wqes::{self, Wqes};
use crate::{RecvRing, Result, Segment, barrier};

/// A QP's receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    wqes: Wqes,
    /// The slot of the next request.
    next: u32,
    announcer: Announcer,
    /// Tavor: the first staged WQE. Its link is lost if the batch goes on to fill the ring.
    first: Option<Link>,
}

/// How the adapter hears of new receives, in a QP or an SRQ.
#[derive(Debug)]
pub(super) enum Announcer {
    Tavor { doorbell: Doorbell, number: u32 },
    Arbel(Arc<Slot>),
}

impl Announcer {
    pub(super) fn new(context: &Context, number: u32, record: Option<Arc<Slot>>) -> Result<Self> {
        Ok(match record {
            Some(record) => Self::Arbel(record),
            None => Self::Tavor {
                doorbell: context.doorbell(Register::Receive)?,
                number,
            },
        })
    }

    /// Announces the `count` WQEs that begin with `first`, which make `total` since the start.
    #[inline(always)]
    pub(super) fn announce(&self, wqes: &Wqes, mut first: Link, mut count: u32, total: u16) {
        match *self {
            Self::Arbel(ref record) => {
                barrier::to_device();
                record.set(total.into());
            }
            Self::Tavor {
                ref doorbell,
                number,
            } => loop {
                let now = count.min(ReceiveDoorbell::MAX_COUNT);
                let Link {
                    offset, segments, ..
                } = first;
                doorbell.ring(
                    ReceiveDoorbell {
                        number,
                        offset,
                        segments,
                        count: now,
                    }
                    .encode(),
                );
                count -= now;
                if count == 0 {
                    return;
                }
                for _ in 0..now {
                    first = wqes
                        .geometry
                        .slot(first.offset)
                        .map_or(first, |slot| wqes.link(slot));
                }
            },
        }
    }
}

impl RecvQueue {
    pub(super) fn new(
        context: &Context,
        qpn: u32,
        wqes: Wqes,
        max_sge: u32,
        record: Option<Arc<Slot>>,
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
            wqes,
            next: 0,
            announcer: Announcer::new(context, qpn, record)?,
            first: None,
        })
    }
}

impl RecvRing for RecvQueue {
    #[inline(always)]
    unsafe fn stage(&mut self, _: u32, segments: &[Segment]) {
        let Self { wqes, next, .. } = self;
        let slot = std::mem::replace(next, wqes.geometry.next(*next));
        let (header, body) = wqes.split(slot);
        if let Announcer::Arbel(_) = self.announcer {
            return wqes::scatter_terminated(body, segments);
        }
        let link_to = |slot, segments| Link {
            segments,
            needs_doorbell: true,
            ..wqes.link_to(slot, Link::RECEIVE)
        };
        store(
            header,
            &NextSegment {
                link: link_to(*next, 0).encode().into(),
                flags: WqeFlags::SIGNALED.bits().into(),
                immediate: 0.into(),
            },
        );
        let link = link_to(slot, wqes::size(body, wqes::scatter(body, segments)));
        wqes.set_link(wqes.geometry.previous(slot), link);
        self.first.get_or_insert(link);
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) {
        let first = self.first.take().unwrap_or_default();
        self.announcer
            .announce(&self.wqes, first, count, next as u16);
    }

    unsafe fn reset(&mut self) {
        (self.next, self.first) = (0, None);
        if let Announcer::Arbel(record) = &self.announcer {
            record.set(0);
        }
    }
}
