//! Posting: requests, what they carry, and the work queues that take them.

mod bounce;
mod buffers;
mod error;
mod payload;
mod recv;
mod request;
mod send;
mod sender;

pub(crate) use bounce::Bounce;
pub use buffers::Buffers;
pub use error::{PostError, PostErrorKind};
pub(crate) use payload::{Extent, Gather};
pub use payload::{InlineSges, Payload, Sge, Target};
pub use recv::{RecvBatch, RecvQueue};
pub use request::{FlushScope, Request};
pub use send::{SendBatch, SendQueue};
pub(crate) use sender::{SendLimits, Sender};
