//! Emulated RDMA adapters: one core, and the front that plays their kernel driver.
//!
//! ```text
//! kernel       the in-process front: a `File` takes the bytes that a program would hand to
//!              /dev/infiniband/uverbsN, and the doorbells that it would store to the adapter
//! hca          the core's queues, which join the rings to `memory` and the transport
//! mlx5, mthca, each adapter's ring formats
//! efa
//! memory       keys, regions and rings, behind a DMA trait
//! transport    RC, UC, UD and SRD
//! link         in memory, between local processes, or RoCEv2 over UDP
//! ```
//!
//! The core knows no command and no descriptor, so that another [front](hca::Front) can play the
//! firmware under a real kernel driver.
//!
//! This crate is an internal part of `uverbs`, and outside its compatibility promise.

pub mod efa;
#[allow(missing_debug_implementations, reason = "queues hold trait objects")]
pub mod hca;
mod kernel;
pub mod link;
pub mod memory;
pub mod mlx5;
mod mthca;
pub mod transport;

pub use kernel::config::{Config, Limits, Model};
pub use kernel::device::{AnswerFilter, Call, Counters, Device, Identity};
pub use kernel::file::File;
pub use kernel::{cm, files};
pub use link::{Attachment, Faults};
pub use memory::Mapping;
pub use rustix::io::Errno;

/// The outcome of a command, as the kernel would give it.
type Result<T, E = Errno> = std::result::Result<T, E>;
