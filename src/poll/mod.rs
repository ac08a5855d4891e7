//! Polling: from a CQE to the completion of the request that it names.

mod completion;
mod mailbox;
mod plain;
mod poller;
mod resolve;
mod routes;
mod status;

pub use completion::Completion;
pub(crate) use mailbox::{Ending, Mailbox};
pub(crate) use plain::Glance;
pub(crate) use poller::Poller;
pub(crate) use routes::{Receives, Route};
pub use status::Status;
