//! The provider for InfiniHost adapters, in both generations.
//!
//! The kernel driver does little for a user's queues. The provider registers its own rings as
//! memory regions, keeps Arbel's table of doorbell records, and builds address vectors.

mod address;
mod compose;
mod context;
mod cq;
mod cursor;
mod entry;
mod memory;
mod qp;
mod records;
mod recv;
mod send;
mod srq;
mod wqes;

use address::Address;
use cq::CompletionQueue;
use entry::View;
use recv::RecvQueue;
use send::SendQueue;
use srq::SharedQueue;

use std::ops::RangeInclusive;
use std::sync::Arc;

use uverbs_abi::DriverId;
use uverbs_abi::mthca::NUMBER_MASK;

use crate::{Adapter, Error, Host, OpenRequest, Provider, Result, Submit};

/// InfiniHost adapters.
#[derive(Clone, Copy, Debug)]
pub struct Mthca;

impl Provider for Mthca {
    const DRIVER: DriverId = DriverId::MTHCA;

    type Send = SendQueue;
    type Recv = RecvQueue;
    type Shared = SharedQueue;
    type Cq = CompletionQueue;
    type Address = Address;
    type View = View;

    fn check(request: &OpenRequest) -> std::result::Result<(), &'static str> {
        let unknown = "sysfs doesn't tell its generation; mount /sys";
        request.pci_device.map(drop).ok_or(unknown)
    }

    fn open(
        request: &OpenRequest,
        host: Arc<dyn Host>,
        submit: Submit<'_, ()>,
    ) -> Result<Box<dyn Adapter>> {
        context::open(request, host, submit)
    }
}

/// Accepts a value from the kernel only if the rings that were laid out can honour it.
fn granted(what: &'static str, value: u32, possible: RangeInclusive<u32>) -> Result<u32> {
    if possible.contains(&value) {
        return Ok(value);
    }
    Err(Error::Malformed {
        what,
        value: value.into(),
    })
}

/// Accepts a number from the kernel only if it fits the adapter's fields.
fn number(what: &'static str, value: u32) -> Result<u32> {
    granted(what, value, 0..=NUMBER_MASK)
}

/// Refuses a request for more than `limit`.
fn within(what: &'static str, asked: u32, limit: u32) -> Result<()> {
    if asked <= limit {
        return Ok(());
    }
    Err(Error::Limit {
        what,
        asked: asked.into(),
        limit: limit.into(),
    })
}

const TOO_LARGE: Error =
    Error::Invalid("the queues would take more than the 4 GiB that the adapter can address");
