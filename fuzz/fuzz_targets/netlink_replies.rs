//! Arbitrary bytes as the kernel's reply over netlink.

#![no_main]

uverbs_fuzz::target!("../../abi/tests/codec/replies.rs");
