//! The part of a shared receive queue that its queue pairs share.

use std::mem;
use std::sync::Arc;

use uverbs_abi::verbs::{ModifySrq, QuerySrqResp, SrqAttrMask};
use uverbs_providers::{AnyView, Backing, DriverData};

use super::XrcParts;
use crate::command::{self, Handle};
use crate::poll::{Ending, Gate, Owner, Poster, Receives, Route, SharedReceives};
use crate::slots::{RecvSlot, SharedTable};
use crate::sys::Epoch;
use crate::{Error, ErrorKind, Level, ObjectId, ProtectionDomain, Result, Safe};

/// Names a [`SharedReceiveQueue`](crate::SharedReceiveQueue) when making queue pairs, on any thread.
#[derive(Debug)]
pub struct SrqHandle<L: Level = Safe>(Arc<Shared<L>>);

#[derive(Debug)]
struct Shared<L: Level> {
    id: ObjectId,
    /// `None` once destroyed.
    kernel: Option<(Handle, Backing)>,
    table: Arc<SharedTable<RecvSlot<L::Held>>>,
    poster: Arc<Gate<Poster<L::Held>>>,
    view: AnyView,
    xrc: Option<XrcParts<L>>,
    pd: ProtectionDomain,
    epoch: Epoch,
}

impl<L: Level> SrqHandle<L> {
    pub(super) fn new(
        pd: &ProtectionDomain,
        id: ObjectId,
        kernel: (Handle, Backing),
        table: Arc<SharedTable<RecvSlot<L::Held>>>,
        poster: Arc<Gate<Poster<L::Held>>>,
        view: AnyView,
        xrc: Option<XrcParts<L>>,
    ) -> Self {
        let handle = Self(Arc::new(Shared {
            id,
            kernel: Some(kernel),
            table,
            poster,
            view,
            xrc,
            pd: pd.clone(),
            epoch: Epoch::current(),
        }));
        if let Some(XrcParts { cq, number, .. }) = &handle.0.xrc {
            let receives = Receives::Shared(handle.receives());
            let route = Route::new(None, Some(receives), handle.view().clone(), true);
            cq.attach(Owner::Srq(*number), route);
        }
        handle
    }

    /// The name by which events refer to the queue.
    pub fn id(&self) -> ObjectId {
        self.0.id
    }

    /// The domain in which its buffers must be registered.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.0.pd
    }

    /// Asks for one asynchronous event when fewer than `limit` receives are left.
    #[doc(alias = "ibv_modify_srq")]
    pub fn set_limit(&self, limit: u32) -> Result<()> {
        let input = self.pd().context().provider().modify_srq_input();
        let data = DriverData {
            input,
            output: &mut [],
        };
        self.modify(SrqAttrMask::LIMIT, limit, data)
            .map_err(|error| match error.kind() {
                ErrorKind::InvalidInput => error.with_advice("the limit must not pass the depth"),
                _ => error,
            })
    }

    /// The limit that is set. It is zero again once its event was raised.
    #[doc(alias = "ibv_query_srq")]
    pub fn limit(&self) -> Result<u32> {
        Ok(self.query()?.srq_limit)
    }

    pub(crate) fn query(&self) -> Result<QuerySrqResp> {
        command::query_srq(self.pd().context().channel(), self.kernel_handle()?)
    }

    /// The kernel's handle.
    pub(crate) fn kernel_handle(&self) -> Result<u32> {
        let closed = || {
            Error::new(
                ErrorKind::InvalidState,
                "the shared receive queue is closed",
            )
        };
        Ok(self.0.kernel.as_ref().ok_or_else(closed)?.0.id())
    }

    /// Sets the one attribute that `mask` names.
    pub(super) fn modify(&self, mask: SrqAttrMask, value: u32, data: DriverData<'_>) -> Result<()> {
        let only = |flag| if mask == flag { value } else { 0 };
        let change = ModifySrq {
            srq_handle: self.kernel_handle()?,
            attr_mask: mask.bits(),
            max_wr: only(SrqAttrMask::MAX_WR),
            srq_limit: only(SrqAttrMask::LIMIT),
        };
        command::modify_srq(self.pd().context().channel(), &change, data)
    }

    pub(crate) fn receives(&self) -> SharedReceives<L::Held> {
        SharedReceives {
            table: Arc::clone(&self.0.table),
            poster: Arc::downgrade(&self.0.poster),
        }
    }

    pub(crate) fn xrc_number(&self) -> Option<u32> {
        self.0.xrc.as_ref().map(|xrc| xrc.number)
    }

    pub(crate) fn view(&self) -> &AnyView {
        &self.0.view
    }

    pub(super) fn destroy(&mut self) -> Result<()> {
        let busy = || Error::in_use("the shared receive queue", "handles or queue pairs");
        Arc::get_mut(&mut self.0).ok_or_else(busy)?.destroy()
    }
}

impl<L: Level> Shared<L> {
    fn destroy(&mut self) -> Result<()> {
        if let Some((handle, _)) = &mut self.kernel
            && self.epoch.is_current()
        {
            let held = self.xrc.as_ref().map(|xrc| xrc.cq.block_attaching());
            handle.destroy()?;
            let xrc = self.xrc.as_ref();
            let unclaimed = xrc.and_then(|xrc| xrc.cq.detach(Owner::Srq(xrc.number), Ending::Gone));
            drop((held, unclaimed));
            self.pd.context().inbox().withdraw(self.id);
            (self.kernel, self.xrc) = (None, None);
        }
        Ok(())
    }
}

impl<L: Level> Drop for Shared<L> {
    fn drop(&mut self) {
        // `Drop` can't report errors, so retry once.
        let _ = self.destroy().or_else(|_| self.destroy());
        if let Some(kernel) = self.kernel.take() {
            // The adapter may still use the ring and the buffers, or they are the parent's.
            mem::forget((kernel, Arc::clone(&self.table)));
        }
    }
}

impl<L: Level> Clone for SrqHandle<L> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<L: Level> AsRef<Self> for SrqHandle<L> {
    fn as_ref(&self) -> &Self {
        self
    }
}
