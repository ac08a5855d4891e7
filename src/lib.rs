//! RDMA verbs in pure Rust: safe, fast, and testable without hardware.
//!
//! This crate talks to Linux's uverbs interface and drives the adapters' rings itself, with no C
//! library. It has providers for mlx5, mthca, rxe and siw, and emulated adapters that work in any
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
//! - `serde`: `Serialize` for attributes, and `Deserialize` too for [`Endpoint`] and
//!   [`RemoteBuf`](memory::RemoteBuf).
//! - `tracing`: an event for each command on the control path.
//! - `tokio`: the methods whose names end in `_async`, and a CQ as a `Stream`.
//!
//! # Compatibility
//!
//! What this documentation shows keeps working in later releases. Hidden items, and the crates
//! `uverbs-abi`, `uverbs-providers` and `uverbs-emulator`, can change in any release.
//! The only other crates that show in signatures are `bitflags` 2 and, with their features, `serde` 1,
//! `tokio` 1 and `futures-core` 0.3.

// The layers, from the bottom. A module imports only from those before it in `tests/layers.rs`.

// Errors and names.
mod error;
mod id;
mod refused;

// The operating system, and the verbs as commands to it.
mod command;
mod sys;

// Devices, domains and registered memory.
mod address;
mod device;
pub mod memory;
mod pd;
mod xrc_domain;

// The data path.
mod level;
mod poll;
mod post;
#[cfg(feature = "serde")]
mod serialization;
mod slots;
mod transport;

// The public queues.
mod cq;
mod event;
#[cfg(feature = "tokio")]
mod futures;
mod qp;
mod srq;

// Finding devices, and connecting.
pub mod cm;
mod discovery;
#[cfg(feature = "emulator")]
pub mod emulator;
mod raw_fd;

// Outside the compatibility promise.
#[cfg(feature = "emulator")]
#[doc(hidden)]
pub mod doctest;
#[doc(hidden)]
pub mod internal;

pub use address::{Address, AddressHandle};
pub use cq::{CompletionChannel, CompletionQueue, CqBuilder, CqHandle};
pub use device::{
    Capabilities, Context, Device, DeviceAttributes, Gid, GidEntry, GidType, Guid, LinkLayer, Mtu,
    OdpCapabilities, OdpOperations, PortAttributes, PortState,
};
pub use discovery::devices;
pub use error::{Error, ErrorKind, Result};
pub use event::{AsyncEvent, AsyncEvents};
pub use id::ObjectId;
pub use level::{Level, Raw, Safe};
pub use memory::list::Buffers;
pub use memory::sge::Sge;
pub use pd::ProtectionDomain;
pub use poll::{Completion, Status};
pub use post::{FlushScope, Payload, PostError, PostErrorKind, Request, Target};
pub use qp::{
    ConnectOptions, DEFAULT_QKEY, Endpoint, GRH_LEN, MULTICAST_QP_NUMBER, QpAttributes, QpBuilder,
    QpChanges, QpControl, QpLimits, QpState, QueuePair, RecvBatch, RecvQueue, SendBatch, SendQueue,
    SrdPeer, XrcTarget,
};
pub use refused::Refused;
pub use slots::Operation;
pub use srq::{SharedReceiveQueue, SrqBatch, SrqHandle};
pub use transport::{Connected, Rc, Srd, Transport, Uc, Ud, Xrc};
pub use xrc_domain::XrcDomain;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
mod manual {}
