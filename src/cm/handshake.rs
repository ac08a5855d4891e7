//! The wait for a peer's answer to a request or an acceptance.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::{ConnectError, Connection, wait};
use crate::{Error, ErrorKind, Result};

/// A connection that waits for the peer's answer. Dropping it withdraws from the connection.
///
/// In an event loop, watch its descriptor until it [is finished](Self::is_finished), and then
/// take the outcome with [`wait`](Self::wait).
#[derive(Debug)]
#[must_use = "dropping a handshake withdraws from it"]
pub struct Handshake {
    connection: Connection,
    outcome: Option<Result<(), ConnectError>>,
    /// How its errors begin.
    doing: String,
    started: Instant,
    timeout: Duration,
}

impl Handshake {
    pub(super) fn new(connection: Connection, doing: String, timeout: Duration) -> Self {
        Self {
            connection,
            outcome: None,
            doing,
            started: Instant::now(),
            timeout,
        }
    }

    /// Acts on what the peer has said, and tells whether [`wait`](Self::wait) would return at
    /// once. It does once the time is up, but that doesn't make the descriptor readable.
    pub fn is_finished(&mut self) -> bool {
        if self.outcome.is_none() {
            self.outcome = match self.connection.advance() {
                Ok(false) if !self.time_left().is_zero() => None,
                Ok(false) => Some(Err(self.timed_out())),
                result => Some(result.map(drop)),
            };
        }
        self.outcome.is_some()
    }

    /// Waits until both queue pairs are ready.
    ///
    /// # Errors
    ///
    /// [`Rejected`](ErrorKind::Rejected), [`Unreachable`](ErrorKind::Unreachable) or
    /// [`TimedOut`](ErrorKind::TimedOut). A queue pair whose request fails so can be used for
    /// another, with its receives.
    pub fn wait(mut self) -> Result<Connection, ConnectError> {
        let left = self.time_left();
        if !self.is_finished() {
            wait::until(&mut self, Some(left), Self::try_finish)?;
        }
        self.conclude()
    }

    /// [`wait`](Self::wait) as a future. It needs the runtime's timers.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(mut self) -> Result<Connection, ConnectError> {
        let left = self.time_left();
        let registration = crate::sys::reactor::Registration::default();
        let finished = registration.until(&mut self, Self::try_finish);
        if let Ok(result) = tokio::time::timeout(left, finished).await {
            result?;
        }
        self.conclude()
    }

    fn try_finish(&mut self) -> Result<Option<()>> {
        Ok(self.is_finished().then_some(()))
    }

    fn conclude(mut self) -> Result<Connection, ConnectError> {
        match self.outcome.take().unwrap_or_else(|| Err(self.timed_out())) {
            Ok(()) => Ok(self.connection),
            Err(cause) => Err(cause.within(&self.doing)),
        }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    fn timed_out(&self) -> ConnectError {
        let message = format!("no answer came within {:?}", self.timeout);
        Error::new(ErrorKind::TimedOut, message)
            .with_errno(libc::ETIMEDOUT)
            .into()
    }
}

impl AsFd for Handshake {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_fd()
    }
}
