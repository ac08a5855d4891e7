//! The device's page table for an on-demand region.

use std::ops::Range;

use rustc_hash::FxHashMap;
use rustix::param::page_size;

/// The pages that the device has mapped, and whether each is writable.
#[derive(Debug, Default)]
pub struct PageTable(FxHashMap<u64, bool>);

impl PageTable {
    /// Maps `pages`, and returns how many were absent, or were read-only and are to be written.
    pub(super) fn map(&mut self, pages: Range<u64>, write: bool) -> u64 {
        let pages = pages.step_by(page_size());
        pages.filter(|&page| self.map_page(page, write)).count() as u64
    }

    pub(crate) fn map_page(&mut self, page: u64, write: bool) -> bool {
        let faults = self.0.get(&page).is_none_or(|&writable| write && !writable);
        if faults {
            self.0.insert(page, write);
        }
        faults
    }
}
