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

pub(crate) mod sealed {
    use crate::memory::Held;

    pub trait Level {
        /// What a slot keeps for its request.
        type Held: Held;
        const HOLDS_BUFFERS: bool;
    }
}
