//! Arbitrary contents in sysfs.

#![no_main]

uverbs_fuzz::target!("../../tests/device/sysfs_contents.rs");
