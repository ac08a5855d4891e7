//! The two levels of the API, as types.

use std::fmt::Debug;

use crate::Buffers;

/// Who answers for a request's memory while the adapter uses it: [`Safe`] or [`Raw`].
///
/// A queue has one level from its creation, and works only with queues of the same level.
pub trait Level: Debug + Send + Sync + Sized + 'static + sealed::Level {}

/// The queue holds each buffer until the adapter is done with it, and the CQ hands it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Safe {}

/// Posting is `unsafe`, and takes addresses and keys as C does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Raw {}

impl Level for Safe {}
impl Level for Raw {}

impl sealed::Level for Safe {
    type Held = Buffers;
    const HOLDS_BUFFERS: bool = true;
}

impl sealed::Level for Raw {
    type Held = ();
    const HOLDS_BUFFERS: bool = false;
}

pub(crate) use sealed::Held;

pub(crate) mod sealed {
    use std::fmt::Debug;

    pub trait Level {
        /// What a slot keeps for its request.
        type Held: Held;
        const HOLDS_BUFFERS: bool;
    }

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
}
