//! RDMA verbs in pure Rust.

#![allow(dead_code, unused_imports)]

mod command;
mod device;
#[cfg(feature = "emulator")]
pub mod emulator;
mod error;
mod id;
pub mod memory;
mod sys;

pub use device::*;
pub use error::{Error, ErrorKind, Result};
pub use id::ObjectId;
