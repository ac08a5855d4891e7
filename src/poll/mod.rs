//! Polling: from a CQE to the completion of the request that it names.

mod completion;
mod fast;
mod late_reads;
mod mailbox;
mod poller;
mod resolve;
mod route;
mod routes;
mod status;
#[cfg(test)]
mod tests;

pub use completion::Completion;
pub(crate) use fast::FastPoll;
pub(crate) use mailbox::{Ending, Mailbox};
pub(crate) use poller::Poller;
pub(crate) use route::{Receives, Route};
pub(crate) use routes::Owner;
pub use status::Status;
