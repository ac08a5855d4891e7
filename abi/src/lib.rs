//! Byte layouts that someone else fixed: Linux's RDMA interfaces and the adapters' rings.
//!
//! This crate is an internal part of `uverbs`, and outside its compatibility promise.

#![no_std]
#![forbid(unsafe_code)]

pub mod mlx5;
pub mod mthca;
pub mod rxe;
