//! What a region and all of its buffers share: the memory, its owner and its registrations.

use std::any::Any;
use std::ptr::NonNull;

use super::Epoch;
use super::chunks::Chunks;
use super::keyring::Keyring;

pub(super) type Owner = Box<dyn Any + Send + Sync>;

pub(super) struct Allocation {
    pub(super) keys: Keyring<()>,
    /// Dangling where the memory has no address in this process.
    pub(super) start: NonNull<u8>,
    pub(super) len: usize,
    /// Set while a pool hands the memory out.
    pub(super) chunks: Option<Chunks>,
    pub(super) owner: Option<Owner>,
    epoch: Epoch,
}

#[allow(unsafe_code)]
// SAFETY: `start` is valid on any thread while `owner` lives, and buffers rule who may use it.
unsafe impl Send for Allocation {}
#[allow(unsafe_code)]
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub(super) fn new(start: NonNull<u8>, len: usize, owner: Owner) -> Self {
        Self {
            keys: Keyring::new(),
            start,
            len,
            chunks: None,
            owner: Some(owner),
            epoch: Epoch::current(),
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.epoch.is_current() {
            std::mem::forget(self.owner.take());
        }
    }
}
