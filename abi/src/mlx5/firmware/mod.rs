//! The interface between Linux's `mlx5_core` and the firmware: commands, and event queue entries.
//!
//! A command is a run of big-endian bit fields. Each struct here has those that the emulated
//! firmware uses, under the names of Linux's `mlx5_ifc.h`, and gives each one's offset and width
//! in bits.

#[macro_use]
mod bits;

mod device;
pub mod event;
mod key;
mod opcode;
mod port;
mod qp;
mod queue;
pub mod registers;

pub use bits::{Bits, Layout};
pub use device::*;
pub use key::*;
pub use opcode::*;
pub use port::*;
pub use qp::*;
pub use queue::*;
