//! Memory as a device sees it: pinned rings, and regions and windows behind keys.

mod access;
mod bus;
mod keys;
mod memlock;
mod paging;
mod region;
mod shared;
mod window;

use std::ops::Range;

use rustix::param::page_size;

pub(crate) use access::Claim;
pub(crate) use bus::{Bus, errno};
pub(crate) use keys::Entry as KeyEntry;
use keys::Keys;
use memlock::{Charge, Memlock};
pub(crate) use region::{Extent, Region};
use shared::Keeper;
pub use shared::Mapping;
pub(crate) use shared::Pinned;
pub(crate) use window::{Binding, Rebind, Window};

use crate::{Config, Errno, Result};

/// All the memory that one device can reach.
#[derive(Debug)]
pub(crate) struct Memory {
    pub bus: Bus,
    pub keys: Keys,
    pub page_faults: u64,
    memlock: Memlock,
}

impl Memory {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            bus: Bus::new(config.confinement.clone())?,
            keys: Keys::new(config.limits.max_mr, config.key_seed),
            page_faults: 0,
            memlock: Memlock::new(config.memlock),
        })
    }

    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.memlock.pinned()
    }

    /// Pins a ring or a page of records, which the program keeps mapped while its queue lives.
    pub(crate) fn pin(&self, address: u64, length: usize) -> Result<Pinned> {
        if !address.is_multiple_of(align_of::<u32>() as u64) {
            return Err(Errno::INVAL);
        }
        let _charge = self.charge(address, length as u64, true)?;
        Ok(Pinned::new(address, length, Keeper::Program { _charge }))
    }

    /// Makes the checks of pinning, and counts the pages.
    fn charge(&self, address: u64, length: u64, writable: bool) -> Result<Charge> {
        let pages = pages_of(address, length).ok_or(Errno::INVAL)?;
        if length == 0 {
            return Err(Errno::INVAL);
        }
        let charge = self.memlock.charge(pages.end - pages.start)?;
        self.bus.admit(address, length)?;
        self.bus.probe(pages, writable)?;
        Ok(charge)
    }
}

/// The whole pages that a range touches, unless it wraps.
fn pages_of(address: u64, length: u64) -> Option<Range<u64>> {
    let page = page_size() as u64;
    let end = address
        .checked_add(length)?
        .checked_next_multiple_of(page)?;
    Some(address - address % page..end)
}
