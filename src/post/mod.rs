//! Posting: requests, what they carry, and the work queues that take them.

mod bounce;
mod buffers;
mod checks;
mod error;
mod payload;
mod recv;
mod request;
mod send;
mod sender;
mod signaling;
mod writer;

use uverbs_providers::{Segments, unlikely};

pub(crate) use bounce::Bounce;
pub use buffers::Buffers;
pub use error::{PostError, PostErrorKind};
pub(crate) use payload::{Extent, Gather};
pub use payload::{InlineSges, Payload, Sge, Target};
pub use recv::{RecvBatch, RecvQueue};
pub use request::{FlushScope, Request};
pub use send::{SendBatch, SendQueue};
pub(crate) use sender::Sender;
pub(crate) use writer::SendLimits;

/// The quick way's answer to a request that it leaves to the general one.
#[cold]
#[inline(always)]
fn declined<P>(payload: P) -> Result<(), P> {
    unlikely();
    Err(payload)
}

/// Whether the quick way takes these. A lone segment must spare it every detour.
#[inline(always)]
fn is_ordinary(segments: Segments<'_>) -> bool {
    match segments {
        Segments::One(only) => only.is_ordinary(),
        Segments::List(_) => true,
    }
}
