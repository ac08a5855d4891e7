//! Arbitrary bytes as a ping-pong peer's greeting.

#![no_main]

uverbs_fuzz::target!("../../cli/tests/cli/greeting.rs");
