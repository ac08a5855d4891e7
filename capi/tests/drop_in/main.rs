//! Unmodified C programs on the libraries in `target/dist`, with the stock ones as the witness.

mod direct;
mod emulated;
mod kernel;
#[path = "../../symbols/map.rs"]
mod map;
mod process;
mod program;
mod python;
mod symbols;
mod tools;
mod wire;
