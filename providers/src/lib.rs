//! Rings and doorbells of the mlx5, mthca and rxe adapters.
//!
//! A provider sizes and lays out rings, writes work queue entries (WQEs), reads completion queue
//! entries (CQEs) and rings doorbells. It knows nothing of cookies, buffers or flow control, and
//! reaches the kernel only through a [`Host`] and the `submit` closures that it is handed.
//!
//! Set-up goes through the object-safe traits [`Adapter`] and [`Domain`]. The data path goes
//! through the closed enums [`AnySendRing`], [`AnyRecvRing`], [`AnySharedRing`] and
//! [`AnyCompletionRing`], so that it inlines. Common requests have a quicker way, through
//! [`Provider`].
//!
//! This crate is an internal part of `uverbs`, and outside its compatibility promise.

mod adapter;
pub mod barrier;
mod completion;
mod copy;
mod dispatch;
mod error;
mod host;
mod mlx5;
mod mmio;
mod mthca;
mod pages;
mod quick;
mod request;
mod ring;
mod rxe;

pub use adapter::*;
pub use completion::*;
pub use dispatch::*;
pub use error::*;
pub use host::*;
pub use mlx5::direct as mlx5dv;
pub use mmio::*;
pub use pages::*;
pub use quick::*;
pub use request::*;
pub use ring::*;
