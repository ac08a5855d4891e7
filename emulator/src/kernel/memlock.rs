//! The count of pinned bytes, held against a limit as Linux holds it against `RLIMIT_MEMLOCK`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Errno, Result};

#[derive(Debug)]
pub(super) struct Memlock {
    limit: Option<u64>,
    pinned: Arc<AtomicU64>,
}

/// Bytes that count as pinned until this is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    bytes: u64,
    pinned: Arc<AtomicU64>,
}

impl Memlock {
    pub(super) fn new(limit: Option<u64>) -> Self {
        let pinned = Arc::default();
        Self { limit, pinned }
    }

    pub(super) fn pinned(&self) -> u64 {
        self.pinned.load(Relaxed)
    }

    pub(super) fn charge(&self, bytes: u64) -> Result<Charge> {
        let limit = self.limit.unwrap_or(u64::MAX);
        if limit == 0 {
            return Err(Errno::PERM);
        }
        if bytes > limit - self.pinned() {
            return Err(Errno::NOMEM);
        }
        self.pinned.fetch_add(bytes, Relaxed);
        let pinned = Arc::clone(&self.pinned);
        Ok(Charge { bytes, pinned })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pinned.fetch_sub(self.bytes, Relaxed);
    }
}
