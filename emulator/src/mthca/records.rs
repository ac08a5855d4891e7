//! Arbel's table of doorbell records, whose pages belong to the program.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use uverbs_abi::mthca::{Arm, Generation, RECORD_PAGE_SIZE, RECORDS_PER_PAGE, Record, RecordKind};

use super::driver::require;
use crate::Result;
use crate::memory::{Memory, Pinned};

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
        memory: &Memory,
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
                new.insert((address, Arc::new(memory.pin(address, RECORD_PAGE_SIZE)?)))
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

/// The record of one queue.
pub(super) struct Counter {
    page: Arc<Pinned>,
    offset: usize,
    kind: RecordKind,
    number: u32,
}

impl Counter {
    /// The count, unless the record fails to name its queue and its kind.
    pub(super) fn get(&self) -> Option<u32> {
        let record: Record = self.page.read(self.offset);
        (record.owner == Record::new(self.kind, self.number).owner).then(|| record.counter.get())
    }

    /// How far a work queue's count is ahead of `taken`.
    pub(super) fn ahead_of(&self, taken: u16) -> u32 {
        self.get()
            .map_or(0, |posted| (posted as u16).wrapping_sub(taken).into())
    }

    /// Whether a CQ's arming record holds `arm`.
    pub(super) fn holds(&self, arm: Arm) -> bool {
        self.page.read::<Record>(self.offset) == Record::armed(self.number, arm)
    }
}
