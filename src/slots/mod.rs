//! Where a request's cookie and buffers wait between posting and polling.
//!
//! Posters and pollers may be different threads, and share nothing else on the data path.

mod operation;
mod ring;
mod send;
mod shared;

pub use operation::Operation;
pub(crate) use ring::unordered::Unordered;
pub(crate) use ring::{Consumer, Producer, Release, Table};
pub(crate) use send::{Label, SendSlot};
pub(crate) use shared::{Claim, SharedProducer, SharedTable};

/// What a receive request leaves behind.
#[derive(Debug)]
pub(crate) struct RecvSlot<H> {
    pub(crate) cookie: u64,
    /// The provider's name for the WQE.
    pub(crate) tag: u32,
    pub(crate) held: H,
}

/// Keeps what one thread writes off the cache lines of another.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct CacheLine<T>(pub(crate) T);
