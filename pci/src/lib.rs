//! The emulator's PCI front: it plays an adapter's firmware, under a guest's own kernel driver.
//!
//! ```text
//! server    vfio-user, to the virtual machine monitor, and the thread behind the timers
//! function  what any device is to the server: configuration space, BARs and time
//! guest     what the server is to any device: the guest's memory and interrupts
//! cable     a port's link, which leads back to that port
//! mlx5      a ConnectX-5's firmware, over the emulator's core
//! efa       an EFA's
//! ```

mod cable;
mod efa;
mod function;
mod guest;
mod mlx5;
mod server;

pub use efa::Efa;
pub use function::{Counters, Description, Function};
pub use guest::Guest;
pub use mlx5::{LinkLayer, Mlx5};
pub use server::Server;
