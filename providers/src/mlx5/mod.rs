//! The mlx5 provider: Connect-IB, ConnectX-4 and later.
//!
//! Its data path allocates nothing, makes no system call, and locks only a BlueFlame register that
//! several QPs share. It asks for CQE version 0, so that CQEs name their QP by number.

mod address;
mod clock;
mod compose;
mod context;
mod cq;
mod cqes;
pub mod direct;
mod doorbell;
mod entry;
mod geometry;
mod queues;
mod receive;
mod record;
mod scatter;
mod send;
#[cfg(test)]
mod tests;
mod uar;
mod window;
mod wqes;

pub(crate) use address::Address;
pub(crate) use context::open;
pub(crate) use cq::CompletionQueue;
pub(crate) use receive::{RecvQueue, SharedQueue};
pub(crate) use scatter::View;
pub(crate) use send::SendQueue;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{DriverData, Error, Result};

/// Sends `command` as driver-private data, and returns the generic and the private answer.
fn exchange<T, Response: Default + FromBytes + IntoBytes>(
    command: &(impl IntoBytes + Immutable),
    submit: impl FnOnce(DriverData<'_>) -> Result<T>,
) -> Result<(T, Response)> {
    let mut response = Response::default();
    let answer = submit(DriverData {
        input: command.as_bytes(),
        output: response.as_mut_bytes(),
    })?;
    Ok((answer, response))
}

/// Passes on a number from the kernel if it is `plausible`.
fn check<T: Copy + Into<u64>>(
    what: &'static str,
    value: T,
    plausible: impl FnOnce(T) -> bool,
) -> Result<T> {
    if plausible(value) {
        Ok(value)
    } else {
        Err(Error::Malformed {
            what,
            value: value.into(),
        })
    }
}
