//! Arbitrary bytes as a guest's admin commands, descriptors and doorbells for an EFA.

#![no_main]

uverbs_fuzz::target!("../../pci/tests/firmware/efa_driver.rs");
