//! Posting: requests, what they carry, and how they get into a work queue.

mod bounce;
mod checks;
mod error;
mod payload;
mod request;
mod sender;
mod signaling;
mod writer;

use uverbs_providers::{Segments, unlikely};

pub(crate) use bounce::Bounce;
pub use error::{PostError, PostErrorKind};
pub(crate) use payload::{Extent, Gather};
pub use payload::{InlineSges, Payload, Target};
pub use request::{FlushScope, Request};
pub(crate) use sender::Sender;
pub(crate) use writer::SendLimits;

/// The quick way's answer to a request that it leaves to the general one.
#[cold]
#[inline(always)]
pub(crate) fn declined<P>(payload: P) -> Result<(), P> {
    unlikely();
    Err(payload)
}

/// Whether the quick way takes these. A lone segment must spare it every detour.
#[inline(always)]
pub(crate) fn is_ordinary(segments: Segments<'_>) -> bool {
    match segments {
        Segments::One(only) => only.is_ordinary(),
        Segments::List(_) => true,
    }
}
