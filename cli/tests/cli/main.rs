//! The `uverbs` command, run as its users run it.

mod counters;
mod doctor;
#[path = "../../../tests/support/firmware.rs"]
mod firmware;
mod greeting;
mod inspection;
mod kernel;
mod kernel_on_mlx5;
mod linking;
mod loopback;
mod peers;
mod refusals;
mod support;
mod wire;
