//! What a region and all of its buffers share: the memory, its owner and its registrations.

#![allow(unsafe_code)]

use std::any::Any;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;

use super::recycler::Recycler;
use super::slice::unregistered;
use crate::Result;
use crate::memory::registration::keyring::Keyring;
use crate::memory::{DeviceMemory, Mr};
use crate::sys::Epoch;

pub(super) type Owner = Box<dyn Any + Send + Sync>;

pub(in crate::memory) struct Allocation {
    pub(in crate::memory) keys: Keyring<Holder>,
    /// Dangling unless the place is [`Place::Virtual`].
    pub(in crate::memory) start: NonNull<u8>,
    pub(in crate::memory) len: usize,
    pub(in crate::memory) place: Place,
    /// Whether safe code supplied the memory, whose pages the allocator may therefore use.
    pub(in crate::memory) may_be_heap: bool,
    /// Set once a pool or an allocator hands the memory out.
    pub(super) recycler: Option<Recycler>,
    /// Whether the region is gone, so that only buffers refer to this.
    pub(super) orphaned: AtomicBool,
    /// Keeps virtual memory mapped.
    pub(in crate::memory) owner: Option<Owner>,
    epoch: Epoch,
}

// SAFETY: `start` is valid on any thread while `owner` lives, and buffers rule who may use it.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

/// Where memory is, which decides how it is registered.
pub(in crate::memory) enum Place {
    Virtual,
    DmaBuf { fd: OwnedFd, offset: u64 },
    Device(DeviceMemory),
}

/// What keeps an allocation's keys valid.
pub(in crate::memory) enum Holder {
    Own(Mr),
    /// A lease or an implicit registration. It grants local rights only, so it may safely cover
    /// more than the memory, and outlive it.
    Wider {
        _keeper: Owner,
    },
}

impl Allocation {
    pub(in crate::memory) fn new(start: NonNull<u8>, len: usize, owner: Owner) -> Self {
        let mut allocation = Self::at(Place::Virtual, len);
        (allocation.start, allocation.owner) = (start, Some(owner));
        allocation
    }

    pub(super) fn at(place: Place, len: usize) -> Self {
        Self {
            keys: Keyring::new(),
            start: NonNull::dangling(),
            len,
            place,
            may_be_heap: false,
            recycler: None,
            orphaned: AtomicBool::new(false),
            owner: None,
            epoch: Epoch::current(),
        }
    }

    /// After a failure the registration is still there.
    pub(in crate::memory) fn deregister(&mut self, pd_id: usize) -> Result<()> {
        if let (_, Holder::Own(mr)) = self.keys.find_mut(pd_id).ok_or_else(unregistered)? {
            mr.dereg_in_place()?;
        }
        self.keys.remove(pd_id);
        Ok(())
    }

    pub(super) fn deregister_all(&mut self) -> Result<()> {
        while let Some(pd_id) = self.keys.first_pd() {
            self.deregister(pd_id)?;
        }
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A child may not have inherited the memory, and may have reused its address.
        let mut may_free = self.epoch.is_current();
        while let Some(holder) = self
            .keys
            .first_pd()
            .and_then(|pd_id| self.keys.remove(pd_id))
        {
            if let Holder::Own(mut mr) = holder {
                may_free &= mr.retire();
            }
        }
        if !may_free {
            std::mem::forget(self.owner.take());
        }
    }
}
