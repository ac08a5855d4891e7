//! The translation tables of regions that aren't contiguous.

use super::access::{Miss, Run};
use crate::transport::Span;

/// An entry is a page's bus address, with these in its low bits.
const PRESENT: u64 = 1 << 0;
const WRITABLE: u64 = 1 << 1;

/// A table of pages of one size. Any of them may be absent.
#[derive(Debug)]
pub struct PageList {
    entries: Vec<u64>,
    page_size: u64,
}

impl PageList {
    /// A table of `count` absent pages. `page_size` is a power of two.
    pub fn new(count: usize, page_size: u64) -> Self {
        let entries = vec![0; count];
        Self { entries, page_size }
    }

    /// The size of its pages.
    pub fn page_size(&self) -> u64 {
        self.page_size
    }

    /// Changes that size, which is a power of two.
    pub fn set_page_size(&mut self, page_size: u64) {
        self.page_size = page_size;
    }

    /// Enters the page at a bus address, or none. Fails if the table has no such entry.
    pub fn set(&mut self, index: usize, address: Option<u64>, writable: bool) -> Option<()> {
        let rights = PRESENT | if writable { WRITABLE } else { 0 };
        let entry = address.map_or(0, |address| address & !(PRESENT | WRITABLE) | rights);
        *self.entries.get_mut(index)? = entry;
        Some(())
    }

    /// The first of the `length` bytes at `offset`, as far as their pages are adjacent on the bus.
    pub(super) fn run(&self, offset: u64, length: u32, write: bool) -> Result<Run, Miss> {
        let needed = if write { PRESENT | WRITABLE } else { PRESENT };
        let within = offset.checked_rem(self.page_size).ok_or(Miss::Denied)?;
        let entries = self.entries.iter().skip((offset / self.page_size) as usize);
        let mut pages = entries
            .map(|entry| (entry & needed == needed).then_some(entry & !(PRESENT | WRITABLE)));
        let first = pages.next().ok_or(Miss::Denied)?.ok_or(Miss::Absent)?;
        let address = first.checked_add(within).ok_or(Miss::Denied)?;
        let mut reach = self.page_size - within;
        while reach < length.into() && pages.next() == Some(Some(address.wrapping_add(reach))) {
            reach = reach.saturating_add(self.page_size);
        }
        Ok(Run {
            address: Some(address),
            length: reach.min(length.into()) as u32,
        })
    }
}

/// A table of parts of other regions. Any of them may be absent.
#[derive(Debug)]
pub struct KeyList {
    /// Key, address and length, as plain numbers so that an unused table takes no memory.
    entries: Vec<(u32, u64, u32)>,
    /// The length of every part, if the entries' own don't count.
    pub stride: Option<u64>,
}

impl KeyList {
    /// A table of `count` absent parts.
    pub fn new(count: usize, stride: Option<u64>) -> Self {
        let entries = vec![(0, 0, 0); count];
        Self { entries, stride }
    }

    /// Enters a part, or none. Fails if the table has no such entry.
    pub fn set(&mut self, index: usize, part: Option<Span>) -> Option<()> {
        let entry = part.map(|part| (part.key, part.address, part.length));
        *self.entries.get_mut(index)? = entry.unwrap_or_default();
        Some(())
    }

    /// The first of the `length` bytes at `offset`, as far as they lie in one part.
    pub(super) fn part(&self, offset: u64, length: u32) -> Result<Span, Miss> {
        let ((key, address, _), within, size) = self.find(offset).ok_or(Miss::Denied)?;
        if key == 0 {
            return Err(Miss::Absent);
        }
        Ok(Span {
            key,
            address: address.checked_add(within).ok_or(Miss::Denied)?,
            length: (size - within).min(length.into()) as u32,
        })
    }

    /// The entry that holds the byte at `offset`, that byte's offset in it, and its length.
    fn find(&self, mut offset: u64) -> Option<((u32, u64, u32), u64, u64)> {
        if let Some(stride) = self.stride {
            let entry = self.entries.get(offset.checked_div(stride)? as usize)?;
            return Some((*entry, offset % stride, stride));
        }
        for &entry @ (_, _, length) in &self.entries {
            match offset.checked_sub(length.into()) {
                Some(rest) => offset = rest,
                None => return Some((entry, offset, length.into())),
            }
        }
        None
    }
}
