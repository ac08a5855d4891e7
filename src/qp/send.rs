//! The send half of a queue pair.

#![allow(unsafe_code)]

use std::mem;

use uverbs_providers::{AnySendRing, Mlx5, Mthca, Provider, outlined};

use crate::post::{Payload, PostError, Request, Sender};
use crate::slots::{Producer, SendSlot};
use crate::transport::Untyped;
use crate::{Level, QpControl, Raw, Rc, Result, Safe, Transport};

/// The send half of a [`QueuePair`](crate::QueuePair). It can move to a thread of its own.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct SendQueue<T: Transport = Rc, L: Level = Safe> {
    sender: Sender<L>,
    control: QpControl<T, L>,
}

impl<T: Transport, L: Level> SendQueue<T, L> {
    pub(crate) fn new(sender: Sender<L>, control: QpControl<T, L>) -> Self {
        Self { sender, control }
    }

    /// Starts a batch: many requests, one doorbell.
    #[inline(always)]
    pub fn batch(&mut self) -> SendBatch<'_, T, L> {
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
        &self.sender.writer.ring
    }

    /// Stages a request, and with `RING` posts it. Each adapter's quick way is inlined, and what
    /// that declines takes a call.
    ///
    /// # Safety
    /// At the raw level, as for `post`.
    #[inline(always)]
    unsafe fn submit<const RING: bool, P: Payload<L>>(
        &mut self,
        request: Request<'_, T, P>,
    ) -> Result<(), PostError<P::Returned>> {
        let (header, sender) = (request.header, &mut self.sender);
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            match sender.writer.ring {
                AnySendRing::Mlx5(_) => sender.try_quickly::<Mlx5, RING, T, P>(request),
                _ => sender.try_quickly::<Mthca, RING, T, P>(request),
            }
        };
        let Err(payload) = outcome else { return Ok(()) };
        let request = Request::<T, P>::from_parts(header, payload);
        outlined(move || {
            // SAFETY: the caller's promise.
            unsafe { self.sender.stage(request) }.map_err(PostError::returned)?;
            if RING {
                self.ring_or_abort();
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

    /// # Safety
    /// The queue pair is in the reset state.
    pub(crate) unsafe fn reset(&mut self, slots: Producer<SendSlot<L::Held>>) {
        // SAFETY: the caller's promise.
        unsafe { self.sender.reset(slots) };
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
    /// [`scatter_to_cqe`](crate::QpBuilder::scatter_to_cqe), the poller does the writing: the
    /// entries' addresses must then be pointers, valid until the CQ's first poll after that.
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

/// A batch in steps that borrow nothing, as C's `ibv_wr_*` calls need it.
impl SendQueue<Untyped, Raw> {
    /// Writes a request's WQE.
    ///
    /// # Safety
    /// As for [`post`](Self::post). Inline pieces are readable, and an address handle outlives
    /// its requests.
    #[inline(always)]
    pub(crate) unsafe fn stage<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> Result<(), PostError<P::Returned>> {
        // SAFETY: the caller's promise.
        unsafe { self.sender.stage(request) }.map_err(PostError::returned)
    }

    /// Stages a common request on provider `A`, or with `ALONE` posts it, and says whether it did.
    ///
    /// # Safety
    /// As for [`stage`](Self::stage).
    #[inline(always)]
    pub(crate) unsafe fn try_quickly<A: Provider, const ALONE: bool, P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.sender.try_quickly::<A, ALONE, _, _>(request) }.is_ok()
    }

    /// Announces the staged requests.
    #[inline(always)]
    pub(crate) fn ring(&mut self) -> Result<()> {
        Ok(self.sender.ring()?)
    }

    /// Forgets the staged requests.
    pub(crate) fn unstage(&mut self) {
        self.sender.unstage();
    }
}

impl<T: Transport, L: Level> Drop for SendQueue<T, L> {
    fn drop(&mut self) {
        // The other handles may keep the queue pair going, with requests still in flight.
        self.control.keep(mem::take(&mut self.sender.writer.lent));
    }
}

/// Send requests that share one doorbell, which rings when the batch is dropped.
///
/// A request that is refused leaves those before it in the batch.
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
        // SAFETY: this is not the raw level.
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
