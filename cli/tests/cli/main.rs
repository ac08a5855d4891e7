//! The `uverbs` command, run as its users run it.

mod counters;
mod doctor;
mod greeting;
mod inspection;
mod kernel;
mod linking;
mod loopback;
mod peers;
mod refusals;
mod support;
mod wire;
