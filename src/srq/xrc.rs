//! The shared receive queues of an XRC domain. Each reports to a CQ of its own choice.

use super::SharedReceiveQueue;
use crate::{CqHandle, Level, ProtectionDomain, Result, XrcDomain};

/// What an XRC queue has beyond a plain one.
#[derive(Debug)]
pub(super) struct XrcParts<L: Level> {
    pub(super) domain: XrcDomain,
    pub(super) cq: CqHandle<L>,
    /// The kernel's number for it.
    pub(super) number: u32,
}

impl XrcDomain {
    /// Makes a shared receive queue for `depth` requests of `max_sge` buffers each, which reports
    /// to `cq` and has its level.
    ///
    /// Its buffers, and the memory that requests to it may read or write, are those of `pd`.
    #[doc(alias = "ibv_create_srq_ex")]
    pub fn create_srq<L: Level>(
        &self,
        pd: &ProtectionDomain,
        cq: &impl AsRef<CqHandle<L>>,
        depth: u32,
        max_sge: u32,
    ) -> Result<SharedReceiveQueue<L>> {
        let (domain, cq) = (self.clone(), cq.as_ref().clone());
        self.context()
            .check_same("the protection domain", pd.context())?;
        self.context().check_same("the CQ", cq.context())?;
        let parts = XrcParts {
            domain,
            cq,
            number: 0,
        };
        SharedReceiveQueue::new(pd, depth, max_sge, Some(parts))
    }
}

impl<L: Level> SharedReceiveQueue<L> {
    /// The number by which a peer's requests [name](crate::Request::to_srq) it, if it belongs to an
    /// [`XrcDomain`].
    #[doc(alias = "ibv_get_srq_num")]
    pub fn number(&self) -> Option<u32> {
        self.handle.xrc_number()
    }
}
