//! Arbel's doorbell records.

use std::sync::Arc;

use uverbs_abi::mthca::{Arm, Record, RecordKind};

use crate::memory::Pinned;

/// The record of one queue.
pub(crate) struct Counter {
    pub page: Arc<Pinned>,
    pub offset: usize,
    pub kind: RecordKind,
    pub number: u32,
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
