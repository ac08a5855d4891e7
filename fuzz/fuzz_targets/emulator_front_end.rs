//! Arbitrary bytes as commands, ring contents and doorbells for an emulated device.

#![no_main]

uverbs_fuzz::target!("../../emulator/tests/driver/client/mod.rs");
