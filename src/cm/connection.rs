//! A connection, until it ends.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::local::Local;
use super::route::Route;
use super::{ConnectError, context, wait};
use crate::{CompletionQueue, Device, Error, ErrorKind, QueuePair, Result};

/// Room for a completion of every request that a default queue pair holds, however the adapter
/// rounds its queues up.
const CQ_CAPACITY: u32 = 1024;

/// A connected queue pair with the defaults, from [`connect`](super::connect) or
/// [`accept`](super::Listener::accept). It has a domain of its own, `qp.pd()`, on a context that
/// it shares with the other peers on its device.
#[derive(Debug)]
#[non_exhaustive]
pub struct Peer {
    /// The connection. Keep it for as long as the queue pair is to work.
    pub connection: Connection,
    /// The queue pair, ready to send. A message that finds no receive waits for one, except on
    /// iWARP, where it ends the connection.
    pub qp: QueuePair,
    /// The CQ of both its queues, with [a channel of its own](crate::CqBuilder::own_channel).
    pub cq: CompletionQueue,
}

/// A [`Peer`] before it is connected.
#[derive(Debug)]
pub(super) struct Queues {
    pub(super) qp: QueuePair,
    cq: CompletionQueue,
}

impl Queues {
    pub(super) fn new(device: &Device) -> Result<Self> {
        context::with_shared(device, |context| {
            let cq = context.cq_builder(CQ_CAPACITY).own_channel().build()?;
            let qp = context.alloc_pd()?.create_qp(&cq)?;
            Ok(Self { qp, cq })
        })
    }

    pub(super) fn join(self, connection: Connection) -> Peer {
        Peer {
            connection,
            qp: self.qp,
            cq: self.cq,
        }
    }
}

/// The tie between a queue pair and its peer's. Dropping it [disconnects](Self::disconnect).
///
/// Like a [`QpControl`](crate::QpControl), it keeps the queue pair alive unless that is closed.
///
/// Its descriptor becomes readable when the peer may have disconnected: then ask
/// [`is_disconnected`](Self::is_disconnected).
#[doc(alias = "rdma_cm_id")]
#[derive(Debug)]
#[must_use = "dropping a connection ends it"]
pub struct Connection {
    route: Route,
    local: Local,
    private_data: Vec<u8>,
    ended: bool,
    /// A forked child must not end its parent's connection.
    process: u32,
    #[cfg(feature = "tokio")]
    registration: crate::sys::reactor::Registration,
}

impl Connection {
    pub(super) fn new(route: Route, local: Local, private_data: Vec<u8>) -> Self {
        Self {
            route,
            local,
            private_data,
            ended: false,
            process: std::process::id(),
            #[cfg(feature = "tokio")]
            registration: Default::default(),
        }
    }

    pub(super) fn accept(&mut self, private_data: &[u8]) -> Result<()> {
        self.route.exchange.accept(&self.local, private_data)
    }

    /// Follows up the request or the acceptance, and says whether both sides are ready.
    pub(super) fn advance(&mut self) -> Result<bool, ConnectError> {
        let answer = self.route.exchange.advance(&self.local)?;
        Ok(answer.map(|data| self.private_data.extend(data)).is_some())
    }

    /// This side's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.route.local_addr
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.route.peer_addr
    }

    /// What the peer sent with its request or its acceptance, padded with zeros to 56 or 196 bytes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// Tells the peer, and [aborts](crate::QpControl::abort) the queue pair, so that outstanding
    /// requests come back flushed. A second call does nothing, and a queue pair that has been
    /// reset since is left alone.
    ///
    /// # Errors
    ///
    /// If the queue pair can't be aborted.
    #[doc(alias = "rdma_disconnect")]
    pub fn disconnect(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.ended, true) || self.process != std::process::id() {
            return Ok(());
        }
        let result = self.local.abort();
        self.route.exchange.end();
        result
    }

    /// Whether either side has disconnected. On finding that the peer has, or that its process has
    /// ended, this [disconnects](Self::disconnect) too.
    ///
    /// # Errors
    ///
    /// As for [`disconnect`](Self::disconnect).
    pub fn is_disconnected(&mut self) -> Result<bool> {
        if !self.ended && self.route.exchange.has_ended()? {
            self.disconnect()?;
        }
        Ok(self.ended)
    }

    /// Waits until it [is disconnected](Self::is_disconnected).
    ///
    /// # Errors
    ///
    /// [`TimedOut`](ErrorKind::TimedOut) if it is still connected after `timeout`.
    pub fn wait_disconnected(&mut self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        wait::until(self, timeout.into(), Self::try_disconnected)?.ok_or_else(|| {
            Error::new(
                ErrorKind::TimedOut,
                format!("{} is still connected", self.peer_addr()),
            )
        })
    }

    /// [`wait_disconnected`](Self::wait_disconnected) as a future, which loses nothing if dropped.
    #[cfg(feature = "tokio")]
    pub async fn wait_disconnected_async(&mut self) -> Result<()> {
        self.registration
            .clone()
            .until(self, Self::try_disconnected)
            .await
    }

    fn try_disconnected(&mut self) -> Result<Option<()>> {
        Ok(self.is_disconnected()?.then_some(()))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.route.exchange.as_fd()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.disconnect();
    }
}
