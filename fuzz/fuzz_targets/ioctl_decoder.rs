//! Arbitrary bytes into the ioctl decoder.

#![no_main]

uverbs_fuzz::target!("../../abi/tests/codec/decoder.rs");
