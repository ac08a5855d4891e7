//! A shared receive queue: WQEs in a list, which the adapter follows by their links.
//!
//! ```text
//! posted --> posted --> free --> free --> free (the spare)
//!                       ^ head            ^ tail, behind which completed WQEs return
//! ```
//!
//! The adapter reads a WQE's link when it takes the WQE, so the last posted one must already link
//! to the next. That is why one WQE always stays free.

#![allow(unsafe_code)]

use uverbs_abi::mthca::{CreateSrq, CreateSrqResponse, Link, QueueGeometry, RecordKind};
use zerocopy::IntoBytes;

use super::context::{Context, DomainId, Use};
use super::records::{Counter, Slot};
use super::recv::Announcer;
use super::wqes::{self, Wqes};
use super::{TOO_LARGE, View, granted, number};
use crate::{
    AnySharedRing, AnyView, DriverData, NewSrq, Result, Segments, SharedRing, SrqSize, SubmitSrq,
};

/// The poster's side of a shared receive queue.
#[derive(Debug)]
pub struct SharedQueue {
    wqes: Wqes,
    head: u32,
    tail: u32,
    /// The slot that was staged last, and the first one not yet announced.
    last: u32,
    unannounced: u32,
    announcer: Announcer,
    announced: u16,
}

pub(super) fn create(
    context: &Context,
    domain: DomainId,
    asked: SrqSize,
    submit: SubmitSrq<'_>,
) -> Result<NewSrq> {
    let geometry =
        QueueGeometry::shared(context.generation, asked.max_wr, asked.max_sge).ok_or(TOO_LARGE)?;
    let region = context.region(domain, geometry.end() as usize, Use::WorkQueue)?;
    let record = context.record(RecordKind::SharedReceive)?;
    let wqes = Wqes::new(region.words.clone(), geometry);
    let tail = geometry.slots - 1;
    for slot in 0..tail {
        wqes.set_link(slot, wqes.link_to(slot + 1, Link::RECEIVE));
    }
    wqes.terminate_all();

    let (db_page, db_index) = Slot::locate(record.as_ref());
    let command = CreateSrq {
        lkey: region.lkey,
        db_index,
        db_page,
    };
    let mut response = CreateSrqResponse::default();
    let size = submit(
        asked,
        DriverData {
            input: command.as_bytes(),
            output: response.as_mut_bytes(),
        },
    )?;
    let srqn = number("the SRQ's number", response.srqn)?;
    granted("the SRQ's depth", size.max_wr, tail..=tail)?;
    let scatter = asked.max_sge..=QueueGeometry::max_receive_entries(geometry.stride());
    granted("the number of scatter entries", size.max_sge, scatter)?;

    let record = record.map(|record| record.assign(srqn));
    let announcer = Announcer::new(context, srqn, record.as_ref().map(Counter::of))?;
    Ok(NewSrq {
        ring: AnySharedRing::Mthca(SharedQueue {
            wqes,
            head: 0,
            tail,
            last: tail,
            unannounced: 0,
            announcer,
            announced: 0,
        }),
        view: AnyView::Mthca(View::of_srq(geometry)),
        backing: Box::new((region, record)),
        size,
    })
}

impl SharedQueue {
    #[inline(always)]
    fn relink(&self, slot: u32, change: impl FnOnce(Link) -> Link) {
        self.wqes.set_link(slot, change(self.wqes.link(slot)));
    }
}

impl SharedRing for SharedQueue {
    fn slots(&self) -> u32 {
        self.wqes.geometry.slots
    }

    #[inline]
    unsafe fn stage(&mut self, segments: Segments<'_>) -> u32 {
        let slot = self.head;
        wqes::scatter_terminated(self.wqes.split(slot).1, segments);
        if let Announcer::Tavor(_) = self.announcer {
            self.relink(slot, |link| Link {
                needs_doorbell: false,
                ..link
            });
            self.relink(self.last, |link| Link {
                needs_doorbell: true,
                ..link
            });
            self.last = slot;
        }
        self.head = self.wqes.link(slot).offset >> self.wqes.geometry.shift;
        slot
    }

    #[inline]
    unsafe fn ring(&mut self, count: u32) {
        let first = std::mem::replace(&mut self.unannounced, self.head);
        self.announced = self.announced.wrapping_add(count as u16);
        self.announcer.announce(
            &self.wqes,
            self.wqes.link_to(first, Link::RECEIVE),
            count,
            self.announced,
        );
    }

    #[inline]
    unsafe fn release(&mut self, slot: u32) {
        let Link { offset, opcode, .. } = self.wqes.link_to(slot, Link::RECEIVE);
        self.relink(self.tail, |link| Link {
            offset,
            opcode,
            ..link
        });
        self.tail = slot;
    }
}
