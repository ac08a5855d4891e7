//! Arbel's doorbell records: counters in host memory, which the adapter finds by their index.
//!
//! ```text
//! index 0                                                          the table's end
//! | send and arming records -> |  never mapped  | <- receive and consumer records |
//! ```
//!
//! The kernel pins a page when a command first names it, and expects it at the same address until
//! the context closes. So pages are kept once they exist.
//!
//! Any thread may write a record, so each has a cache line to itself until its group has a quarter
//! of the table. To the adapter, the records between are like those of queues that are gone.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uverbs_abi::mthca::{RECORD_PAGE_SIZE, RECORDS_PER_PAGE, Record, RecordKind};

use super::memory::{Word, Words};
use crate::{Error, Host, Result};

/// Pages between the two groups that stay unused, as in the kernel's own table.
const GAP: usize = 2;
const RECORDS_PER_LINE: usize = 64 / size_of::<Record>();

/// The records of a context.
#[derive(Debug)]
pub(super) struct Table {
    host: Arc<dyn Host>,
    pages: usize,
    /// The group that grows downwards, then the one that grows upwards.
    groups: Mutex<[Group; 2]>,
}

/// The records at one end of the table. A record's rank is its distance from that end.
#[derive(Debug, Default)]
struct Group {
    pages: Vec<Words>,
    /// The free records: each one's place in its cache line, and its rank.
    free: BTreeSet<(usize, usize)>,
}

impl Group {
    fn add_free(&mut self, rank: usize) {
        self.free.insert((rank % RECORDS_PER_LINE, rank));
    }

    fn add_page(&mut self, page: Words) {
        let first = self.pages.len() * RECORDS_PER_PAGE;
        self.pages.push(page);
        (first..first + RECORDS_PER_PAGE).for_each(|rank| self.add_free(rank));
    }
}

impl Table {
    /// A table of `size` bytes.
    pub(super) fn new(host: Arc<dyn Host>, size: u32) -> Arc<Self> {
        let pages = size as usize / RECORD_PAGE_SIZE;
        Arc::new(Self {
            host,
            pages,
            groups: Mutex::default(),
        })
    }

    fn groups(&self) -> MutexGuard<'_, [Group; 2]> {
        self.groups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a free record: the first of a cache line, if that can be.
    pub(super) fn take(self: &Arc<Self>, kind: RecordKind) -> Result<Slot> {
        let mut groups = self.groups();
        let mapped: usize = groups.iter().map(|group| group.pages.len()).sum();
        let group = &mut groups[usize::from(kind.grows_upwards())];
        let wants_page = match group.free.first() {
            None => true,
            Some(&(place, _)) => place != 0 && group.pages.len() < self.pages / 4,
        };
        if wants_page && mapped + GAP < self.pages {
            group.add_page(Words::allocate(&*self.host, RECORD_PAGE_SIZE)?);
        }
        let (_, rank) = group.free.pop_first().ok_or(Error::Invalid(
            "this context has no doorbell record left: destroy some queues, or open another",
        ))?;
        let last = self.pages * RECORDS_PER_PAGE - 1;
        let index = match kind.grows_upwards() {
            true => rank,
            false => last - rank,
        };
        Ok(Slot {
            word: Word::of(
                &group.pages[rank / RECORDS_PER_PAGE],
                index % RECORDS_PER_PAGE,
            ),
            index,
            blank: Record::default(),
            kind,
            rank,
            table: Arc::clone(self),
        })
    }
}

/// One record, which is cleared and freed on drop.
#[derive(Debug)]
pub(super) struct Slot {
    word: Word,
    index: usize,
    blank: Record,
    kind: RecordKind,
    rank: usize,
    table: Arc<Table>,
}

impl Slot {
    /// The page's address and the record's index, as commands carry them. Zeros on Tavor.
    pub(super) fn locate(slot: Option<&Self>) -> (u64, u32) {
        slot.map_or((0, 0), |slot| {
            (slot.word.pages().address(), slot.index as u32)
        })
    }

    /// Gives the record to the queue that the kernel has just numbered.
    pub(super) fn assign(mut self, number: u32) -> Arc<Self> {
        self.blank = Record::new(self.kind, number);
        self.store(self.blank);
        Arc::new(self)
    }

    #[inline(always)]
    pub(super) fn set(&self, counter: u32) {
        set_counter(&self.word, self.blank, counter);
    }

    #[inline(always)]
    pub(super) fn store(&self, record: Record) {
        self.word.store(zerocopy::transmute!(record));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // A forked child has neither the page nor, perhaps, the thread that holds the lock.
        if !self.table.host.is_inherited() {
            self.store(Record::default());
            self.table.groups()[usize::from(self.kind.grows_upwards())].add_free(self.rank);
        }
    }
}

/// The record of a work queue, which its poster reaches without following a pointer to the slot.
#[derive(Debug)]
pub(super) struct Counter {
    word: Word,
    blank: Record,
    _slot: Arc<Slot>,
}

impl Counter {
    pub(super) fn of(slot: &Arc<Slot>) -> Self {
        Self {
            word: slot.word.clone(),
            blank: slot.blank,
            _slot: Arc::clone(slot),
        }
    }

    /// Sets the count of WQEs that were posted.
    #[inline(always)]
    pub(super) fn set(&self, posted: u16) {
        set_counter(&self.word, self.blank, posted.into());
    }
}

/// Stores the whole record at once.
#[inline(always)]
fn set_counter(word: &Word, blank: Record, counter: u32) {
    let counter = counter.into();
    word.store(zerocopy::transmute!(Record { counter, ..blank }));
}
