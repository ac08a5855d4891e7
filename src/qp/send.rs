//! The send half of a queue pair.

#![allow(unsafe_code)]

use uverbs_providers::{AnySendRing, Provider, dispatch, outlined};

use crate::post::{Payload, PostError, Request, Sender, declined};
use crate::transport::may_carry;
use crate::{Level, QpControl, Raw, Rc, Result, Safe, Transport};

/// The send half of a [`QueuePair`](crate::QueuePair). It can move to a thread of its own.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct SendQueue<T: Transport = Rc, L: Level = Safe> {
    pub(crate) sender: Sender<L>,
    control: QpControl<T, L>,
}

impl<T: Transport, L: Level> SendQueue<T, L> {
    pub(crate) fn new(sender: Sender<L>, control: QpControl<T, L>) -> Self {
        Self { sender, control }
    }

    /// Starts a batch: many requests, one doorbell.
    #[inline(always)]
    pub fn batch(&mut self) -> SendBatch<'_, T, L> {
        self.sender.make_room::<T>();
        SendBatch(self)
    }

    /// How many more requests fit before completions have to be polled.
    #[inline]
    pub fn free_slots(&self) -> u32 {
        self.sender.slots.free()
    }

    /// The queue pair's control handle.
    pub fn control(&self) -> &QpControl<T, L> {
        &self.control
    }

    pub(crate) fn for_provider(&self) -> &AnySendRing {
        &self.sender.ring
    }

    /// Stages a request, and with `RING` posts it. Each provider's fast path is inlined, and what
    /// that declines takes a call.
    ///
    /// # Safety
    /// At the raw level, as for `post`. Without `RING`, it is called through a batch, which has
    /// made room for its first request. Each request makes room for the next.
    #[inline(always)]
    unsafe fn submit<const RING: bool, P: Payload<L>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        let (header, sender) = (request.header, &mut self.sender);
        let outcome = dispatch!(AnySendRing, sender.ring, A if may_carry::<T>(A::QUIRKS) => {
            // SAFETY: the caller's promise.
            unsafe { sender.try_fast::<A, RING, T, P>(request) }
        }, else => declined(request.payload));
        let Err(payload) = outcome else { return Ok(()) };
        let request = Request::<T, P>::from_parts(header, payload);
        outlined(move || {
            // SAFETY: the caller's promise.
            unsafe { self.sender.stage(request) }.map_err(PostError::returned)?;
            match RING {
                true => self.ring_or_abort(),
                false => self.sender.make_room::<T>(),
            }
            Ok(())
        })
    }

    /// Only a software device's doorbell can fail. The requests are in the ring by then, so they
    /// fail as posted requests do: through the CQ.
    #[inline(never)]
    fn ring_or_abort(&mut self) {
        if let Err(cause) = self.sender.ring() {
            self.control.abort_after(cause);
        }
    }
}

impl<T: Transport> SendQueue<T, Safe> {
    /// Posts one request. The queue keeps its buffers until the CQ hands them back.
    ///
    /// A buffer that was posted is out of reach:
    ///
    /// ```compile_fail,E0382
    /// # fn post(queue: &mut uverbs::SendQueue, mut buffer: uverbs::memory::BufMut) {
    /// queue.post(uverbs::Request::send(buffer));
    /// buffer[0] = 1;
    /// # }
    /// ```
    ///
    /// and a borrowed one cannot be posted:
    ///
    /// ```compile_fail,E0277
    /// # fn post(queue: &mut uverbs::SendQueue, mut buffer: uverbs::memory::BufMut) {
    /// queue.post(uverbs::Request::send(&mut buffer));
    /// # }
    /// ```
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post<P: Payload<Safe>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: this is not the raw level.
        unsafe { self.submit::<true, P>(request) }
    }
}

impl<T: Transport> SendQueue<T, Raw> {
    /// Posts one request.
    ///
    /// # Safety
    ///
    /// Until the request has retired, the memory of its entries stays registered and mapped,
    /// nothing writes what the adapter reads, and nothing reads or writes what it writes.
    ///
    /// A request retires when its completion, or a later one of this queue, is polled, or when
    /// the queue pair was aborted, reset or closed. With
    /// [`scatter_to_cqe`](crate::QpBuilder::scatter_to_cqe), the library does the writing, so the
    /// entries' addresses must then be pointers.
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub unsafe fn post<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.submit::<true, P>(request) }
    }
}

impl<T: Transport, L: Level> Drop for SendQueue<T, L> {
    fn drop(&mut self) {
        // The other handles may keep the queue pair going, with requests still in flight.
        self.control.keep(self.sender.take_retained());
    }
}

/// Send requests that share one doorbell, which rings when the batch is dropped.
///
/// A request that is refused leaves those before it in the batch. An EFA takes only so many
/// requests for one doorbell, so there a long batch starts to leave before it ends.
///
/// ```
/// # use uverbs::{Request, doctest::pair};
/// # let (pool, mut a, mut b) = pair()?;
/// # for _ in 0..3 { b.qp.post_recv(0, pool.get().unwrap())?; }
/// let mut batch = a.qp.send_queue().batch();
/// batch.push(Request::send(b"one").unsignaled())?;
/// batch.push(Request::send(b"two").unsignaled())?;
/// batch.push(Request::send(b"three").cookie(3))?;
/// batch.ring();
///
/// assert_eq!(a.cq.wait(None)?.cookie(), 3);
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Debug)]
pub struct SendBatch<'q, T: Transport = Rc, L: Level = Safe>(&'q mut SendQueue<T, L>);

impl<T: Transport, L: Level> SendBatch<'_, T, L> {
    /// Ends the batch, as dropping it does.
    #[inline(always)]
    pub fn ring(self) {}
}

impl<T: Transport> SendBatch<'_, T, Safe> {
    /// Adds a request.
    #[inline(always)]
    pub fn push<P: Payload<Safe>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: this is a batch, and not of the raw level.
        unsafe { self.0.submit::<false, P>(request) }
    }
}

impl<T: Transport> SendBatch<'_, T, Raw> {
    /// Adds a request.
    ///
    /// # Safety
    /// As for a raw [`SendQueue`]'s `post`.
    #[inline(always)]
    pub unsafe fn push<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.0.submit::<false, P>(request) }
    }
}

impl<T: Transport, L: Level> Drop for SendBatch<'_, T, L> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.ring_or_abort();
    }
}
