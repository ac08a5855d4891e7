//! The queue pair at this end of a connection.

use std::fmt::Debug;

use uverbs_abi::cm;
use uverbs_providers::Ece;

use crate::{ConnectOptions, Context, ErrorKind, Level, QpChanges, QpControl, QpState, Rc, Result};

/// A reliable queue pair of either level.
pub(super) trait Pair: Debug + Send + Sync {
    fn context(&self) -> &Context;
    fn number(&self) -> u32;
    fn has_srq(&self) -> bool;
    fn modify(&self, changes: &QpChanges) -> Result<()>;
    fn abort(&self) -> Result<()>;
    fn resets(&self) -> Result<u64>;
    fn ece(&self) -> Result<Ece>;
    fn offer_ece(&self, ece: Ece) -> Result<()>;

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

    fn modify(&self, changes: &QpChanges) -> Result<()> {
        self.modify(changes)
    }

    fn abort(&self) -> Result<()> {
        self.abort()
    }

    fn resets(&self) -> Result<u64> {
        self.resets()
    }

    fn ece(&self) -> Result<Ece> {
        self.ece()
    }

    fn offer_ece(&self, ece: Ece) -> Result<()> {
        self.offer_ece(ece)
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
    /// The vendor's options for the connection, or zeros on a device that has none.
    pub(super) fn ece(&self) -> cm::Ece {
        self.qp.ece().map_or(cm::Ece::default(), |ece| cm::Ece {
            vendor_id: ece.vendor,
            attr_mod: ece.options,
        })
    }

    /// Limits the queue pair to the options that the peer has too. Another vendor's has none.
    pub(super) fn offer_ece(&self, peer: cm::Ece) -> Result<()> {
        let Ok(Ece { vendor, .. }) = self.qp.ece() else {
            return Ok(());
        };
        let options = if peer.vendor_id == vendor {
            peer.attr_mod
        } else {
            0
        };
        match self.qp.offer_ece(Ece { vendor, options }) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
            outcome => outcome,
        }
    }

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
