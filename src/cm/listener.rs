//! Taking requests for connections.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::connection::Queues;
use super::route::Listening;
use super::wait::{self, Watched};
use super::{Handshake, Incoming, Options, Peer};
use crate::{Error, ErrorKind, Result};

/// The most peers that `accept` leaves half-way, so that stalled ones can't use up the device.
const MAX_ANSWERED: usize = 256;

/// Takes requests at an address, from [`listen`](super::listen).
///
/// A peer that stalls or fails half-way holds up no other, and is no error. While 256 are half-way,
/// [`accept`](Self::accept) leaves further requests waiting until one finishes or runs out of time.
///
/// The descriptor becomes readable when [`try_next`](Self::try_next) or [`try_accept`](Self::try_accept) may have
/// something: call it until it gives `None`.
#[derive(Debug)]
pub struct Listener {
    listening: Listening,
    options: Options,
    /// The peers that `accept` has answered. They outlast the call, so it can be cancelled.
    answered: Watched<Answered>,
    connected: VecDeque<Peer>,
    #[cfg(feature = "tokio")]
    registration: crate::sys::reactor::Registration,
}

#[derive(Debug)]
struct Answered(Handshake, Queues);

impl AsFd for Answered {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    pub(super) fn new(listening: Listening, options: Options) -> Result<Self> {
        let answered = Watched::new(listening.as_fd())?;
        Ok(Self {
            listening,
            options,
            answered,
            connected: VecDeque::new(),
            #[cfg(feature = "tokio")]
            registration: Default::default(),
        })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.listening.local_addr()
    }

    /// Waits for a peer, and connects a new queue pair to it, with a domain and a CQ of its own.
    ///
    /// # Errors
    ///
    /// If the device is gone or its resources have run out.
    pub fn accept(&mut self) -> Result<Peer> {
        wait::until(self, None, Self::try_accept)?.ok_or_else(no_request)
    }

    /// Like [`accept`](Self::accept), but gives `None` rather than wait.
    pub fn try_accept(&mut self) -> Result<Option<Peer>> {
        loop {
            self.collect();
            if let Some(peer) = self.connected.pop_front() {
                return Ok(Some(peer));
            }
            if self.answered.len() == MAX_ANSWERED {
                let pause = self.answered.oldest().map(|oldest| oldest.0.time_left());
                self.answered.set_pause(self.listening.as_fd(), pause)?;
                return Ok(None);
            }
            let Some(incoming) = self.next_request()? else {
                return Ok(None);
            };
            let queues = Queues::new(incoming.device())?;
            match incoming.start(&queues.qp, &[]) {
                Ok(handshake) => self.answered.add(Answered(handshake, queues))?,
                // The peer has left, or named a queue pair that can't be reached.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::Unreachable | ErrorKind::InvalidInput
                    ) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Waits for a request, to be accepted with your own queue pair or rejected.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](ErrorKind::TimedOut) if none came, or as for [`accept`](Self::accept).
    #[doc(alias = "rdma_get_request")]
    pub fn wait(&mut self, timeout: impl Into<Option<Duration>>) -> Result<Incoming> {
        wait::until(self, timeout.into(), Self::try_next)?.ok_or_else(no_request)
    }

    /// Like [`wait`](Self::wait), but gives `None` if no request is waiting.
    pub fn try_next(&mut self) -> Result<Option<Incoming>> {
        self.collect();
        self.next_request()
    }

    fn next_request(&mut self) -> Result<Option<Incoming>> {
        self.answered.set_pause(self.listening.as_fd(), None)?;
        let request = self.listening.next_request()?;
        Ok(request.map(|(route, data)| Incoming::new(route, data, self.options.clone())))
    }

    /// [`accept`](Self::accept) as a future. Dropping it loses no peer: the next call goes on.
    #[cfg(feature = "tokio")]
    pub async fn accept_async(&mut self) -> Result<Peer> {
        self.registration
            .clone()
            .until(self, Self::try_accept)
            .await
    }

    /// [`wait`](Self::wait) as a future. Dropping it loses no request.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(&mut self) -> Result<Incoming> {
        self.registration.clone().until(self, Self::try_next).await
    }

    /// Takes out the handshakes that have finished, so that they don't keep the descriptor readable.
    fn collect(&mut self) {
        let finished = self.answered.take_finished(|it| it.0.is_finished());
        for Answered(handshake, queues) in finished {
            self.connected
                .extend(handshake.wait().map(|connection| queues.join(connection)));
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.answered.as_fd()
    }
}

fn no_request() -> Error {
    Error::timed_out("request for a connection")
}
