//! The arguments and results of the verbs that all drivers share.
//!
//! Fields are plain integers in host order, since the other side may put anything in them; the
//! enums and flags beside each struct give them meaning. A `response` field dates from the `write`
//! interface, and is ignored over ioctl.

mod address;
mod cq;
mod device;
mod event;
mod memory;
mod port;
mod qp;
mod srq;
mod transition;
mod write;
mod xrc;

pub use address::*;
pub use cq::*;
pub use device::*;
pub use event::*;
pub use memory::*;
pub use port::*;
pub use qp::*;
pub use srq::*;
pub use transition::*;
pub use write::*;
pub use xrc::*;

/// The version of the common interface, which has not changed since Linux 2.6.
pub const ABI_VERSION: u32 = 6;
