//! The options of a new queue pair.

use uverbs_abi::verbs::QpCreateFlags;
use uverbs_providers::{Ops, QpSize, Service, ThreadDomain};

use super::QueuePair;
use super::binding::Binding;
use crate::transport::Untyped;
use crate::{
    CqHandle, Level, ObjectId, ProtectionDomain, Raw, Rc, Result, Safe, SrqHandle, Transport,
};

/// The options of a new [`QueuePair`], from [`ProtectionDomain::qp_builder`].
///
/// ```
/// # use uverbs::{Ud, emulator::{Emulator, Model}};
/// # let context = Emulator::new(Model::Mlx5)?.open()?;
/// let (pd, cq) = (context.alloc_pd()?, context.create_cq(1024)?);
/// let qp = pd.qp_builder(&cq).recv_depth(512).max_inline(256).build::<Ud>()?;
/// assert_eq!(qp.limits().recv_depth, 512);
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_qp_init_attr")]
#[derive(Debug)]
#[must_use]
pub struct QpBuilder<L: Level = Safe> {
    pub(super) pd: ProtectionDomain,
    /// An XRC target has no CQs.
    pub(super) send_cq: Option<CqHandle<L>>,
    pub(super) recv_cq: Option<CqHandle<L>>,
    pub(super) srq: Option<SrqHandle<L>>,
    pub(super) size: QpSize,
    pub(super) binding: Binding,
    pub(super) scatter_to_cqe: bool,
    pub(super) scatter_answers: bool,
    pub(super) thread: Option<ThreadDomain>,
    pub(super) stay_in_reset: bool,
    pub(super) signal_all: bool,
    pub(super) untyped: bool,
    pub(super) send_ops: Ops,
    pub(super) create_flags: QpCreateFlags,
}

impl ProtectionDomain {
    /// Makes a reliable queue pair with the [builder](Self::qp_builder)'s defaults.
    #[doc(alias = "ibv_create_qp")]
    pub fn create_qp<L: Level>(&self, cq: &impl AsRef<CqHandle<L>>) -> Result<QueuePair<Rc, L>> {
        self.qp_builder(cq).build()
    }

    /// Starts on a queue pair that reports to `cq`, and has its level.
    #[doc(alias = "ibv_create_qp_ex")]
    pub fn qp_builder<L: Level>(&self, cq: &impl AsRef<CqHandle<L>>) -> QpBuilder<L> {
        QpBuilder::new(self, Some(cq.as_ref()))
    }
}

impl<L: Level> QpBuilder<L> {
    pub(super) fn new(pd: &ProtectionDomain, cq: Option<&CqHandle<L>>) -> Self {
        Self {
            pd: pd.clone(),
            send_cq: cq.cloned(),
            recv_cq: cq.cloned(),
            srq: None,
            size: QpSize {
                max_send_wr: 128,
                max_recv_wr: 128,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline: 64,
            },
            binding: Binding::new(),
            scatter_to_cqe: false,
            scatter_answers: false,
            thread: None,
            stay_in_reset: false,
            signal_all: false,
            untyped: false,
            send_ops: Ops::all(),
            create_flags: QpCreateFlags::empty(),
        }
    }

    /// Has receives report to another CQ than sends.
    pub fn recv_cq(mut self, cq: &impl AsRef<CqHandle<L>>) -> Self {
        self.recv_cq = Some(cq.as_ref().clone());
        self
    }

    /// Takes receives from a shared queue, and not from one of its own.
    pub fn srq(mut self, srq: &impl AsRef<SrqHandle<L>>) -> Self {
        self.srq = Some(srq.as_ref().clone());
        self
    }

    /// The number of send requests that can be outstanding. The default is 128.
    #[doc(alias = "max_send_wr")]
    pub fn send_depth(mut self, depth: u32) -> Self {
        self.size.max_send_wr = depth;
        self
    }

    /// The number of receive requests that can be outstanding. The default is 128.
    #[doc(alias = "max_recv_wr")]
    pub fn recv_depth(mut self, depth: u32) -> Self {
        self.size.max_recv_wr = depth;
        self
    }

    /// The least number of buffers or entries that a send request may have. The default is 1.
    pub fn max_send_sge(mut self, count: u32) -> Self {
        self.size.max_send_sge = count;
        self
    }

    /// The least number of buffers or entries that a receive request may have. The default is 1.
    pub fn max_recv_sge(mut self, count: u32) -> Self {
        self.size.max_recv_sge = count;
        self
    }

    /// Accepts this many bytes of inline data on any device, up to 65,536. The default is 64.
    ///
    /// What the adapter cannot take in the request itself is copied to a registered bounce
    /// buffer, of which there is then one for each slot of the send queue.
    #[doc(alias = "max_inline_data")]
    pub fn max_inline(mut self, bytes: u32) -> Self {
        self.size.max_inline = bytes;
        self
    }

    /// The local port. The default is the first that is active.
    pub fn port(mut self, port: u8) -> Self {
        self.binding.port = Some(port);
        self
    }

    /// The entry of the port's GID table to send from. The default is
    /// [`Context::default_gid`](crate::Context::default_gid).
    pub fn gid_index(mut self, index: u32) -> Self {
        self.binding.gid_index = Some(index);
        self
    }

    /// The entry of the port's partition table. The default is 0.
    pub fn pkey_index(mut self, index: u16) -> Self {
        self.binding.pkey_index = index;
        self
    }

    /// The key that incoming datagrams must carry. The default is [`DEFAULT_QKEY`](crate::DEFAULT_QKEY).
    pub fn qkey(mut self, qkey: u32) -> Self {
        self.binding.qkey = qkey;
        self
    }

    /// Lets an adapter that can deliver small messages inside their completions, which saves it
    /// a write to memory. Polling copies them out, so the CPU must be able to reach every buffer.
    pub fn scatter_to_cqe(mut self) -> Self {
        self.scatter_to_cqe = true;
        self
    }

    /// Leaves the queue pair in the reset state, for those who [`modify`](crate::QpControl::modify) it.
    pub fn stay_in_reset(mut self) -> Self {
        self.stay_in_reset = true;
        self
    }

    /// Makes the queue pair. Receives can be posted at once, and a datagram queue pair is ready.
    pub fn build<T: Transport>(&self) -> Result<QueuePair<T, L>> {
        const { assert!(T::TYPED, "an untyped queue pair comes from build_untyped") };
        let qp = self.assemble(T::SERVICE, self.make_with_fallback(T::SERVICE)?)?;
        if !self.stay_in_reset {
            qp.init()?;
        }
        Ok(qp)
    }
}

impl QpBuilder<Raw> {
    /// Like `scatter_to_cqe`, and for reads and atomics although some requests are unsignalled.
    pub(crate) fn scatter_answers_to_cqe(mut self) -> Self {
        self.scatter_answers = true;
        self.scatter_to_cqe()
    }

    pub(crate) fn thread_domain(mut self, thread: Option<ThreadDomain>) -> Self {
        self.thread = thread;
        self
    }

    /// Sizes the WQEs for these operations only.
    pub(crate) fn send_ops(mut self, ops: Ops) -> Self {
        self.send_ops = ops;
        self
    }

    pub(crate) fn create_flags(mut self, flags: QpCreateFlags) -> Self {
        self.create_flags = flags;
        self
    }

    /// Makes a queue pair in the reset state, with all that the adapter grants.
    pub(crate) fn build_untyped(
        mut self,
        service: Service,
        signal_all: bool,
    ) -> Result<QueuePair<Untyped, Raw>> {
        (self.signal_all, self.untyped) = (signal_all, true);
        let id = ObjectId::next();
        let made = self.make(id, service, self.checked_size(service)?)?;
        self.assemble(service, (id, made))
    }
}

impl<L: Level> Clone for QpBuilder<L> {
    fn clone(&self) -> Self {
        Self {
            pd: self.pd.clone(),
            send_cq: self.send_cq.clone(),
            recv_cq: self.recv_cq.clone(),
            srq: self.srq.clone(),
            thread: self.thread.clone(),
            ..*self
        }
    }
}
