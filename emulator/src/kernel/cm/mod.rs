//! The kernel's RDMA connection manager: what `/dev/infiniband/rdma_cm` is to a program.
//!
//! It takes the commands of Linux's `rdma_ucm`, and gives its events. Where Linux sends management
//! datagrams, two emulators exchange messages over a stream: a Unix socket on one machine, and TCP
//! between machines. docs/connecting.md has the messages.
//!
//! ```text
//! command, file              the commands, and each open file's queue of events
//! manager, poller            the identifiers of a process, and the thread that serves their sockets
//! id                         one identifier's state, changed by
//!   resolve                  binding, and finding the way
//!   handshake, offer         connecting and disconnecting
//!   query, multicast         what the program asks about it
//! port, listener, stream     the sockets of a bound, a listening and a connected identifier
//! ```

mod address;
mod command;
mod file;
mod handshake;
mod id;
mod listener;
mod manager;
mod message;
mod multicast;
mod offer;
mod poller;
mod port;
mod query;
mod resolve;
mod stream;

pub use file::{Caller, FILE_MODE, File, write};
pub use manager::release_tcp_port;
pub(crate) use manager::remove_device;
