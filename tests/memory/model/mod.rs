//! Sequences of operations against models. The fuzz targets run the same code.

mod cache;
mod fork_tree;

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

#[test]
fn the_fork_tree_agrees_with_a_per_page_counter() {
    fork_tree::seeds()
        .iter()
        .for_each(|seed| fork_tree::check(seed));
    let config = Config {
        cases: 500,
        failure_persistence: None,
        ..Config::default()
    };
    let random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let outcome =
        TestRunner::new_with_rng(config, random).run(&vec(any::<u8>(), 0..400), |input| {
            fork_tree::check(&input);
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn the_cache_keeps_its_promises_under_any_operations() {
    crate::process::isolated(&[], || {
        cache::seeds().iter().for_each(|seed| cache::check(seed))
    });
}
