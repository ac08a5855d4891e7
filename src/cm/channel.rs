//! What the kernel's connection manager and its TCP stand-in have in common.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use super::ConnectError;
use crate::Context;
use crate::{ConnectOptions, Device, Endpoint, Level, QpChanges, QpControl, QpState, Rc, Result};

/// A reliable queue pair of either level.
pub(super) trait Pair: Debug + Send + Sync {
    fn context(&self) -> &Context;
    fn number(&self) -> u32;
    fn has_srq(&self) -> bool;
    fn endpoint(&self) -> Result<Endpoint>;
    fn connect(&self, peer: &Endpoint, options: &ConnectOptions) -> Result<()>;
    fn modify(&self, changes: &QpChanges) -> Result<()>;
    fn abort(&self) -> Result<()>;
    fn resets(&self) -> Result<u64>;

    /// Whether it has left the states from which it can be connected.
    fn is_engaged(&self) -> Result<bool>;
}

impl<L: Level> Pair for QpControl<Rc, L> {
    fn context(&self) -> &Context {
        self.pd().context()
    }

    fn number(&self) -> u32 {
        self.number()
    }

    fn has_srq(&self) -> bool {
        self.limits().recv_depth == 0
    }

    fn endpoint(&self) -> Result<Endpoint> {
        self.endpoint()
    }

    fn connect(&self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        self.connect_with(peer, options)
    }

    fn modify(&self, changes: &QpChanges) -> Result<()> {
        self.modify(changes)
    }

    fn abort(&self) -> Result<()> {
        self.abort()
    }

    fn resets(&self) -> Result<u64> {
        self.resets()
    }

    fn is_engaged(&self) -> Result<bool> {
        Ok(!matches!(
            self.query()?.state(),
            QpState::Reset | QpState::Init
        ))
    }
}

/// The queue pair that is being connected, and how.
#[derive(Debug)]
pub(super) struct Local {
    pub(super) qp: Box<dyn Pair>,
    pub(super) options: ConnectOptions,
    /// The queue pair's count when the connection began.
    pub(super) resets: u64,
}

impl Local {
    /// Aborts the queue pair, unless it was closed, never connected, or has been reset since and
    /// so may serve another connection.
    pub(super) fn abort(&self) -> Result<()> {
        let is_ours = self.qp.resets().is_ok_and(|resets| resets == self.resets);
        if is_ours && self.qp.is_engaged().unwrap_or(false) {
            self.qp.abort()?;
        }
        Ok(())
    }
}

/// The conversation with one peer. Nothing blocks: the descriptor is readable when there is news.
pub(super) trait Channel: AsFd + Debug + Send + Sync {
    /// Sends a request.
    fn request(&mut self, local: &Local, data: &[u8]) -> Result<()>;

    /// Makes the queue pair ready, and accepts the peer's request.
    fn accept(&mut self, local: &Local, data: &[u8]) -> Result<()>;

    /// Rejects the peer's request, unless it has given up already.
    fn reject(&mut self, data: &[u8]);

    /// Follows up a request or an acceptance. Once both queue pairs are ready, gives the private
    /// data that came with the peer's acceptance, if it was the peer that accepted.
    fn advance(&mut self, local: &Local) -> Result<Option<Vec<u8>>, ConnectError>;

    /// Whether the peer has ended the connection.
    fn has_ended(&mut self) -> Result<bool>;

    /// Ends the connection, or confirms that the peer has.
    fn end(&mut self);
}

/// A channel, and where it leads.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) channel: Box<dyn Channel>,
    pub(super) device: Device,
    pub(super) local_addr: SocketAddr,
    pub(super) peer_addr: SocketAddr,
}

/// A source of requests. It doesn't block either.
pub(super) trait Acceptor: AsFd + Debug + Send + Sync {
    fn local_addr(&self) -> SocketAddr;

    /// The next request and its private data, if one is waiting.
    fn next_request(&mut self) -> Result<Option<(Route, Vec<u8>)>>;
}
