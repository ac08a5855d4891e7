//! Rings and doorbells: one provider for each kernel driver.
//!
//! A provider sizes and lays out rings, writes work queue entries (WQEs), reads completion queue
//! entries (CQEs) and rings doorbells. It knows nothing of cookies, buffers or flow control, and
//! reaches the kernel only through a [`Host`] and the `submit` closures that it is handed.
//!
//! Set-up goes through the object-safe traits [`Adapter`] and [`Domain`]. The data path goes
//! through the closed enums [`AnySendRing`], [`AnyRecvRing`], [`AnySharedRing`] and
//! [`AnyCompletionRing`], so that it inlines. Common requests have a fast path, through
//! [`FastProvider`]. All of these come from the one list in `list.rs`.
//!
//! This crate is an internal part of `uverbs`, and outside its compatibility promise.

mod adapter;
mod any;
pub mod barrier;
mod completion;
mod copy;
mod efa;
mod error;
mod exchange;
mod extensions;
mod fast;
mod hint;
mod host;
mod list;
mod mlx5;
mod mmio;
mod mthca;
mod pages;
mod provider;
mod request;
mod ring;
mod rxe;
mod siw;

pub use adapter::*;
pub use completion::*;
pub use copy::short as copy_short;
pub use efa::direct as efadv;
pub use error::*;
pub use extensions::*;
pub use fast::*;
pub use hint::*;
pub use host::*;
pub use list::*;
pub use mlx5::direct as mlx5dv;
pub use mmio::*;
pub use pages::*;
pub use provider::*;
pub use request::*;
pub use ring::*;
pub use rxe::unslotted;
