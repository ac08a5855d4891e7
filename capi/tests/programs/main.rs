//! Other people's programs on emulated devices, as docs/programs.md lists them.
//!
//! Each runs under `uverbs run --emulate`, as an unprivileged user, in a network namespace.

mod files;
mod librdmacm;
mod middleware;
mod python;
mod sandbox;
mod verbs;
