//! The waits for completions and events as futures, for a tokio runtime.
//!
//! Each takes a result only at the moment that it returns it, so cancelling loses nothing.

use std::future::poll_fn;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use tokio::task::coop;

use crate::sys::reactor;
use crate::{AsyncEvent, AsyncEvents, Completion, CompletionChannel, CompletionQueue};
use crate::{Error, ErrorKind, Level, ObjectId, Result};

impl<L: Level> CompletionQueue<L> {
    /// Waits for the next completion without spinning. The CQ needs
    /// [a channel of its own](crate::CqBuilder::own_channel).
    ///
    /// If the future is dropped, the completion and its buffers stay in the CQ. A busy CQ yields to
    /// other tasks, and [`CqHandle::wake`](crate::CqHandle::wake) ends the wait.
    ///
    /// ```
    /// # use uverbs::{Request, doctest::pair};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> uverbs::Result<()> {
    /// # let (pool, mut a, mut b) = pair()?;
    /// b.qp.post_recv(1, pool.get().unwrap())?;
    /// a.qp.post_send(Request::send(b"hello"))?;
    /// assert_eq!(b.cq.wait_async().await?.byte_len(), 5);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn wait_async(&mut self) -> Result<Completion<L>> {
        poll_fn(|task| self.poll_completion(task)).await
    }

    fn poll_completion(&mut self, task: &mut Context<'_>) -> Poll<Result<Completion<L>>> {
        let budget = ready!(coop::poll_proceed(task));
        let outcome = ready!(self.poll_or_sleep(task));
        budget.made_progress();
        Poll::Ready(outcome)
    }

    fn poll_or_sleep(&mut self, task: &mut Context<'_>) -> Poll<Result<Completion<L>>> {
        own_channel(self)?;
        loop {
            if let Some(completion) = self.poll_or_arm()? {
                return Poll::Ready(Ok(completion));
            }
            let channel = own_channel(self)?;
            let fd = channel.registration().get(channel)?;
            let mut readiness = ready!(fd.poll_read_ready(task)).map_err(reactor::failed)?;
            while channel.try_next()?.is_some() {}
            readiness.clear_ready();
        }
    }
}

fn own_channel<L: Level>(cq: &CompletionQueue<L>) -> Result<&CompletionChannel> {
    cq.handle().own_channel().ok_or_else(|| {
        let message = "only a CQ with a channel of its own can be awaited: \
                       build it with CqBuilder::own_channel";
        Error::new(ErrorKind::InvalidInput, message)
    })
}

/// Each item is what [`wait_async`](CompletionQueue::wait_async) would give. The stream never ends.
impl<L: Level> Stream for CompletionQueue<L>
where
    Self: Unpin,
{
    type Item = Result<Completion<L>>;

    fn poll_next(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_completion(task).map(Some)
    }
}

impl CompletionChannel {
    /// Waits for an event without spinning. If the future is dropped, the event stays.
    pub async fn wait_async(&self) -> Result<ObjectId> {
        let registration = self.registration().clone();
        (registration.until(&mut self.as_fd(), |_| self.try_next())).await
    }
}

impl AsyncEvents {
    /// Waits for an event without spinning. If the future is dropped, the event stays.
    pub async fn wait_async(&self) -> Result<AsyncEvent> {
        let registration = self.0.inbox().registration.clone();
        (registration.until(&mut self.as_fd(), |_| self.try_next())).await
    }
}
