//! Arbitrary bytes as a guest's commands, memory and register stores for the PCI device.

#![no_main]

uverbs_fuzz::target!("../../pci/tests/firmware/driver/mod.rs");
