//! The names by which events refer to queues.

use std::sync::atomic::{AtomicU64, Ordering};

/// Names one CQ, QP or SRQ. Unlike a QP number, it is never used again in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u64);

impl ObjectId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// The id that the kernel hands back with an event.
    pub(crate) fn from_user_handle(handle: u64) -> Self {
        Self(handle)
    }

    /// What the kernel is given when the object is made.
    pub(crate) fn user_handle(self) -> u64 {
        self.0
    }
}
