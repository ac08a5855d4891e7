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
mod extensions;
mod geometry;
mod plan;
mod lender;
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

use address::Address;
use cq::CompletionQueue;
use receive::{RecvQueue, SharedQueue};
use scatter::View;
use send::SendQueue;

use std::sync::Arc;

use uverbs_abi::DriverId;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Adapter, DriverData, Error, Host, OpenRequest, Provider, Quirks, Result, Submit};

/// Connect-IB, ConnectX-4 and later.
#[derive(Clone, Copy, Debug)]
pub struct Mlx5;

impl Provider for Mlx5 {
    const DRIVER: DriverId = DriverId::MLX5;
    const QUIRKS: Quirks = Quirks::NO_EARLY_POSTS.union(Quirks::SEGMENTS_PAST_LIMIT);
    const SETTINGS: &[&str] = &[
        "MLX5_CQE_SIZE",
        "MLX5_SCATTER_TO_CQE",
        "MLX5_SINGLE_THREADED",
    ];

    type Send = SendQueue;
    type Recv = RecvQueue;
    type Shared = SharedQueue;
    type Cq = CompletionQueue;
    type Address = Address;
    type View = View;

    fn open(
        request: &OpenRequest,
        host: Arc<dyn Host>,
        submit: Submit<'_, ()>,
    ) -> Result<Box<dyn Adapter>> {
        context::open(request, host, submit)
    }

    fn import(request: &OpenRequest, host: Arc<dyn Host>) -> Result<(Box<dyn Adapter>, u32)> {
        context::import(request, host)
    }
}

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
