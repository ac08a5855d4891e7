//! The provider for EFA, Amazon's Elastic Fabric Adapter.
//!
//! The kernel allocates every ring, and we map it. Send rings lie in the adapter's own memory, and
//! WQEs are pushed into them. Each request gets a CQE, in any order, which repeats its tag.

mod compose;
mod context;
mod cq;
pub mod direct;
mod entry;
mod limits;
mod queues;
mod receive;
mod send;
mod source_gids;
mod sub_cq;

use std::convert::Infallible;
use std::sync::Arc;

use uverbs_abi::DriverId;

use crate::{Adapter, Host, OpenRequest, Provider, Quirks, Result, Submit};

/// The Elastic Fabric Adapter.
#[derive(Clone, Copy, Debug)]
pub struct Efa;

impl Provider for Efa {
    const DRIVER: DriverId = DriverId::EFA;
    const QUIRKS: Quirks = Quirks::ANY_ORDER
        .union(Quirks::POSTS_ONLY_WHEN_READY)
        .union(Quirks::NO_INLINE_WRITES)
        .union(Quirks::ANY_LENGTH)
        .union(Quirks::TERSE_COMPLETIONS)
        .union(Quirks::ONLY_DATAGRAMS);

    type Send = send::SendQueue;
    type Recv = receive::RecvQueue;
    type Shared = Infallible;
    type Cq = cq::CompletionQueue;
    /// The adapter's number for it.
    type Address = u16;
    type View = ();

    fn open(
        request: &OpenRequest,
        host: Arc<dyn Host>,
        submit: Submit<'_, ()>,
    ) -> Result<Box<dyn Adapter>> {
        context::open(request, host, submit)
    }
}
