//! Polling: from a CQE to the completion of the request that it names.

mod backlog;
mod completion;
mod fast;
mod gate;
mod late_reads;
mod poller;
mod reader;
mod resolve;
mod route;
mod routes;
mod shared;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use backlog::Backlog;
pub use completion::Completion;
pub(crate) use fast::FastPoll;
pub(crate) use gate::{Gate, Pass};
pub(crate) use poller::{Ending, Poller};
pub(crate) use reader::{CqState, Reader};
pub(crate) use route::{Receives, Route};
pub(crate) use routes::Owner;
pub(crate) use shared::{Poster, SharedReceives};
pub use status::Status;
