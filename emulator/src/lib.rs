//! Emulated RDMA adapters and their kernel driver.
//!
//! A [`File`] takes the bytes that a program would hand to `/dev/infiniband/uverbsN`, and the
//! doorbells that it would store to the adapter. From there:
//!
//! ```text
//! frontend     the uverbs core: attributes, handles, use counts, QP transitions
//! mlx5, mthca  the driver's checks and the adapter's rings, behind the traits of `model`
//! hca          the device's objects, which join the rings to `memory` and the transport
//! transport    RC, UC and UD, packet by packet
//! link         in memory, or RoCEv2 over UDP
//! ```
//!
//! This crate is an internal part of `uverbs`, and outside its compatibility promise.

mod config;
mod device;
mod events;
mod file;
mod frontend;
mod hca;
pub mod link;
mod memory;
mod mlx5;
mod model;
mod mthca;
pub mod transport;

pub use config::{Config, Limits, Model};
pub use device::{AnswerFilter, Call, Counters, Device, Identity};
pub use file::File;
pub use link::{Attachment, Faults};
pub use memory::Mapping;
pub use rustix::io::Errno;

/// The outcome of a command, as the kernel would give it.
type Result<T, E = Errno> = std::result::Result<T, E>;
