//! Posting: requests, what they carry, and how they get into a work queue.

mod bounce;
mod error;
mod payload;
mod receiver;
mod request;
mod retained;
mod sender;
mod signaling;
mod unslotted;
mod validate;

use uverbs_providers::{Segments, unlikely};

pub(crate) use bounce::Bounce;
pub use error::{PostError, PostErrorKind};
pub(crate) use payload::{Extent, Gather};
pub use payload::{InlineSges, Payload, SgeRef, Target};
pub(crate) use receiver::Receiver;
pub use request::{FlushScope, Request};
pub(crate) use sender::Sender;
pub(crate) use validate::SendLimits;

/// The fast path's answer to a request that it leaves to the general path.
#[cold]
#[inline(always)]
pub(crate) fn declined<P>(payload: P) -> Result<(), P> {
    unlikely();
    Err(payload)
}

/// The fast path needs a single SGE's length to be nonzero and below 2 GiB.
#[inline(always)]
fn is_ordinary(segments: Segments<'_>) -> bool {
    match segments {
        Segments::One(only) => only.is_ordinary(),
        Segments::List(_) => true,
    }
}
