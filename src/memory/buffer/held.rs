//! What a queue keeps for a request while the adapter works: buffers, or nothing.

use std::fmt::Debug;

/// The methods are the queues' business: they take no `self`, to stay out of users' way.
pub trait Held: Debug + Default + Send + Sync + 'static {
    fn holds_nothing(this: &Self) -> bool;

    /// Whether it has no room for buffers either, and so needs no drop.
    fn owns_nothing(this: &Self) -> bool;

    /// Sets the lengths to cover `len` bytes, filling one buffer after another.
    fn set_filled(this: &mut Self, len: usize);

    /// Copies in bytes that arrived in a CQE, and says whether they could be.
    fn deliver(this: &mut Self, bytes: &[u8]) -> bool;
}

impl Held for () {
    #[inline(always)]
    fn holds_nothing((): &()) -> bool {
        true
    }

    #[inline(always)]
    fn owns_nothing((): &()) -> bool {
        true
    }

    #[inline(always)]
    fn set_filled((): &mut (), _: usize) {}

    fn deliver((): &mut (), _: &[u8]) -> bool {
        false
    }
}
