//! Unmodified C programs on the libraries in `target/dist`, with the stock ones as the witness.

mod compile;
mod costs;
mod direct;
mod efa;
mod emulated;
mod endings;
mod extras;
#[path = "../../../tests/support/firmware.rs"]
mod firmware;
mod iwarp;
mod kernel;
mod kernel_on_mlx5;
#[path = "../../symbols/map.rs"]
mod map;
mod newer;
mod process;
mod program;
mod python;
mod stack;
mod symbols;
mod tools;
mod wire;
mod xrc;
