//! RDMA verbs in pure Rust: safe, fast, and testable without hardware.
//!
//! This crate talks to Linux's uverbs interface and drives the adapters' rings itself, with no C
//! library. It has providers for mlx5, mthca and rxe, and emulated adapters that work in any
//! container. It has not run on a real adapter yet.
//!
//! ```
//! use uverbs::emulator::{Emulator, Model};
//! use uverbs::{Request, memory::BufMut};
//!
//! // On a real device: `uverbs::Device::first()?.open()?`.
//! let context = Emulator::new(Model::Mlx5)?.open()?;
//! let pd = context.alloc_pd()?;
//! let (sends, mut receives) = (context.create_cq(16)?, context.create_cq(16)?);
//! let (mut alice, mut bob) = (pd.create_qp(&sends)?, pd.create_qp(&receives)?);
//! alice.connect(&bob.endpoint()?)?;
//! bob.connect(&alice.endpoint()?)?;
//!
//! bob.post_recv(1, pd.alloc_buf(4096)?)?;
//! alice.post_send(Request::send(b"hello"))?;
//!
//! let message: BufMut = receives.wait(None)?.take().unwrap();
//! assert_eq!(&message[..], b"hello");
//! # Ok::<(), uverbs::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Find and open a device | [`devices`], [`Device`], [`Context`] |
//! | Get registered memory | [`ProtectionDomain`], [`memory`] |
//! | Connect | [`cm`], or [`Endpoint`] and [`QpControl::connect`] |
//! | Post work | [`QueuePair`], [`Request`], [`SharedReceiveQueue`] |
//! | Get results and buffers back | [`CompletionQueue`], [`Completion`] |
//! | Post by address and key, as in C | [`Raw`] |
//!
//! # Features
//!
//! - `emulator`, on by default: the `emulator` module, and the `UVERBS_EMULATE` variable.
//! - `tokio`: the methods whose names end in `_async`.
//!
//! # Compatibility
//!
//! What this documentation shows keeps working in later releases. Hidden items, and the crates
//! `uverbs-abi`, `uverbs-providers` and `uverbs-emulator`, can change in any release.
//! The only other crates that show in signatures are `bitflags` 2 and, with its feature, `tokio` 1.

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
#[cfg(feature = "tokio")]
mod futures;
mod id;
mod level;
mod lock;
pub mod memory;
mod pd;
mod poll;
mod post;
mod qp;
mod raw_fd;
#[cfg(feature = "tokio")]
mod reactor;
mod refused;
mod slots;
mod srq;
mod sys;
mod transport;

pub use address::{Address, AddressHandle, GRH_LEN};
pub use cq::{CompletionChannel, CompletionQueue, CqBuilder, CqHandle};
pub use device::{
    AsyncEvent, AsyncEvents, Capabilities, Context, Device, DeviceAttributes, Gid, GidEntry,
    GidType, Guid, LinkLayer, Mtu, OdpCapabilities, OdpOperations, PortAttributes, PortState,
    devices,
};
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
    ConnectOptions, DEFAULT_QKEY, Endpoint, MULTICAST_QP_NUMBER, QpAttributes, QpBuilder,
    QpChanges, QpControl, QpLimits, QpState, QueuePair,
};
pub use refused::Refused;
pub use srq::{SharedReceiveQueue, SrqBatch, SrqHandle};
pub use transport::{Connected, Rc, Transport, Uc, Ud};

/// What the C interface builds on. It is outside the compatibility promise, as are all hidden items.
#[doc(hidden)]
pub mod untyped {
    pub use uverbs_providers::{
        Arrival, ArrivalFlags, Bind, Mlx5, Mthca, Op, Ops, Provider, Remote, SendFlags, Service,
        outlined, unlikely,
    };

    pub use crate::post::InlineSges;
    pub use crate::transport::Untyped;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
mod manual {}
