//! Byte layouts that someone else fixed: Linux's RDMA interfaces and the adapters' rings.
//!
//! This crate is an internal part of `uverbs`, and outside its compatibility promise.

#![no_std]
#![forbid(unsafe_code)]
// Inside `c_struct!`, the lint fires on the marker types that zerocopy derives for each field.
#![allow(missing_debug_implementations)]

#[macro_use]
pub mod layout;

pub mod cm;
mod driver;
pub mod efa;
mod errno;
pub mod ioctl;
pub mod mlx5;
pub mod mthca;
pub mod netlink;
pub mod roce;
pub mod rtnetlink;
pub mod rxe;
pub mod siw;
pub mod verbs;

pub use driver::DriverId;
pub use errno::Errno;
