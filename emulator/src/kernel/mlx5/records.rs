//! Doorbell records. Many share a page, which the driver pins once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use rustix::param::page_size;
use zerocopy::{FromBytes, IntoBytes};

use crate::kernel::host::Host;
use crate::memory::{Pinned, Record};
use crate::{Errno, Result};

/// The pages that hold the records of a context's queues, by address.
#[derive(Debug, Default)]
pub(super) struct RecordPages(HashMap<u64, Weak<Pinned>>);

impl RecordPages {
    pub(super) fn pin<T: FromBytes + IntoBytes>(
        &mut self,
        host: &Host,
        address: u64,
    ) -> Result<Record<T>> {
        let offset = (address % page_size() as u64) as usize;
        if !offset.is_multiple_of(size_of::<T>()) {
            return Err(Errno::INVAL);
        }
        let start = address - offset as u64;
        let page = match self.0.get(&start).and_then(Weak::upgrade) {
            Some(page) => page,
            None => {
                let page = Arc::new(host.pin(start, page_size())?);
                if self.0.len() == self.0.capacity() {
                    self.0.retain(|_, page| page.strong_count() != 0);
                    self.0.reserve(self.0.len());
                }
                self.0.insert(start, Arc::downgrade(&page));
                page
            }
        };
        Ok(Record::new(page, offset))
    }
}
