//! Doorbell records: the counters in host memory that tell the adapter how far a ring has come.
//!
//! The kernel pins the page round each record, so records share pages. Each has a cache line of
//! its own, so that queues on different threads never write to the same one.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::{Host, Pages, Result};

/// The range of cache line sizes that is taken from the kernel.
const MIN_LINE: u32 = 64;
const MAX_LINE: u32 = 256;

/// A context's pages of records. A page is unmapped with its last record.
#[derive(Debug)]
pub(super) struct RecordPool {
    line: usize,
    pages: Mutex<Vec<Weak<RecordPage>>>,
}

#[derive(Debug)]
struct RecordPage {
    memory: Pages,
    taken: Box<[AtomicBool]>,
}

/// One zeroed cache line of a [`RecordPool`].
#[derive(Debug)]
pub(super) struct Record {
    page: Arc<RecordPage>,
    index: usize,
    offset: usize,
}

impl RecordPool {
    pub(super) fn new(cache_line_size: u32) -> Self {
        Self {
            line: cache_line_size
                .clamp(MIN_LINE, MAX_LINE)
                .next_power_of_two() as usize,
            pages: Mutex::default(),
        }
    }

    /// Bytes in a record.
    pub(super) fn line(&self) -> usize {
        self.line
    }

    pub(super) fn allocate(&self, host: &dyn Host) -> Result<Record> {
        let mut pages = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        let mut newest_first = pages.iter().rev().filter_map(Weak::upgrade);
        if let Some((index, page)) = newest_first.find_map(|page| Some((page.free_line()?, page))) {
            return Ok(self.take(page, index));
        }
        let memory = host.allocate(host.page_size())?;
        let taken = (0..memory.size() / self.line)
            .map(|_| false.into())
            .collect();
        let page = Arc::new(RecordPage { memory, taken });
        pages.retain(|page| page.strong_count() > 0);
        pages.push(Arc::downgrade(&page));
        Ok(self.take(page, 0))
    }

    fn take(&self, page: Arc<RecordPage>, index: usize) -> Record {
        page.taken[index].store(true, Ordering::Relaxed);
        let offset = index * self.line;
        // SAFETY: the line lies in the page, and its last user has let go of it.
        unsafe { page.memory.start().add(offset).write_bytes(0, self.line) };
        Record {
            page,
            index,
            offset,
        }
    }
}

impl RecordPage {
    /// A line that stays free for as long as the pool is locked.
    fn free_line(&self) -> Option<usize> {
        self.taken
            .iter()
            .position(|taken| !taken.load(Ordering::Acquire))
    }
}

impl Record {
    /// `memory` is one zeroed line.
    pub(super) fn alone_in(memory: Pages) -> Self {
        let taken = Box::new([true.into()]);
        Self {
            page: Arc::new(RecordPage { memory, taken }),
            index: 0,
            offset: 0,
        }
    }

    /// The address, as commands carry it.
    pub(super) fn address(&self) -> u64 {
        self.page.memory.address() + self.offset as u64
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        // SAFETY: the line lies in the page.
        unsafe { self.page.memory.start().add(self.offset) }
    }

    /// The 32-bit word at `OFFSET` bytes into the record.
    ///
    /// # Safety
    ///
    /// The record outlives every use of the word.
    pub(super) unsafe fn word<const OFFSET: usize>(&self) -> Word {
        const { assert!(OFFSET < MIN_LINE as usize && OFFSET.is_multiple_of(size_of::<u32>())) };
        // SAFETY: the word lies within the record's line, as just asserted.
        Word(unsafe { self.page.memory.start().add(self.offset + OFFSET) }.cast())
    }
}

impl Drop for Record {
    // Takes no lock and leaves the page alone, since a forked child may be the one dropping.
    fn drop(&mut self) {
        self.page.taken[self.index].store(false, Ordering::Release);
    }
}

/// A big-endian word of a [`Record`]. Barriers are the caller's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Word(NonNull<AtomicU32>);

// SAFETY: the word is only reached atomically.
unsafe impl Send for Word {}
// SAFETY: as above.
unsafe impl Sync for Word {}

impl Word {
    #[inline(always)]
    fn atomic(&self) -> &AtomicU32 {
        // SAFETY: whoever made the word keeps its record alive.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub(super) fn set(self, value: u32) {
        self.atomic().store(value.to_be(), Ordering::Relaxed);
    }

    #[inline(always)]
    pub(super) fn get(self) -> u32 {
        u32::from_be(self.atomic().load(Ordering::Relaxed))
    }
}
