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
pub mod unslotted;

use address::Address;
use completion::CompletionQueue;
use receive::{RecvQueue, SharedQueue};
use send::SendQueue;

use std::sync::Arc;

use uverbs_abi::DriverId;

use crate::{Adapter, Host, OpenRequest, Provider, Quirks, Result, Submit};

/// Soft-RoCE.
#[derive(Clone, Copy, Debug)]
pub struct Rxe;

impl Provider for Rxe {
    const DRIVER: DriverId = DriverId::RXE;
    // A reset notes where the send queue resumes before it empties that queue, hence the second.
    const QUIRKS: Quirks = Quirks::NEEDS_SECOND_RESET
        .union(Quirks::NO_RESET_WHILE_DRAINING)
        .union(Quirks::NO_RECEIVES_IN_RESET)
        .union(Quirks::NO_LAST_WQE_EVENT)
        .union(Quirks::DROPS_CQES)
        .union(Quirks::UNSLOTTED);

    type Send = SendQueue;
    type Recv = RecvQueue;
    type Shared = SharedQueue;
    type Cq = CompletionQueue;
    type Address = Address;
    type View = ();

    fn open(
        request: &OpenRequest,
        host: Arc<dyn Host>,
        submit: Submit<'_, ()>,
    ) -> Result<Box<dyn Adapter>> {
        adapter::open(request, host, submit)
    }
}
