//! Driver-private command data and ring formats of siw, the kernel's software iWARP device.
//!
//! The "adapter" is the kernel itself, so everything is in host order.

mod command;
mod ring;

pub use command::*;
pub use ring::*;
