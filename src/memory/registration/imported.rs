//! A registration that another context of the same open file made.

use crate::command::{self, Registered};
use crate::{Context, Result};

/// Its memory and its domain are unknown here. It is deregistered on drop, unless it is abandoned.
#[derive(Debug)]
pub struct ImportedMr {
    region: Registered,
    len: u64,
}

impl ImportedMr {
    /// Takes charge of the region that has `handle`.
    pub fn new(context: &Context, handle: u32) -> Result<Self> {
        context.extensions()?;
        let (region, len) = command::import_mr(context.channel(), handle)?;
        Ok(Self { region, len })
    }

    /// Its local key, its remote key and its length.
    pub fn describe(&self) -> (u32, u32, u64) {
        (self.region.lkey, self.region.rkey, self.len)
    }

    /// Deregisters it for every context.
    pub fn dereg(&mut self) -> Result<()> {
        self.region.handle.destroy()
    }

    /// Leaves it to the others.
    pub fn abandon(&self) {
        self.region.handle.abandon();
    }
}
