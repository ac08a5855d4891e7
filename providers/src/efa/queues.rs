//! Creating a QP, and mapping its rings and doorbells.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use uverbs_abi::efa::command::{CreateQp, CreateQpResponse, QP_TYPE_SRD};
use uverbs_abi::efa::io::{RxDescriptor, WQE_SIZE};

use super::context::Context;
use super::receive::RecvQueue;
use super::send::SendQueue;
use crate::exchange::{check, exchange};
use crate::{
    AnyRecvRing, AnySendRing, AnyView, Error, NarrowRegister, NewQp, Pages, Protection, QpRequest,
    Result, SubmitQp,
};

/// The ring of a work queue, and the doorbell that takes its producer's count.
#[derive(Debug)]
pub(super) struct WorkRing<T> {
    start: NonNull<T>,
    mask: u32,
    pub(super) doorbell: NarrowRegister,
    _pages: Pages,
}

// SAFETY: the pointer is into `_pages`, which any thread may use.
unsafe impl<T> Send for WorkRing<T> {}
// SAFETY: a shared ring gives out only raw pointers.
unsafe impl<T> Sync for WorkRing<T> {}

impl<T> WorkRing<T> {
    /// Maps `count` entries, a power of two, that start `offset` bytes into the mapping `key`.
    fn map(
        context: &Context,
        (key, offset): (u64, usize),
        count: u32,
        doorbell: NarrowRegister,
    ) -> Result<Self> {
        let len = offset + count as usize * size_of::<T>();
        let len = len.next_multiple_of(context.host.page_size());
        let pages = context.host.map(key, len, Protection::Write)?;
        let start = pages
            .array(offset, count as usize)
            .ok_or(Error::Malformed {
                what: "a ring's offset",
                value: offset as u64,
            })?;
        Ok(Self {
            start,
            mask: count - 1,
            doorbell,
            _pages: pages,
        })
    }

    #[inline(always)]
    pub(super) fn entries(&self) -> u32 {
        self.mask + 1
    }

    #[inline(always)]
    pub(super) fn index(&self, position: u32) -> usize {
        (position & self.mask) as usize
    }

    #[inline(always)]
    pub(super) fn at(&self, position: u32) -> NonNull<T> {
        // SAFETY: the mask keeps the index inside the ring.
        unsafe { self.start.add(self.index(position)) }
    }

    pub(super) fn layout(&self, max_batch: u32) -> Result<Layout> {
        Ok(Layout {
            start: self.start.cast(),
            entry_size: size_of::<T>() as u32,
            entries: self.entries(),
            max_batch,
            doorbell: Some(self.doorbell.address()?),
        })
    }
}

/// Where a ring lies, for a program that drives it itself.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Its first entry.
    pub start: NonNull<u8>,
    /// The bytes in an entry.
    pub entry_size: u32,
    /// How many it has.
    pub entries: u32,
    /// The most that one doorbell may announce.
    pub max_batch: u32,
    /// A CQ without a channel has none.
    pub doorbell: Option<NonNull<u32>>,
}

pub(super) fn create(
    context: &Context,
    request: &QpRequest<'_>,
    submit: SubmitQp<'_>,
) -> Result<NewQp> {
    let ops = context.limits.operations(request.service)?;
    let geometry = context.limits.geometry(request.size)?;
    let size = geometry.size;
    let command = CreateQp {
        comp_mask: 0,
        rq_ring_size: geometry.descriptors * size_of::<RxDescriptor>() as u32,
        sq_ring_size: size.max_send_wr * WQE_SIZE as u32,
        driver_qp_type: QP_TYPE_SRD,
    };
    let (created, answer): (_, CreateQpResponse) = exchange(&command, |data| submit(size, data))?;
    check("a QP's number", created.number, |number| {
        number <= u16::MAX.into()
    })?;

    let doorbell = context.doorbell(answer.rq_db_mmap_key, answer.rq_db_offset)?;
    let receives = WorkRing::map(
        context,
        (answer.rq_mmap_key, 0),
        geometry.descriptors,
        doorbell,
    )?;
    let doorbell = context.doorbell(answer.sq_db_mmap_key, answer.sq_db_offset)?;
    let place = (answer.llq_desc_mmap_key, answer.llq_desc_offset as usize);
    let sends = WorkRing::map(context, place, size.max_send_wr, doorbell)?;
    Ok(NewQp {
        send: AnySendRing::Efa(SendQueue::new(sends, geometry.max_batch)),
        recv: AnyRecvRing::Efa(RecvQueue::new(receives)),
        view: AnyView::None,
        // The rings are the kernel's and the adapter's own memory.
        backing: Box::new(()),
        size,
        ops,
    })
}
