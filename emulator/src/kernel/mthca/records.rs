//! Arbel's table of doorbell records, whose pages belong to the program.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use uverbs_abi::mthca::{Generation, RECORD_PAGE_SIZE, RECORDS_PER_PAGE, Record, RecordKind};

use super::driver::require;
use crate::Result;
use crate::kernel::host::Host;
use crate::memory::Pinned;
use crate::mthca::Counter;

/// The size of each context's table in bytes, as in the driver's default profile.
pub(super) const TABLE_SIZE: u32 = 1 << 18;

/// The pages that commands have named. Each keeps its address until the context closes.
pub(super) struct Table {
    generation: Generation,
    pages: BTreeMap<usize, (u64, Arc<Pinned>)>,
}

impl Table {
    pub(super) fn new(generation: Generation) -> Self {
        Self {
            generation,
            pages: BTreeMap::new(),
        }
    }

    /// The record at `index`, in the page at `address`, for queue `number`. Tavor ignores both.
    pub(super) fn map(
        &mut self,
        host: &Host,
        address: u64,
        index: u32,
        kind: RecordKind,
        number: u32,
    ) -> Result<Option<Counter>> {
        if self.generation == Generation::Tavor {
            return Ok(None);
        }
        let index = index as usize;
        require(index < TABLE_SIZE as usize / size_of::<Record>())?;
        require(address.is_multiple_of(RECORD_PAGE_SIZE as u64))?;
        let (known_address, page) = match self.pages.entry(index / RECORDS_PER_PAGE) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert((address, Arc::new(host.pin(address, RECORD_PAGE_SIZE)?)))
            }
        };
        let users = Arc::strong_count(page) - 1;
        require(*known_address == address && users < RECORDS_PER_PAGE)?;
        Ok(Some(Counter {
            page: Arc::clone(page),
            offset: index % RECORDS_PER_PAGE * size_of::<Record>(),
            kind,
            number,
        }))
    }
}
