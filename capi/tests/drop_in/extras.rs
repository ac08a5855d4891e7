//! The verbs beyond the basic ones, on emulated devices.

use crate::process::Library::{Emulating, StockOnShim};
use crate::program;

/// Runs a test on our library, and on the stock one to show that the test asks the right thing.
fn on_both(test: &str) {
    on_mlx5(test);
    program::tests(StockOnShim, &[test])
        .env(&[("MLX5_SCATTER_TO_CQE", "0")])
        .run();
}

fn on_mlx5(test: &str) -> String {
    program::tests(Emulating("mlx5"), &[test])
        .env(&[("IBV_SHOW_WARNINGS", "1")])
        .run()
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn buffers_from_the_library_can_be_registered_and_outlive_their_context() {
    on_mlx5("buffers");
    program::tests(Emulating("mthca-arbel"), &["buffers"]).run();
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn the_null_region_discards_writes_and_reads_as_zeros() {
    on_both("null-mr");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_parent_domains_allocator_holds_the_rings_and_gets_them_back() {
    on_mlx5("allocators");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn an_imported_context_shares_domains_regions_and_device_memory() {
    on_mlx5("imports");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_moderated_event_waits_for_its_count_or_its_period() {
    on_mlx5("moderation");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn the_clock_runs_and_brackets_a_completions_stamp() {
    on_mlx5("clock");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn ece_options_are_offered_at_the_next_transition() {
    on_both("ece");
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_rate_limit_reaches_the_driver() {
    let launch = program::tests(Emulating("mlx5"), &["rate-limit"]);
    let log = launch
        .env(&[("UVERBS_LOG", "trace")])
        .spawn()
        .succeed()
        .stderr();
    for rate in [123_456, 654_321] {
        assert!(log.contains(&format!("rate_limit: {rate}")), "{log}");
    }
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn the_ports_speed_comes_from_the_driver() {
    assert_eq!(on_mlx5("port-speed"), "1000\n");
    let mthca = program::tests(Emulating("mthca-arbel"), &["port-speed"]).run();
    assert_eq!(mthca, format!("-{}\n", libc::EOPNOTSUPP));
}
