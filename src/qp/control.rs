//! All that can be done to a queue pair but posting.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use uverbs_providers::{Ece, Ops, RateLimit};

use super::lifecycle::Shared;
use super::registry::Abort;
use super::{QpAttributes, QpChanges, QpLimits};
use crate::transport::Untyped;
use crate::{Error, Gid, Level, ObjectId, ProtectionDomain, Rc, Result, Safe, Transport, Ud};

/// Connects, queries, modifies and aborts a [`QueuePair`](crate::QueuePair), from any thread.
///
/// It keeps the queue pair alive, unless that is closed.
#[derive(Debug)]
pub struct QpControl<T: Transport = Rc, L: Level = Safe>(Arc<Shared<L>>, PhantomData<T>);

impl<T: Transport, L: Level> QpControl<T, L> {
    pub(super) fn new(shared: Arc<Shared<L>>) -> Self {
        Self(shared, PhantomData)
    }

    pub(super) fn shared(&self) -> &Shared<L> {
        &self.0
    }

    /// The number by which peers and completions know the queue pair.
    #[doc(alias = "qp_num")]
    pub fn number(&self) -> u32 {
        self.0.identity.number
    }

    /// The name by which events refer to it.
    pub fn id(&self) -> ObjectId {
        self.0.identity.id
    }

    /// The domain in which its buffers must be registered.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.0.identity.pd
    }

    /// What its queues hold.
    pub fn limits(&self) -> QpLimits {
        self.0.identity.limits
    }

    /// Asks the adapter for its state and attributes.
    #[doc(alias = "ibv_query_qp")]
    pub fn query(&self) -> Result<QpAttributes> {
        self.0.lock()?.query(&self.0.identity)
    }

    /// Changes its state or attributes. An error names what the transition lacks or forbids.
    ///
    /// A move to the reset state takes [`QueuePair::reset`](crate::QueuePair::reset).
    #[doc(alias = "ibv_modify_qp", alias = "modify_qp")]
    pub fn modify(&self, changes: &QpChanges) -> Result<()> {
        self.0.lock()?.modify(&self.0.identity, changes)
    }

    /// Stops all work, and gets every outstanding request completed.
    ///
    /// Those that had not completed yet come back as [`Flushed`](crate::Status::Flushed), and a
    /// thread that sleeps on the CQ wakes. Nothing can be posted until a reset. A request that
    /// another thread posts during the abort may come back only then, or at the close.
    pub fn abort(&self) -> Result<()> {
        self.0.abort(&"by a call to abort")
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn abort_after(&self, cause: uverbs_providers::Error) {
        // If even this fails, the requests come back when the queue pair is closed.
        let _ = self.0.abort(&Error::from(cause));
    }

    /// How often it has been reset, which tells its connections apart.
    pub(crate) fn resets(&self) -> Result<u64> {
        Ok(self.0.lock()?.resets)
    }

    pub(crate) fn keep(&self, retained: impl Any + Send) {
        self.0.keep(retained);
    }

    /// The options that it supports or, once it is connected, those that it uses.
    pub(crate) fn ece(&self) -> Result<Ece> {
        Ok(self
            .pd()
            .context()
            .extensions()?
            .ece(&self.0.identity.view)?)
    }

    /// Offers it the peer's options, for its next change of state.
    pub(crate) fn offer_ece(&self, ece: Ece) -> Result<()> {
        Ok(self
            .pd()
            .context()
            .extensions()?
            .offer_ece(&self.0.identity.view, ece)?)
    }

    fn join_group(&self, gid: Gid, lid: u16) -> Result<()> {
        self.0.lock()?.join_group(&self.0.identity, gid, lid)
    }
}

impl<L: Level> QpControl<Ud, L> {
    /// Delivers a multicast group's datagrams to this queue pair. `lid` is 0 on RoCE.
    ///
    /// On RoCE v2 this joins the IP group too. On InfiniBand, the port must also have joined
    /// the group at the subnet manager.
    #[doc(alias = "ibv_attach_mcast")]
    pub fn attach_multicast(&self, gid: Gid, lid: u16) -> Result<()> {
        self.join_group(gid, lid)
    }

    /// Undoes [`attach_multicast`](Self::attach_multicast), as closing the queue pair does too.
    #[doc(alias = "ibv_detach_mcast")]
    pub fn detach_multicast(&self, gid: Gid, lid: u16) -> Result<()> {
        self.0.lock()?.leave_group(&self.0.identity, gid, lid)
    }
}

impl<L: Level> QpControl<Untyped, L> {
    pub(crate) fn attach_multicast(&self, gid: Gid, lid: u16) -> Result<()> {
        self.join_group(gid, lid)
    }

    pub(crate) fn detach_multicast(&self, gid: Gid, lid: u16) -> Result<()> {
        self.0.lock()?.leave_group(&self.0.identity, gid, lid)
    }

    pub(crate) fn modify_paced(&self, changes: &QpChanges, limit: RateLimit) -> Result<()> {
        self.0
            .lock()?
            .modify_paced(&self.0.identity, changes, limit)
    }

    /// Has the kernel judge a move to the reset state that has other attributes. If it agrees,
    /// the halves must be reset next.
    pub(crate) fn begin_reset(&self, changes: &QpChanges) -> Result<()> {
        self.0.lock()?.submit(&self.0.identity, changes)
    }

    /// Destroys the queue pair unless it is in a multicast group. After a failure it still works.
    pub(crate) fn try_close(&self) -> Result<()> {
        match self.0.lock() {
            Ok(mut state) => state.destroy(&self.0.identity),
            Err(_) => Ok(()),
        }
    }

    pub(crate) fn kernel_handle(&self) -> Result<u32> {
        self.0.lock()?.kernel_handle()
    }

    /// The operations that it can post.
    pub(crate) fn ops(&self) -> Ops {
        self.0.identity.ops
    }
}

impl<T: Transport, L: Level> Clone for QpControl<T, L> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.0))
    }
}
