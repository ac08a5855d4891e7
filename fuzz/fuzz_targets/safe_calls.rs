//! Arbitrary bytes as a sequence of safe calls on an emulated device.

#![no_main]

uverbs_fuzz::target!("../../tests/robustness/calls.rs");
