//! The provider for siw, the kernel's software iWARP device.
//!
//! The kernel allocates every ring, and we map it. There are no registers: a batch of sends is
//! announced by one command, and receives and arming need none.

mod adapter;
mod completion;
mod receive;
mod ring;
mod send;

use std::convert::Infallible;
use std::sync::Arc;

use uverbs_abi::{DriverId, siw};

use crate::{Adapter, Host, OpenRequest, Provider, Quirks, Result, Submit};

/// Software iWARP.
#[derive(Clone, Copy, Debug)]
pub struct Siw;

impl Provider for Siw {
    const DRIVER: DriverId = siw::DRIVER;
    // It lends TCP the pages of a long unsignalled send, where it copies those of a signalled one.
    const QUIRKS: Quirks = Quirks::IWARP
        .union(Quirks::SENDS_PASS_READS)
        .union(Quirks::UNSIGNALED_LINGERS)
        .union(Quirks::DROPS_CQES)
        .union(Quirks::NO_LAST_WQE_EVENT)
        .union(Quirks::IGNORES_IOVA);

    type Send = send::SendQueue;
    type Recv = receive::RecvQueue;
    type Shared = receive::SharedQueue;
    type Cq = completion::CompletionQueue;
    type Address = Infallible;
    type View = ();

    fn open(
        request: &OpenRequest,
        host: Arc<dyn Host>,
        submit: Submit<'_, ()>,
    ) -> Result<Box<dyn Adapter>> {
        adapter::open(request, host, submit)
    }
}
