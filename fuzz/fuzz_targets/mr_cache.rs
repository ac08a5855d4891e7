//! Sequences of registration cache operations against a model.

#![no_main]

uverbs_fuzz::target!("../../tests/memory/model/cache.rs");
