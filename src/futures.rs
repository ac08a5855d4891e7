//! The waits for completions and events as futures, for a tokio runtime.
//!
//! Each takes a result only at the moment that it returns it, so cancelling loses nothing.

use std::os::fd::AsFd;

use crate::sys::reactor;
use crate::{AsyncEvent, AsyncEvents, Completion, CompletionChannel, CompletionQueue};
use crate::{Error, ErrorKind, Level, ObjectId, Result};

impl<L: Level> CompletionQueue<L> {
    /// Waits for the next completion without spinning. The CQ needs
    /// [a channel of its own](crate::CqBuilder::own_channel).
    ///
    /// If the future is dropped, the completion and its buffers stay in the CQ.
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
        let Some(channel) = self.handle().own_channel() else {
            let message = "only a CQ with a channel of its own can be awaited: \
                           build it with CqBuilder::own_channel";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        let mut channel = channel.clone();
        if let Some(completion) = self.poll() {
            return Ok(completion);
        }
        reactor::until(&mut channel, |channel| {
            while channel.try_next()?.is_some() {}
            self.poll_or_arm()
        })
        .await
    }
}

impl CompletionChannel {
    /// Waits for an event without spinning. If the future is dropped, the event stays.
    pub async fn wait_async(&self) -> Result<ObjectId> {
        reactor::until(&mut self.as_fd(), |_| self.try_next()).await
    }
}

impl AsyncEvents {
    /// Waits for an event without spinning. If the future is dropped, the event stays.
    pub async fn wait_async(&self) -> Result<AsyncEvent> {
        reactor::until(&mut self.as_fd(), |_| self.try_next()).await
    }
}
