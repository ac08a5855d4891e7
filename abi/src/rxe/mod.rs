//! Driver-private command data and ring formats of rxe, the kernel's software RoCE device.
//!
//! The "adapter" is the kernel itself, so everything but immediate data is in host order.

mod address;
mod command;
mod ring;
mod wqe;

pub use address::*;
pub use command::*;
pub use ring::*;
pub use wqe::*;
