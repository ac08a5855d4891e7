//! Where a request's cookie and buffers wait between posting and polling.
//!
//! Posters and pollers may be different threads, and share nothing else on the data path.

mod ordered;
mod unordered;

pub(crate) use ordered::{Consumer, Producer, Release, Table};
pub(crate) use unordered::{Claim, SharedProducer, SharedTable};

use crate::Operation;

/// What a send request leaves behind.
#[derive(Debug)]
pub(crate) struct SendSlot<H> {
    pub(crate) cookie: u64,
    /// The provider's name for the WQE.
    pub(crate) tag: u32,
    pub(crate) operation: Operation,
    pub(crate) marks: Marks,
    pub(crate) held: H,
}

bitflags::bitflags! {
    /// What a send's completion needs to know of its request.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Marks: u8 {
        /// The caller asked for a completion.
        const SIGNALED = 1 << 0;
        const IMMEDIATE = 1 << 1;
    }
}

impl<H> SendSlot<H> {
    #[inline(always)]
    pub(crate) fn is_signaled(&self) -> bool {
        self.marks.contains(Marks::SIGNALED)
    }
}

/// What a receive request leaves behind.
#[derive(Debug)]
pub(crate) struct RecvSlot<H> {
    pub(crate) cookie: u64,
    pub(crate) held: H,
}

/// Keeps what one thread writes off the cache lines of another.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct CacheLine<T>(pub(crate) T);
