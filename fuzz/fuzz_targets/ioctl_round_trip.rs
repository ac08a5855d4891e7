//! Every command decodes to what was encoded.

#![no_main]

uverbs_fuzz::target!("../../abi/tests/codec/round_trip.rs");
