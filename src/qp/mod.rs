//! Queue pairs.

#![allow(
    unsafe_code,
    reason = "only to pass the raw level's posts on, and to reset the rings"
)]

mod attributes;
mod binding;
mod builder;
mod connect;
mod control;
mod create;
mod endpoint;
mod explain;
mod identity;
mod last_wqe;
mod lifecycle;
mod multicast;
mod options;
mod recv;
pub(crate) mod registry;
mod reply;
mod send;
mod srd;
mod window;
mod xrc_target;

use std::ops::Deref;

pub use attributes::{QpAttributes, QpChanges, QpLimits, QpState};
pub use binding::DEFAULT_QKEY;
pub use builder::QpBuilder;
pub(crate) use connect::read_limit;
pub use control::QpControl;
pub use endpoint::Endpoint;
pub use multicast::MULTICAST_QP_NUMBER;
pub use options::ConnectOptions;
pub use recv::{RecvBatch, RecvQueue};
pub use reply::GRH_LEN;
pub use send::{SendBatch, SendQueue};
pub use srd::SrdPeer;
pub use xrc_target::XrcTarget;

use crate::{Error, ErrorKind, Level, Payload, PostError, Raw, Rc, Request, Result};
use crate::{Refused, Safe, Target, Transport};

type Halves<T, L> = (SendQueue<T, L>, RecvQueue<T, L>);

/// A send queue and a receive queue, with the transport `T` between them and a peer's.
///
/// It dereferences to its [`QpControl`], which connects, queries and aborts it. It is destroyed
/// when both halves and all control handles are gone, or by [`close`](Self::close). Requests that
/// are outstanding then come back through the CQ as [`Cancelled`](crate::Status::Cancelled).
///
/// ```
/// # let (pool, mut a, mut b) = uverbs::doctest::pair()?;
/// use uverbs::{Request, Status};
///
/// b.qp.post_recv(1, pool.get().unwrap())?;
/// b.qp.post_recv(2, pool.get().unwrap())?;
/// a.qp.post_send(Request::send(b"hello"))?;
/// assert_eq!(b.cq.wait(None)?.byte_len(), 5);
///
/// b.qp.close()?;
/// let unused = b.cq.wait(None)?;
/// assert_eq!((unused.cookie(), unused.status()), (2, Status::Cancelled));
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_qp")]
#[derive(Debug)]
pub struct QueuePair<T: Transport = Rc, L: Level = Safe> {
    send: SendQueue<T, L>,
    recv: RecvQueue<T, L>,
}

impl<T: Transport, L: Level> QueuePair<T, L> {
    /// The send half, for batches and free slots.
    #[inline]
    pub fn send_queue(&mut self) -> &mut SendQueue<T, L> {
        &mut self.send
    }

    /// The receive half, for batches and free slots.
    #[inline]
    pub fn recv_queue(&mut self) -> &mut RecvQueue<T, L> {
        &mut self.recv
    }

    /// The control handle, which can be cloned for other threads.
    pub fn control(&self) -> &QpControl<T, L> {
        self.send.control()
    }

    /// Parts the halves, so that two threads can post at once.
    pub fn split(self) -> (SendQueue<T, L>, RecvQueue<T, L>) {
        (self.send, self.recv)
    }

    /// Puts halves together again. Those of different queue pairs come back with the error.
    pub fn join(
        send: SendQueue<T, L>,
        recv: RecvQueue<T, L>,
    ) -> Result<Self, Refused<Halves<T, L>>> {
        let (send, recv) = Refused::unless((send, recv), |(send, recv)| check_pair(send, recv))?;
        Ok(Self { send, recv })
    }

    /// Returns the queue pair to the reset state, from which it can be connected anew.
    ///
    /// Completions that were not polled yet are dropped. At the safe level, outstanding requests
    /// come back through the CQ as [`Cancelled`](crate::Status::Cancelled).
    pub fn reset(&mut self) -> Result<()> {
        Self::reset_halves(&mut self.send, &mut self.recv)
    }

    /// Nothing can be posted meanwhile, since both halves are borrowed.
    pub(crate) fn reset_halves(
        send: &mut SendQueue<T, L>,
        recv: &mut RecvQueue<T, L>,
    ) -> Result<()> {
        check_pair(send, recv)?;
        let control = send.control().clone();
        control.shared().reset(|sends, receives| {
            // SAFETY: this runs in the reset state, and under the lock that guards the state.
            unsafe {
                send.sender.reset(sends);
                recv.receiver.reset(receives);
            }
        })
    }

    /// Destroys the queue pair now, even if control handles remain, and reports a failure that
    /// dropping it would not.
    #[doc(alias = "ibv_destroy_qp")]
    pub fn close(self) -> Result<()> {
        self.shared().leave_groups_and_destroy()
    }
}

fn check_pair<T: Transport, L: Level>(
    send: &SendQueue<T, L>,
    recv: &RecvQueue<T, L>,
) -> Result<()> {
    if send.control().id() != recv.control().id() {
        let message = "the send and receive queues belong to different queue pairs";
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

impl<T: Transport> QueuePair<T, Safe> {
    /// Posts one request. The queue keeps its buffers until the CQ hands them back.
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post_send<P: Payload<Safe>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        self.send.post(request)
    }

    /// Offers the whole capacity of `target` for one message.
    ///
    /// The completion carries `cookie`, and gives the target back with the message's length.
    #[doc(alias = "ibv_post_recv")]
    #[inline(always)]
    pub fn post_recv<P: Target<Safe>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        self.recv.post(cookie, target)
    }
}

impl<T: Transport> QueuePair<T, Raw> {
    /// Posts one request.
    ///
    /// # Safety
    /// As for a raw [`SendQueue`]'s `post`.
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub unsafe fn post_send<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.send.post(request) }
    }

    /// Offers `target` for one message. The completion carries `cookie`.
    ///
    /// # Safety
    /// As for a raw [`RecvQueue`]'s `post`.
    #[doc(alias = "ibv_post_recv")]
    #[inline(always)]
    pub unsafe fn post_recv<P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.recv.post(cookie, target) }
    }
}

impl<T: Transport, L: Level> Deref for QueuePair<T, L> {
    type Target = QpControl<T, L>;

    fn deref(&self) -> &Self::Target {
        self.control()
    }
}
