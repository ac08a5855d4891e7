//! The provider for rxe, the kernel's software RoCE device.
//!
//! The kernel allocates every ring, and we map it. There are no registers: a batch of sends is
//! announced by one command, and receives need none.

mod adapter;
mod address;
mod completion;
mod receive;
mod request_id;
mod ring;
mod segments;
mod send;
#[cfg(test)]
mod tests;

pub(crate) use adapter::open;
pub(crate) use address::Address;
pub(crate) use completion::CompletionQueue;
pub(crate) use receive::{RecvQueue, SharedQueue};
pub(crate) use send::SendQueue;
