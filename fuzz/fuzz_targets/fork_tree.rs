//! Sequences of fork tree operations against a model.

#![no_main]

uverbs_fuzz::target!("../../tests/memory/model/fork_tree.rs");
