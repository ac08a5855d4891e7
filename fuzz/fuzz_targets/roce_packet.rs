//! Arbitrary packets for an emulated queue pair with work under way.

#![no_main]

#[path = "../../emulator/tests/transport/rig.rs"]
mod rig;

uverbs_fuzz::target!("../../emulator/tests/transport/hostile.rs");
