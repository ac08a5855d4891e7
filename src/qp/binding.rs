//! A queue pair's own end of a path: its port, GID, keys and first sequence number.

use std::hash::{BuildHasher, RandomState};

use super::Endpoint;
use super::endpoint::MAX_24_BITS;
use crate::{Address, Context, Error, ErrorKind, GidEntry, PortAttributes, Result};

/// The Q_Key of datagram queue pairs, unless [`QpBuilder::qkey`](crate::QpBuilder::qkey) sets one.
pub const DEFAULT_QKEY: u32 = 0x1111_1111;

/// Where a queue pair sits on its device. What the builder left open is settled at first use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub(super) port: Option<u8>,
    pub(super) gid_index: Option<u32>,
    pub(super) pkey_index: u16,
    pub(super) qkey: u32,
    pub(super) psn: u32,
}

impl Binding {
    pub(super) fn new() -> Self {
        Self {
            port: None,
            gid_index: None,
            pkey_index: 0,
            qkey: DEFAULT_QKEY,
            psn: 0,
        }
    }

    /// A random start keeps the packets of an earlier connection out of this one.
    pub(super) fn renew_psn(&mut self) {
        self.psn = RandomState::new().hash_one(()) as u32 & MAX_24_BITS;
    }

    pub(super) fn move_to(&mut self, port: u8) {
        if self.port.replace(port).is_some_and(|old| old != port) {
            self.gid_index = None;
        }
    }

    pub(super) fn settle_port(&mut self, context: &Context) -> Result<PortAttributes> {
        let port = match self.port {
            Some(number) => context.query_port(number)?,
            None => context.default_port()?,
        };
        self.port = Some(port.number());
        Ok(port)
    }

    /// The GID that packets come from.
    pub(super) fn source(&mut self, context: &Context) -> Result<GidEntry> {
        Ok(self.settle(context)?.gid)
    }

    pub(super) fn settle(&mut self, context: &Context) -> Result<Local> {
        let port = self.settle_port(context)?;
        if let Some(trouble) = port.trouble() {
            let message = format!("{}: {trouble}", context.device().name());
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        let gid = match self.gid_index {
            Some(index) => context.query_gid(port.number(), index)?,
            None => context.default_gid(port.number())?,
        };
        self.gid_index = Some(gid.index());
        Ok(Local { port, gid })
    }
}

/// This end of a path.
pub(super) struct Local {
    pub(super) port: PortAttributes,
    pub(super) gid: GidEntry,
}

impl Local {
    pub(super) fn address_of(&self, peer: &Endpoint) -> Result<Address> {
        const SUBNET_PREFIX: std::ops::RangeTo<usize> = ..8;
        let address = Address::new(self.port.number()).lid(peer.lid);
        let (own, theirs) = (self.gid.gid().octets(), peer.gid.octets());
        let has_gid = theirs != [0; 16];
        let same_subnet = !has_gid || own[SUBNET_PREFIX] == theirs[SUBNET_PREFIX];
        if !self.port.requires_gid() && peer.lid != 0 && same_subnet {
            return Ok(address);
        }
        if !has_gid {
            let message = "the peer gave no GID, and cannot be reached without one";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Error::check_limit("the GID index", self.gid.index(), u8::MAX)?;
        Ok(address.gid(peer.gid, self.gid.index() as u8))
    }
}
