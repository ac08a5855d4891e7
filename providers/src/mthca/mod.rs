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

pub(crate) use address::Address;
pub(crate) use context::open;
pub(crate) use cq::CompletionQueue;
pub(crate) use entry::View;
pub(crate) use recv::RecvQueue;
pub(crate) use send::SendQueue;
pub(crate) use srq::SharedQueue;

use std::ops::RangeInclusive;

use uverbs_abi::mthca::NUMBER_MASK;

use crate::{Error, Result};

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
