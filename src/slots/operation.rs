//! The kinds of work request, as slots record them and completions report them.

use uverbs_providers::Op;

/// What a completed request was. The discriminants are those of C's `ibv_wc_opcode`.
#[doc(alias = "ibv_wc_opcode")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Operation {
    /// A send of any kind.
    Send = 0,
    /// An RDMA write, with or without immediate data.
    Write = 1,
    /// An RDMA read.
    Read = 2,
    /// An atomic compare-and-swap.
    CompareSwap = 3,
    /// An atomic fetch-and-add.
    FetchAdd = 4,
    /// The binding of a memory window.
    Bind = 5,
    /// The revoking of a local key.
    Invalidate = 6,
    /// A flush of the peer's memory.
    Flush = 8,
    /// An atomic write.
    AtomicWrite = 9,
    /// A receive.
    Recv = 128,
    /// A receive that the peer's write with immediate data used up. Its buffers come back empty.
    RecvWrite = 129,
}

impl Operation {
    #[inline(always)]
    pub(crate) fn of(op: &Op) -> Self {
        match op {
            Op::Send | Op::SendWithImmediate(_) | Op::SendWithInvalidate(_) => Self::Send,
            Op::Write(_) | Op::WriteWithImmediate(..) => Self::Write,
            Op::Read(_) => Self::Read,
            Op::CompareSwap { .. } => Self::CompareSwap,
            Op::FetchAdd { .. } => Self::FetchAdd,
            Op::Bind(_) => Self::Bind,
            Op::LocalInvalidate(_) => Self::Invalidate,
            Op::Flush { .. } => Self::Flush,
            Op::AtomicWrite(..) => Self::AtomicWrite,
        }
    }

    /// Whether the request was on a receive queue.
    #[inline]
    pub fn is_recv(self) -> bool {
        matches!(self, Self::Recv | Self::RecvWrite)
    }
}
