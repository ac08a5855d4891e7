//! A drop-in `libibverbs.so.1`, and the provider libraries that programs link beside it.
//!
//! This crate holds what C adds to the verbs: layouts, return conventions, locks, and the rule that
//! an object in use can't be destroyed. The verbs themselves are those of the `uverbs` crate.
//! `cargo xtask dist` links it into those libraries, by the version scripts in `symbols/`.
//!
//! Every `extern "C"` function relies on its caller as libibverbs does: pointers are null or valid,
//! and an object is not used during or after its destruction. Where references can say all of that,
//! the function is safe Rust.

#![allow(unsafe_code, reason = "the whole crate is a boundary with C")]

mod ah;
mod allocator;
mod boundary;
mod c;
mod cancel;
mod context;
mod cq;
mod device;
mod domain;
mod efadv;
mod emulated;
mod event;
mod fork;
mod habits;
mod import;
mod lock;
mod marshal;
mod memory;
mod mlx5dv;
mod names;
mod object;
mod qp;
mod query;
mod rate;
mod refused;
mod srq;
mod xrc;
