//! Doorbell records. Many share a page, which the driver pins once.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use rustix::param::page_size;
use zerocopy::{FromBytes, IntoBytes};

use crate::memory::{Memory, Pinned};
use crate::{Errno, Result};

/// The pages that hold the records of a context's queues, by address.
#[derive(Debug, Default)]
pub(super) struct RecordPages(HashMap<u64, Weak<Pinned>>);

impl RecordPages {
    pub(super) fn pin<T>(&mut self, memory: &Memory, address: u64) -> Result<Record<T>> {
        let offset = (address % page_size() as u64) as usize;
        if !offset.is_multiple_of(size_of::<T>()) {
            return Err(Errno::INVAL);
        }
        let start = address - offset as u64;
        let page = match self.0.get(&start).and_then(Weak::upgrade) {
            Some(page) => page,
            None => {
                let page = Arc::new(memory.pin(start, page_size())?);
                self.0.retain(|_, page| page.strong_count() != 0);
                self.0.insert(start, Arc::downgrade(&page));
                page
            }
        };
        Ok(Record {
            page,
            offset,
            layout: PhantomData,
        })
    }
}

#[derive(Debug)]
pub(super) struct Record<T> {
    page: Arc<Pinned>,
    offset: usize,
    layout: PhantomData<T>,
}

impl<T: FromBytes + IntoBytes> Record<T> {
    pub(super) fn read(&self) -> T {
        self.page.read(self.offset)
    }
}
