//! A kernel that answers with absurd sizes and offsets.

#![no_main]

uverbs_fuzz::target!("../../tests/device/absurd_answers.rs");
