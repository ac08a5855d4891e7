//! A work request as a provider sees it: already checked against the queue's limits.

use crate::AnyAddress;

/// A stretch of registered memory, laid out as C's `ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Segment {
    /// The address under which the adapter knows the first byte.
    pub address: u64,
    /// The length. Zero is allowed here; a provider leaves such a segment out of the WQE.
    pub len: u32,
    /// The region's local key.
    pub lkey: u32,
}

impl Segment {
    /// Whether it goes into a WQE as it is. To the adapters a length of zero means 2 GiB, and the
    /// top bit of a length marks inline data.
    #[inline(always)]
    pub fn is_ordinary(&self) -> bool {
        self.len.cast_signed() > 0
    }
}

/// A scatter/gather list.
#[derive(Clone, Copy, Debug)]
pub enum Segments<'a> {
    /// By value, so that it can stay in registers.
    One(Segment),
    /// Any number.
    List(&'a [Segment]),
}

/// Runs `$body` with `$segment` bound to each of `$segments`. Unlike an iterator's or a closure's,
/// its code for one segment is sure to have no loop and no call.
#[macro_export]
macro_rules! for_each_segment {
    ($segment:pat in $segments:expr => $body:expr) => {
        match $segments {
            $crate::Segments::One($segment) => $body,
            $crate::Segments::List(list) => {
                for &$segment in list {
                    $body
                }
            }
        }
    };
}

/// A request's local data.
#[derive(Clone, Copy, Debug)]
pub enum Data<'a> {
    /// The adapter reads or writes these segments.
    Segments(Segments<'a>),
    /// These bytes are copied into the WQE.
    Inline(&'a [u8]),
    /// The bytes at these addresses are copied into the WQE; the keys are ignored.
    InlineSegments(&'a [Segment]),
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Its address under `rkey`.
    pub address: u64,
    /// The key that the peer gave out.
    pub rkey: u32,
}

/// Binds a memory window to part of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bind {
    /// The window's key before the bind.
    pub window_rkey: u32,
    /// Its key after the bind.
    pub new_rkey: u32,
    /// Whether the window is of type 2, and so tied to this QP.
    pub tied_to_qp: bool,
    /// The region's local key.
    pub region_lkey: u32,
    /// The first byte's address in the region.
    pub address: u64,
    /// The window's length; zero unbinds.
    pub len: u64,
    /// The rights, as the kernel's access flags.
    pub access: u32,
}

/// What a send request does. Immediate data and atomic operands are in host order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the verbs' own names")]
#[repr(u8)]
pub enum Op {
    Send,
    SendWithImmediate(u32),
    SendWithInvalidate(u32),
    Write(Remote),
    WriteWithImmediate(Remote, u32),
    Read(Remote),
    CompareSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    FetchAdd {
        remote: Remote,
        add: u64,
    },
    LocalInvalidate(u32),
    Bind(Bind),
    AtomicWrite(Remote, [u8; 8]),
    /// `placement` and `selectivity` are the kernel's flush type and level.
    Flush {
        remote: Remote,
        len: u32,
        placement: u8,
        selectivity: u8,
    },
}

bitflags::bitflags! {
    /// A set of send operations, with the values of C's `ibv_qp_create_send_ops_flags`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Ops: u16 {
        /// [`Op::Write`].
        const WRITE = 1 << 0;
        /// [`Op::WriteWithImmediate`].
        const WRITE_WITH_IMMEDIATE = 1 << 1;
        /// [`Op::Send`].
        const SEND = 1 << 2;
        /// [`Op::SendWithImmediate`].
        const SEND_WITH_IMMEDIATE = 1 << 3;
        /// [`Op::Read`].
        const READ = 1 << 4;
        /// [`Op::CompareSwap`].
        const COMPARE_SWAP = 1 << 5;
        /// [`Op::FetchAdd`].
        const FETCH_ADD = 1 << 6;
        /// [`Op::LocalInvalidate`].
        const LOCAL_INVALIDATE = 1 << 7;
        /// [`Op::Bind`].
        const BIND = 1 << 8;
        /// [`Op::SendWithInvalidate`].
        const SEND_WITH_INVALIDATE = 1 << 9;
        /// [`Op::Flush`].
        const FLUSH = 1 << 11;
        /// [`Op::AtomicWrite`].
        const ATOMIC_WRITE = 1 << 12;
    }

    /// How a send request is carried out, with the values of C's `ibv_send_flags`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SendFlags: u8 {
        /// Wait for earlier reads and atomics.
        const FENCE = 1 << 0;
        /// Write a CQE on success too.
        const SIGNALED = 1 << 1;
        /// Raise the peer's solicited event.
        const SOLICITED = 1 << 2;
    }
}

impl Op {
    /// This operation's member of [`Ops`].
    #[inline(always)]
    pub fn flag(&self) -> Ops {
        match self {
            Self::Send => Ops::SEND,
            Self::SendWithImmediate(_) => Ops::SEND_WITH_IMMEDIATE,
            Self::SendWithInvalidate(_) => Ops::SEND_WITH_INVALIDATE,
            Self::Write(_) => Ops::WRITE,
            Self::WriteWithImmediate(..) => Ops::WRITE_WITH_IMMEDIATE,
            Self::Read(_) => Ops::READ,
            Self::CompareSwap { .. } => Ops::COMPARE_SWAP,
            Self::FetchAdd { .. } => Ops::FETCH_ADD,
            Self::LocalInvalidate(_) => Ops::LOCAL_INVALIDATE,
            Self::Bind(_) => Ops::BIND,
            Self::AtomicWrite(..) => Ops::ATOMIC_WRITE,
            Self::Flush { .. } => Ops::FLUSH,
        }
    }
}

/// Where a send request goes. `A` is a reference to an address.
#[derive(Clone, Copy, Debug)]
pub enum Destination<A> {
    /// To the QP that this one is connected to.
    Peer,
    /// To any QP, as a datagram.
    Datagram {
        /// The path.
        address: A,
        /// The peer's QP number.
        qp_number: u32,
        /// The peer's Q_Key.
        qkey: u32,
    },
    /// To the peer's XRC shared receive queue with this number.
    Srq(u32),
}

/// One send request.
#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    /// What to do.
    pub op: Op,
    /// How.
    pub flags: SendFlags,
    /// With which local bytes.
    pub data: Data<'a>,
    /// To whom, in the form that the service type takes.
    pub destination: Destination<&'a AnyAddress>,
}
