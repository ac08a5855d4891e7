//! The `uverbs` command, run as its users run it.

mod greeting;
mod kernel;
mod linking;
mod loopback;
mod peers;
mod refusals;
mod support;
