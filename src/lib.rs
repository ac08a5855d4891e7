//! RDMA verbs in pure Rust.

#![allow(dead_code, unused_imports)]

mod address;
pub mod cm;
mod command;
mod cq;
mod device;
#[cfg(feature = "emulator")]
#[doc(hidden)]
pub mod doctest;
#[cfg(feature = "emulator")]
pub mod emulator;
mod error;
mod id;
mod level;
mod lock;
pub mod memory;
mod pd;
mod poll;
mod post;
mod qp;
#[cfg(feature = "tokio")]
mod reactor;
mod slots;
mod srq;
mod sys;
mod transport;

pub use address::{Address, AddressHandle, GRH_LEN};
pub use cq::{CompletionChannel, CompletionQueue, CqBuilder, CqHandle};
pub use device::*;
pub use error::{Error, ErrorKind, Result};
pub use id::ObjectId;
pub use level::{Level, Raw, Safe};
pub use pd::ProtectionDomain;
pub use poll::{Completion, Operation, Status};
pub use post::{
    Buffers, FlushScope, Payload, PostError, PostErrorKind, RecvBatch, RecvQueue, Request,
    SendBatch, SendQueue, Sge, Target,
};
pub use qp::{
    ConnectOptions, DEFAULT_QKEY, Endpoint, QpAttributes, QpBuilder, QpChanges, QpControl,
    QpLimits, QpState, QueuePair,
};
pub use srq::{SharedReceiveQueue, SrqBatch, SrqHandle};
pub use transport::{Connected, Rc, Transport, Uc, Ud};

/// What the C interface builds on. It is outside the compatibility promise, as are all hidden items.
#[doc(hidden)]
pub mod untyped {
    pub use uverbs_providers::{Arrival, ArrivalFlags, Bind, Op, Ops, Remote, SendFlags, Service};

    pub use crate::post::InlineSges;
    pub use crate::transport::Untyped;
}
