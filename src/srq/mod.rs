//! Shared receive queues.

#![allow(unsafe_code)]

mod handle;
mod xrc;

use std::sync::Arc;

use uverbs_abi::verbs::SrqAttrMask;
use uverbs_providers::{DriverData, SharedRing, SrqSize};

pub use handle::SrqHandle;
use xrc::XrcParts;

use crate::command;
use crate::memory::Held;
use crate::poll::{Pass, Poster};
use crate::post::Gather;
use crate::slots::{RecvSlot, SharedTable};
use crate::sys::memlock::pinning_rings;
use crate::{
    Buffers, Error, ErrorKind, Level, ObjectId, PostError, PostErrorKind, ProtectionDomain, Raw,
    Result, Safe, Target,
};

/// One supply of receives for many queue pairs, which may report to different CQs and threads.
///
/// ```
/// # use uverbs::{Rc, Request, doctest::pair};
/// # let (pool, mut a, mut b) = pair()?;
/// # let pd = b.qp.pd().clone();
/// let mut srq = pd.create_srq(64, 1)?;
/// let server = pd.qp_builder(&b.cq).srq(&srq).build::<Rc>()?;
/// srq.post(9, pool.get().unwrap())?;
/// # let mut client = pd.create_qp(&a.cq)?;
/// # client.connect(&server.endpoint()?)?;
/// # server.connect(&client.endpoint()?)?;
///
/// client.post_send(Request::send(b"hello"))?;
/// let received = b.cq.wait(None)?;
/// assert_eq!((received.cookie(), received.qp_number()), (9, server.number()));
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_srq")]
#[derive(Debug)]
#[repr(align(64))]
pub struct SharedReceiveQueue<L: Level = Safe> {
    pub(crate) poster: Pass<Poster<L::Held>>,
    size: SrqSize,
    pub(crate) gather: Gather,
    handle: SrqHandle<L>,
}

impl ProtectionDomain {
    /// Makes a shared receive queue for `depth` requests of `max_sge` buffers each.
    #[doc(alias = "ibv_create_srq")]
    pub fn create_srq(&self, depth: u32, max_sge: u32) -> Result<SharedReceiveQueue> {
        SharedReceiveQueue::new(self, depth, max_sge, None)
    }

    /// Like [`create_srq`](Self::create_srq), at the [`Raw`] level.
    pub fn create_raw_srq(&self, depth: u32, max_sge: u32) -> Result<SharedReceiveQueue<Raw>> {
        SharedReceiveQueue::new(self, depth, max_sge, None)
    }

    /// For C, which leaves a depth of zero to the driver, and passes a limit on to it.
    pub(crate) fn create_untyped_srq(
        &self,
        size: SrqSize,
        limit: u32,
    ) -> Result<SharedReceiveQueue<Raw>> {
        check_depth(self, size.max_wr.max(1))?;
        SharedReceiveQueue::create(self, size, limit, None)
    }
}

fn check_depth(pd: &ProtectionDomain, depth: u32) -> Result<()> {
    let limit = pd.context().attributes().max_srq_wr();
    if limit == 0 {
        return Err(Error::unsupported("a shared receive queue"));
    }
    if depth == 0 {
        let message = "a shared receive queue needs a depth of at least 1";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Error::check_limit("the shared receive queue's depth", depth, limit)
}

impl<L: Level> SharedReceiveQueue<L> {
    fn new(
        pd: &ProtectionDomain,
        max_wr: u32,
        max_sge: u32,
        xrc: Option<XrcParts<L>>,
    ) -> Result<Self> {
        check_depth(pd, max_wr)?;
        let limit = pd.context().attributes().max_srq_sge();
        Error::check_limit("the number of entries in a shared receive", max_sge, limit)?;
        Self::create(pd, SrqSize { max_wr, max_sge }, 0, xrc)
    }

    fn create(
        pd: &ProtectionDomain,
        size: SrqSize,
        limit: u32,
        mut xrc: Option<XrcParts<L>>,
    ) -> Result<Self> {
        let (id, mut answer) = (ObjectId::next(), None);
        let xrc_handles = match &xrc {
            Some(xrc) => Some((xrc.domain.handle(), xrc.cq.kernel_handle()?)),
            None => None,
        };
        let submit = &mut |size, data: DriverData<'_>| {
            let channel = pd.context().channel();
            let srq = command::CreateSrq {
                id,
                pd_handle: pd.handle(),
                size,
                limit,
                xrc: xrc_handles,
            };
            let (handle, size, number) = command::create_srq(channel, &srq, data)?;
            answer = Some((handle, number));
            Ok(size)
        };
        let new = pinning_rings(|| match xrc_handles {
            Some(_) => pd.provider()?.create_xrc_srq(size, submit),
            None => pd.provider()?.create_srq(size, submit),
        })?;
        let (handle, number) = answer.ok_or_else(Error::not_submitted)?;
        if let Some(xrc) = &mut xrc {
            xrc.number = number;
        }

        let (table, slots) = SharedTable::new(new.ring.slots());
        let poster = Pass::new(Poster {
            ring: new.ring,
            slots,
            staged: 0,
        });
        let gate = Arc::clone(poster.gate());
        Ok(Self {
            poster,
            size: new.size,
            gather: Gather::new::<L>(pd.id(), new.size.max_sge),
            handle: SrqHandle::new(pd, id, (handle, new.backing), table, gate, new.view, xrc),
        })
    }

    /// Starts a batch: many requests, one doorbell.
    #[inline]
    pub fn batch(&mut self) -> SrqBatch<'_, L> {
        SrqBatch(self)
    }

    /// How many more requests fit before completions have to be polled.
    #[inline]
    pub fn free_slots(&mut self) -> u32 {
        let in_use = self.poster.hold(Poster::reclaim);
        self.size.max_wr.saturating_sub(in_use)
    }

    /// The number of requests that it holds.
    pub fn depth(&self) -> u32 {
        self.size.max_wr
    }

    /// The number of buffers or entries that a request may have.
    pub fn max_sge(&self) -> u32 {
        self.size.max_sge
    }

    /// Makes room for at least `depth` requests, on devices that can.
    ///
    /// If the device's new ring can't be mapped, the queue has no room until a resize succeeds.
    #[doc(alias = "ibv_modify_srq")]
    pub fn resize(&mut self, depth: u32) -> Result<()> {
        check_depth(self.handle.pd(), depth)?;
        let handle = &self.handle;
        let max_wr = &mut self.size.max_wr;
        let submit = &mut |data: DriverData<'_>| {
            handle.modify(SrqAttrMask::MAX_WR, depth, data)?;
            // The kernel has left the old ring, so nothing may be posted until the new is mapped.
            *max_wr = 0;
            Ok(())
        };
        let granted = self.poster.hold(|poster| {
            poster.ring_doorbell();
            poster.reclaim();
            let granted = poster.ring.resize(depth, submit);
            poster.slots.grow(poster.ring.slots());
            granted
        });
        self.size.max_wr = granted?;
        Ok(())
    }

    /// The name by which events refer to it.
    pub fn id(&self) -> ObjectId {
        self.handle.id()
    }

    /// A handle for making queue pairs and setting the limit, on any thread.
    pub fn handle(&self) -> &SrqHandle<L> {
        &self.handle
    }

    /// Like `close`, but the queue stays usable after a failure.
    pub(crate) fn try_close(&mut self) -> Result<()> {
        self.handle.destroy()?;
        self.size.max_wr = 0;
        Ok(())
    }

    /// # Safety
    /// At the raw level, the adapter may write the target until the request has completed.
    #[inline(always)]
    unsafe fn stage<P: Target<L>>(&mut self, cookie: u64, target: P) -> Result<(), PostError<P>> {
        let (depth, gather) = (self.size.max_wr, &mut self.gather);
        self.poster.hold(|poster| {
            if poster.reclaim() >= depth {
                return Err(PostError::new(PostErrorKind::Full { depth }, target));
            }
            let tag = match gather.scatter(&target) {
                // SAFETY: a slot is free and the segments are few enough. Buffers go into the slot
                // below; raw memory is the caller's promise.
                Ok(segments) => unsafe { poster.ring.stage(segments) },
                Err(kind) => return Err(PostError::new(kind, target)),
            };
            let held = P::hold(target);
            poster.keep(RecvSlot { cookie, tag, held });
            Ok(())
        })
    }
}

impl SharedReceiveQueue<Safe> {
    /// Offers the whole capacity of `target` for one message to any of the queue pairs.
    #[doc(alias = "ibv_post_srq_recv")]
    #[inline]
    pub fn post<P: Target<Safe>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        self.batch().push(cookie, target)
    }

    /// Destroys the queue now, and returns the requests that no polled completion has returned.
    ///
    /// Fails with [`Busy`](ErrorKind::Busy) if handles or queue pairs still use it. It then goes
    /// with the last of them, and its buffers return to their pools.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn close(mut self) -> Result<Vec<(u64, Buffers)>> {
        self.try_close()?;
        let unused = |RecvSlot {
                          cookie, mut held, ..
                      }| {
            Held::set_filled(&mut held, 0);
            (cookie, held)
        };
        Ok((self.poster).hold(|poster| poster.slots.take_all().map(unused).collect()))
    }
}

impl SharedReceiveQueue<Raw> {
    /// Offers `target` for one message to any of the queue pairs.
    ///
    /// # Safety
    /// As for a raw [`RecvQueue`](crate::RecvQueue)'s `post`, except that the request retires
    /// only with its own completion, or when this queue is destroyed.
    #[doc(alias = "ibv_post_srq_recv")]
    #[inline]
    pub unsafe fn post<P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.batch().push(cookie, target) }
    }

    /// Destroys the queue now, and reports a failure that dropping it would not.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn close(mut self) -> Result<()> {
        self.try_close()
    }
}

/// Shared receive requests that share one doorbell, which rings when the batch is dropped.
#[derive(Debug)]
pub struct SrqBatch<'q, L: Level = Safe>(&'q mut SharedReceiveQueue<L>);

impl<L: Level> SrqBatch<'_, L> {
    /// Ends the batch, as dropping it does.
    #[inline]
    pub fn ring(self) {}
}

impl SrqBatch<'_, Safe> {
    /// Adds a request.
    #[inline(always)]
    pub fn push<P: Target<Safe>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: this is not the raw level.
        unsafe { self.0.stage(cookie, target) }.map_err(PostError::returned)
    }
}

impl SrqBatch<'_, Raw> {
    /// Adds a request.
    ///
    /// # Safety
    /// As for a raw [`SharedReceiveQueue`]'s `post`.
    #[inline(always)]
    pub unsafe fn push<P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.0.stage(cookie, target) }.map_err(PostError::returned)
    }
}

impl<L: Level> Drop for SrqBatch<'_, L> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.poster.hold(Poster::ring_doorbell);
    }
}

impl<L: Level> AsRef<SrqHandle<L>> for SharedReceiveQueue<L> {
    fn as_ref(&self) -> &SrqHandle<L> {
        &self.handle
    }
}
