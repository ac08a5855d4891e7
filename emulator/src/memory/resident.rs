//! Memory of this process that is known to stay mapped, and so is copied without a system call.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};
use std::sync::atomic::{Ordering, fence};

use super::Dma;
use crate::transport::Denied;

/// A range of addresses that can't fault. It refuses all others.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    start: u64,
    end: u64,
}

impl Resident {
    /// # Safety
    ///
    /// The range stays mapped, readable and writable, for as long as this or a copy is used.
    pub(crate) unsafe fn new(Range { start, end }: Range<u64>) -> Self {
        Self { start, end }
    }

    pub(crate) fn locate(&self, address: u64, length: usize) -> Result<*mut u8, Denied> {
        let end = address.checked_add(length as u64).ok_or(Denied)?;
        (self.start <= address && end <= self.end)
            .then(|| with_exposed_provenance_mut(address as usize))
            .ok_or(Denied)
    }
}

impl Dma for Resident {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Denied> {
        let from = self.locate(address, into.len())?;
        // SAFETY: the range is mapped, and a command gave it to the device.
        unsafe { copy_nonoverlapping(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Programs watch the end of a message, so its last word is stored last.
    fn write(&self, address: u64, from: &[u8]) -> Result<(), Denied> {
        let to = self.locate(address, from.len())?;
        let (body, end) = from.split_at(from.len().saturating_sub(size_of::<u64>()));
        // SAFETY: as for reading.
        unsafe {
            copy_nonoverlapping(body.as_ptr(), to, body.len());
            fence(Ordering::Release);
            copy_nonoverlapping(end.as_ptr(), to.add(body.len()), end.len());
        }
        Ok(())
    }
}
