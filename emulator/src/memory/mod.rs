//! Memory as an adapter sees it: rings that it uses in place, and regions and windows behind keys.

mod access;
mod keys;
mod lists;
mod paging;
mod region;
mod resident;
mod shared;
mod window;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::param::page_size;

pub use access::{Absent, Claim, MAX_INDIRECTION};
pub use keys::{Entry as KeyEntry, Keys};
pub use lists::{KeyList, PageList};
pub use paging::PageTable;
pub use region::{Backing, Extent, Region, Validity};
pub use resident::Resident;
pub(crate) use shared::WeakMapping;
pub use shared::{Mapping, Pinned, Record};
pub use window::Window;
pub(crate) use window::{Binding, Rebind};

use crate::Errno;
use crate::transport::Denied;

/// The way from an adapter to its host's memory, by bus address. No address is trusted.
pub trait Dma: Debug + Send + Sync {
    /// Copies from the host.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Denied>;

    /// Copies to the host.
    fn write(&self, address: u64, from: &[u8]) -> Result<(), Denied>;

    /// Whether an [on-demand](Backing::OnDemand) region may reach these addresses.
    fn admits(&self, _address: u64, _length: u64) -> bool {
        true
    }
}

/// All the memory that one adapter can reach.
#[derive(Debug)]
pub struct Memory {
    /// The way to the host.
    pub dma: Arc<dyn Dma>,
    /// The regions and windows.
    pub keys: Keys,
    /// Pages of [on-demand](Backing::OnDemand) regions that traffic found absent.
    pub page_faults: u64,
    /// What the last access lacked, if it failed for want of a page.
    pub absent: Option<Absent>,
}

impl Memory {
    /// Memory with room for `max_keys`, which a `key_seed` makes repeatable.
    pub fn new(dma: Arc<dyn Dma>, max_keys: u32, key_seed: Option<u64>) -> Self {
        Self {
            dma,
            keys: Keys::new(max_keys, key_seed),
            page_faults: 0,
            absent: None,
        }
    }
}

/// The whole pages that a range touches, unless it wraps.
pub(crate) fn pages_of(address: u64, length: u64) -> Option<Range<u64>> {
    let page = page_size() as u64;
    let end = address
        .checked_add(length)?
        .checked_next_multiple_of(page)?;
    Some(address - address % page..end)
}

/// The errno of a failed system call.
pub(crate) fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::INVAL)
}
