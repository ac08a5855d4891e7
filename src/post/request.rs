//! Send requests. The constructors say which transports have which operations.

use std::marker::PhantomData;

use uverbs_providers::{Bind, Destination, Op, Remote, SendFlags};

use crate::memory::{RKey, RemoteBuf};
use crate::transport::Untyped;
use crate::{AddressHandle, Connected, Level, Rc, Target, Ud, Xrc};

/// A work request for a send queue of transport `T`, carrying the [`Payload`](crate::Payload) `P`.
///
/// It is signalled, and has cookie 0, unless told otherwise.
///
/// ```
/// # use uverbs::{Request, doctest::pair};
/// # let (pool, mut a, mut b) = pair()?;
/// b.qp.post_recv(1, pool.get().unwrap())?;
/// a.qp.post_send(Request::send_with_immediate(b"hello", 42).cookie(7))?;
///
/// assert_eq!(a.cq.wait(None)?.cookie(), 7);
/// assert_eq!(b.cq.wait(None)?.immediate(), Some(42));
/// # Ok::<(), uverbs::Error>(())
/// ```
///
/// What a transport lacks does not compile:
///
/// ```compile_fail,E0308
/// # use uverbs::{memory::*, *};
/// # fn post(qp: &mut QueuePair<Uc>, buffer: BufMut, remote: RemoteBuf) {
/// qp.post_send(Request::read(buffer, remote));
/// # }
/// ```
#[doc(alias = "ibv_send_wr")]
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Request<'a, T, P> {
    pub(crate) header: Header<'a>,
    pub(crate) payload: P,
    transport: PhantomData<T>,
}

/// A request without its payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header<'a> {
    pub(crate) cookie: u64,
    pub(crate) op: Op,
    pub(crate) flags: SendFlags,
    /// The length of the peer's buffer, for operations that have one.
    pub(crate) remote_len: u64,
    pub(crate) to: Destination<&'a AddressHandle>,
}

/// What a [flush](Request::flush) makes sure of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushScope {
    /// Earlier writes to the range are visible to all on the peer.
    Visible,
    /// Earlier writes to the range have reached persistent memory.
    Persistent,
}

impl<'a, T, P> Request<'a, T, P> {
    #[inline(always)]
    pub(crate) fn from_parts(header: Header<'a>, payload: P) -> Self {
        Self {
            header,
            payload,
            transport: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn new(op: Op, payload: P) -> Self {
        let header = Header {
            cookie: 0,
            op,
            flags: SendFlags::SIGNALED,
            remote_len: u64::MAX,
            to: Destination::Peer,
        };
        Self::from_parts(header, payload)
    }

    #[inline(always)]
    pub(crate) fn one_sided(op: impl FnOnce(Remote) -> Op, payload: P, remote: RemoteBuf) -> Self {
        let place = Remote {
            address: remote.addr(),
            rkey: remote.rkey().get(),
        };
        let mut request = Self::new(op(place), payload);
        request.header.remote_len = remote.len() as u64;
        request
    }

    #[inline(always)]
    pub(crate) fn addressed(
        mut self,
        address: &'a AddressHandle,
        qp_number: u32,
        qkey: u32,
    ) -> Self {
        self.header.to = Destination::Datagram {
            address,
            qp_number,
            qkey,
        };
        self
    }

    /// Sets the number that the completion will carry. It need not be unique.
    #[doc(alias = "wr_id")]
    #[inline(always)]
    pub fn cookie(mut self, cookie: u64) -> Self {
        self.header.cookie = cookie;
        self
    }

    /// Asks for no completion if the request succeeds, which saves the adapter work.
    ///
    /// The request keeps its slot until a later one completes. At the safe level its buffers then
    /// come back in a completion that is not [signalled](crate::Completion::is_signaled), and a
    /// queue that would fill up with such requests has the adapter report the last one.
    ///
    /// An EFA reports every request, and refuses such a one.
    #[inline(always)]
    pub fn unsignaled(mut self) -> Self {
        self.header.flags -= SendFlags::SIGNALED;
        self
    }

    /// Wakes a peer that waits for [solicited](crate::CompletionQueue::arm_solicited) completions.
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.header.flags |= SendFlags::SOLICITED;
        self
    }
}

impl<T: Connected, P> Request<'_, T, P> {
    /// Sends a message to the peer's oldest receive.
    #[doc(alias = "IBV_WR_SEND")]
    #[inline(always)]
    pub fn send(payload: P) -> Self {
        Self::new(Op::Send, payload)
    }

    /// Sends a message, and a number that the peer finds in its completion.
    #[inline(always)]
    pub fn send_with_immediate(payload: P, immediate: u32) -> Self {
        Self::new(Op::SendWithImmediate(immediate), payload)
    }

    /// Writes to the start of `remote`, which must be long enough. The peer is not told.
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    #[inline(always)]
    pub fn write(payload: P, remote: RemoteBuf) -> Self {
        Self::one_sided(Op::Write, payload, remote)
    }

    /// Writes to the start of `remote`, then completes the peer's oldest receive with a number.
    #[inline(always)]
    pub fn write_with_immediate(payload: P, remote: RemoteBuf, immediate: u32) -> Self {
        let op = |place| Op::WriteWithImmediate(place, immediate);
        Self::one_sided(op, payload, remote)
    }

    /// Holds the request back until earlier reads and atomics have completed.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.header.flags |= SendFlags::FENCE;
        self
    }
}

impl<T: Connected> Request<'_, T, ()> {
    /// Revokes the key of a type 2 memory window that this queue pair bound.
    #[doc(alias = "IBV_WR_LOCAL_INV")]
    #[inline(always)]
    pub fn invalidate(rkey: RKey) -> Self {
        Self::new(Op::LocalInvalidate(rkey.get()), ())
    }

    #[inline(always)]
    pub(crate) fn bind_window(bind: Bind) -> Self {
        Self::new(Op::Bind(bind), ())
    }
}

impl<P> Request<'_, Rc, P> {
    /// Sends a message, and revokes the key of one of the peer's type 2 memory windows.
    #[doc(alias = "IBV_WR_SEND_WITH_INV")]
    #[inline(always)]
    pub fn send_with_invalidate(payload: P, rkey: RKey) -> Self {
        Self::new(Op::SendWithInvalidate(rkey.get()), payload)
    }

    /// Fetches from the peer's memory.
    ///
    /// Buffers get all of `remote`, which must fit their capacity, and come back with that
    /// length. Raw entries get as many bytes as they cover.
    #[doc(alias = "IBV_WR_RDMA_READ")]
    #[inline(always)]
    pub fn read<L: Level>(target: P, remote: RemoteBuf) -> Self
    where
        P: Target<L>,
    {
        Self::one_sided(Op::Read, target, remote)
    }

    /// Replaces the aligned `u64` at the start of `remote` with `new` if it equals `expected`.
    ///
    /// The old value lands in the first eight bytes of `target`, in native byte order.
    #[doc(alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
    #[inline(always)]
    pub fn compare_swap<L: Level>(target: P, remote: RemoteBuf, expected: u64, new: u64) -> Self
    where
        P: Target<L>,
    {
        let op = |remote| Op::CompareSwap {
            remote,
            compare: expected,
            swap: new,
        };
        Self::one_sided(op, target, remote)
    }

    /// Adds to the aligned `u64` at the start of `remote`, wrapping round.
    ///
    /// The old value lands in the first eight bytes of `target`, in native byte order.
    #[doc(alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
    #[inline(always)]
    pub fn fetch_add<L: Level>(target: P, remote: RemoteBuf, add: u64) -> Self
    where
        P: Target<L>,
    {
        Self::one_sided(|remote| Op::FetchAdd { remote, add }, target, remote)
    }
}

impl<'a, P> Request<'a, Rc, P> {
    /// Makes it a request for an [`Xrc`] queue pair, addressed to the peer's shared receive queue
    /// of this [number](crate::SharedReceiveQueue::number).
    #[doc(alias = "ibv_wr_set_xrc_srqn", alias = "remote_srqn")]
    #[inline(always)]
    pub fn to_srq(mut self, number: u32) -> Request<'a, Xrc, P> {
        self.header.to = Destination::Srq(number);
        Request::from_parts(self.header, self.payload)
    }
}

impl Request<'_, Rc, ()> {
    /// Stores a `u64` at the aligned start of `remote`, so that the peer sees all of it or none.
    #[doc(alias = "IBV_WR_ATOMIC_WRITE")]
    #[inline(always)]
    pub fn atomic_write(remote: RemoteBuf, value: u64) -> Self {
        Self::one_sided(|at| Op::AtomicWrite(at, value.to_ne_bytes()), (), remote)
    }

    /// Completes once earlier writes to `remote` have come as far as `scope` says.
    #[doc(alias = "IBV_WR_FLUSH")]
    pub fn flush(remote: RemoteBuf, scope: FlushScope) -> Self {
        const GLOBAL: u8 = 1 << 0;
        const PERSISTENT: u8 = 1 << 1;
        const RANGE: u8 = 0;
        const WHOLE_REGION: u8 = 1;

        // The wire has 32 bits for the length; the whole region covers a longer range.
        let range = u32::try_from(remote.len());
        let op = |remote| Op::Flush {
            remote,
            len: range.unwrap_or(u32::MAX),
            placement: match scope {
                FlushScope::Visible => GLOBAL,
                FlushScope::Persistent => PERSISTENT,
            },
            selectivity: range.map_or(WHOLE_REGION, |_| RANGE),
        };
        Self::one_sided(op, (), remote)
    }
}

impl<'a, P> Request<'a, Ud, P> {
    /// Sends a datagram to the queue pair `qp_number` at `address`, which expects `qkey`.
    ///
    /// The queue keeps the address alive for as long as the adapter needs it.
    #[inline(always)]
    pub fn send_to(payload: P, address: &'a AddressHandle, qp_number: u32, qkey: u32) -> Self {
        Self::new(Op::Send, payload).addressed(address, qp_number, qkey)
    }

    /// Adds a number that the peer finds in its completion.
    #[inline(always)]
    pub fn with_immediate(mut self, immediate: u32) -> Self {
        self.header.op = Op::SendWithImmediate(immediate);
        self
    }
}

impl<'a, P> Request<'a, Untyped, P> {
    /// Any request.
    #[inline(always)]
    pub(crate) fn untyped(
        op: Op,
        flags: SendFlags,
        payload: P,
        to: Destination<&'a AddressHandle>,
    ) -> Self {
        let mut request = Self::new(op, payload);
        request.header.flags = flags;
        request.header.to = to;
        request
    }
}
