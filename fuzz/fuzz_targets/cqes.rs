//! Arbitrary CQEs, and an absurd answer of the kernel, into each provider.

#![no_main]

uverbs_fuzz::target!("../../providers/tests/rings/hostile.rs");
