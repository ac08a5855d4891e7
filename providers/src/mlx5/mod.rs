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
mod lender;
mod plan;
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

use crate::exchange::{check, exchange};
use crate::{Adapter, Host, OpenRequest, Provider, Quirks, Result, Submit};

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
