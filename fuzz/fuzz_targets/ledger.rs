//! Arbitrary bytes as a program that ends queues under traffic, checked against a ledger.

#![no_main]

uverbs_fuzz::target!("../../tests/robustness/ledger/mod.rs");
