//! The guest as a device reaches it: its memory by bus address, and its interrupt vectors.
//!
//! A device has no other way to memory, so no address that a guest makes up leads outside it.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Mutex, MutexGuard, PoisonError};

use uverbs_emulator::memory::{Dma, Mapping, Pinned};
use uverbs_emulator::transport::Denied;

/// One virtual machine.
#[derive(Debug, Default)]
pub struct Guest {
    /// Writable mappings, by their first bus address.
    memory: Mutex<BTreeMap<u64, Mapping>>,
    /// An eventfd for each vector that is enabled.
    vectors: Mutex<BTreeMap<u32, File>>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Guest {
    /// The bus address at which a device may map memory of its own. No RAM lies so high.
    pub const DEVICE_MEMORY: u64 = 1 << 63;

    /// Makes writable `pages` reachable from the bus address `start` on.
    pub fn map(&self, start: u64, pages: Mapping) {
        lock(&self.memory).insert(start, pages);
    }

    /// Removes the mappings that start in a range. A ring that lies in one keeps it alive.
    pub(crate) fn unmap(&self, starts: Range<u64>) {
        lock(&self.memory).retain(|start, _| !starts.contains(start));
    }

    /// Replaces a range of vectors by these eventfds, which may be fewer.
    pub(crate) fn set_vectors(&self, range: Range<u32>, eventfds: Vec<File>) {
        let mut vectors = lock(&self.vectors);
        vectors.retain(|vector, _| !range.contains(vector));
        vectors.extend(range.zip(eventfds));
    }

    /// Raises an interrupt, if its vector is enabled.
    pub fn interrupt(&self, vector: u32) {
        if let Some(mut eventfd) = lock(&self.vectors).get(&vector) {
            // It fails only if so many are pending that one more changes nothing.
            let _ = eventfd.write(&1_u64.to_ne_bytes());
        }
    }

    /// These ranges, each an address and a length, as one ring. `None` unless all are the guest's.
    pub fn pin(&self, ranges: impl IntoIterator<Item = (u64, usize)>) -> Option<Pinned> {
        let mut parts = Vec::new();
        for (address, length) in ranges {
            let keep = |pages: &Mapping, start, part: Range<usize>| {
                parts.push((pages.clone(), start..start + part.len()));
            };
            self.visit(address, length, keep).ok()?;
        }
        Pinned::join(parts)
    }

    /// Gives `visit` each mapping that holds a part of a range, that part's offset in it, and its
    /// place within the range.
    fn visit(
        &self,
        address: u64,
        length: usize,
        mut visit: impl FnMut(&Mapping, usize, Range<usize>),
    ) -> Result<(), Denied> {
        let memory = lock(&self.memory);
        let mut done = 0;
        while done < length {
            let at = address.checked_add(done as u64).ok_or(Denied)?;
            let (start, pages) = memory.range(..=at).next_back().ok_or(Denied)?;
            let offset = usize::try_from(at - start).map_err(|_| Denied)?;
            let room = pages.size().checked_sub(offset).filter(|&room| room > 0);
            let end = done + room.ok_or(Denied)?.min(length - done);
            visit(pages, offset, done..end);
            done = end;
        }
        Ok(())
    }
}

impl Dma for Guest {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Denied> {
        fence(Ordering::Acquire);
        self.visit(address, into.len(), |pages, offset, part| {
            let into = &mut into[part];
            // SAFETY: `visit` keeps the part inside the mapping, to which no reference exists. The
            // guest may write meanwhile, which changes only which bytes are read.
            unsafe { ptr::copy(pages.as_ptr().add(offset), into.as_mut_ptr(), into.len()) }
        })
    }

    /// The last byte arrives last, since programs poll it.
    fn write(&self, address: u64, from: &[u8]) -> Result<(), Denied> {
        self.visit(address, from.len(), |pages, offset, part| {
            let Some((&last, rest)) = from[part].split_last() else {
                return;
            };
            // SAFETY: `visit` keeps the part inside the mapping, to which no reference exists.
            unsafe {
                let first = pages.as_ptr().add(offset);
                ptr::copy(rest.as_ptr(), first, rest.len());
                fence(Ordering::Release);
                first.add(rest.len()).write_volatile(last);
            }
        })
    }
}
