//! Completion queues.

mod builder;
mod channel;
mod handle;

use std::time::{Duration, Instant};

use uverbs_providers::{CompletionRing, dispatch};

pub use builder::CqBuilder;
pub use channel::CompletionChannel;
pub use handle::CqHandle;

use crate::poll::Reader;
use crate::sys::memlock::pinning_rings;
use crate::{Completion, Error, ErrorKind, Level, ObjectId, Result, Safe, command};

/// Where the work queues of any number of queue pairs report, from any threads.
///
/// Polling takes `&mut self`. It allocates nothing, and takes a lock only just after one of the
/// queue pairs was made or ended. To make queue pairs while another thread polls, keep a
/// [`CqHandle`].
///
/// Give it room for every completion that can be outstanding. If it overruns, the context gets an
/// asynchronous event, and reading that event aborts the CQ's queue pairs.
///
/// ```
/// # use uverbs::{Request, doctest::pair};
/// # let (pool, mut a, mut b) = pair()?;
/// b.qp.post_recv(1, pool.get().unwrap())?;
/// assert!(b.cq.poll().is_none());
///
/// a.qp.post_send(Request::send(b"hello"))?;
/// let received = b.cq.wait(None)?;
/// received.check()?;
/// assert_eq!((received.cookie(), received.byte_len()), (1, 5));
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_cq")]
#[derive(Debug)]
#[repr(C, align(64))]
pub struct CompletionQueue<L: Level = Safe> {
    pub(crate) reader: Reader<L>,
    capacity: u32,
    handle: CqHandle<L>,
}

impl<L: Level> CompletionQueue<L> {
    /// The next completion, if there is one.
    #[doc(alias = "ibv_poll_cq")]
    #[inline(always)]
    #[must_use = "this may be a failure, or bring buffers back"]
    pub fn poll(&mut self) -> Option<Completion<L>> {
        self.reader.next()
    }

    /// Passes up to `max` completions to `each`, and returns how many there were.
    #[inline(always)]
    pub fn poll_each(&mut self, max: usize, mut each: impl FnMut(Completion<L>)) -> usize {
        let mut count = 0;
        // Each CQE is handed back first, or requests that `each` posts could overrun the ring.
        while count < max
            && let Some(completion) = self.poll()
        {
            each(completion);
            count += 1;
        }
        count
    }

    /// Waits for the next completion, for ever or until [`TimedOut`](ErrorKind::TimedOut).
    ///
    /// A CQ with [its own channel](CqBuilder::own_channel) sleeps. Any other polls and yields.
    /// Another thread can end the wait with [`CqHandle::wake`].
    /// The completion may be a failed one: see [`Completion::check`].
    pub fn wait(&mut self, timeout: impl Into<Option<Duration>>) -> Result<Completion<L>> {
        let timeout = timeout.into();
        let mut start = None;
        loop {
            if let Some(completion) = self.poll_or_arm()? {
                return Ok(completion);
            }
            // The clock is read only if there is anything to wait for.
            let deadline =
                timeout.and_then(|it| start.get_or_insert_with(Instant::now).checked_add(it));
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if let (Some(timeout), Some(Duration::ZERO)) = (timeout, left) {
                let message = format!("no completion came within {timeout:?}");
                return Err(Error::new(ErrorKind::TimedOut, message));
            }
            match self.handle.own_channel() {
                Some(channel) => _ = channel.wait_event(left)?,
                None => std::thread::yield_now(),
            }
        }
    }

    /// The next completion; or else, if the CQ has a channel of its own, the next one wakes it.
    pub(crate) fn poll_or_arm(&mut self) -> Result<Option<Completion<L>>> {
        self.handle.check_woken()?;
        let completion = self.poll();
        if completion.is_some() || self.handle.own_channel().is_none() {
            return Ok(completion);
        }
        self.arm()?;
        // One that came just before the arming raises no event.
        Ok(self.poll())
    }

    /// Asks for one event on the CQ's channel at the next completion.
    ///
    /// Completions that are there already may raise none, so poll again before sleeping.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&mut self) -> Result<()> {
        self.arm_for(false)
    }

    /// Like [`arm`](Self::arm), for the next failure or [solicited](crate::Request::solicited)
    /// message only.
    pub fn arm_solicited(&mut self) -> Result<()> {
        self.arm_for(true)
    }

    fn arm_for(&mut self, solicited_only: bool) -> Result<()> {
        self.reader.with(|state| {
            Ok(dispatch!(AnyCompletionRing, &mut state.ring, ring => ring.arm(solicited_only))?)
        })
    }

    /// Makes room for at least `capacity` completions, keeping those that are waiting.
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize(&mut self, capacity: u32) -> Result<()> {
        let context = self.handle.context();
        builder::check_capacity(context, capacity)?;
        let handle = self.handle.kernel_handle()?;
        let submit = &mut |entries, data: uverbs_providers::DriverData<'_>| {
            Ok(command::resize_cq(
                context.channel(),
                handle,
                entries,
                data,
            )?)
        };
        // Under the mutex, on which other threads sleep while the kernel works.
        let mut state = self.reader.gate().visit();
        self.capacity = dispatch!(AnyCompletionRing, &mut state.ring, ring => {
            pinning_rings(|| ring.resize(capacity, submit))
        })?;
        state.capacity = self.capacity;
        Ok(())
    }

    /// How many completions it holds.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// The name by which events refer to it.
    pub fn id(&self) -> ObjectId {
        self.handle.id()
    }

    /// A handle for making queue pairs on any thread.
    pub fn handle(&self) -> &CqHandle<L> {
        &self.handle
    }

    /// The channel that gets its events, whose descriptor an event loop can watch.
    pub fn channel(&self) -> Option<&CompletionChannel> {
        self.handle.channel()
    }

    /// Destroys the CQ now, and reports a failure that dropping it would not.
    ///
    /// Fails with [`Busy`](ErrorKind::Busy) if handles or queue pairs still use it. It then goes
    /// with the last of them.
    #[doc(alias = "ibv_destroy_cq")]
    pub fn close(mut self) -> Result<()> {
        self.try_close()
    }

    /// Spares the making or ending of one of its QPs a system call, if no poll comes first.
    pub(crate) fn expect_visit(&mut self) {
        self.reader.close_gate();
    }

    /// Like `close`, but the CQ stays usable after a failure.
    pub(crate) fn try_close(&mut self) -> Result<()> {
        self.handle.destroy()
    }
}

impl<L: Level> AsRef<CqHandle<L>> for CompletionQueue<L> {
    fn as_ref(&self) -> &CqHandle<L> {
        &self.handle
    }
}

impl<L: Level> Drop for CompletionQueue<L> {
    fn drop(&mut self) {
        self.handle.abandon();
    }
}
