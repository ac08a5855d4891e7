//! mlx5's direct verbs on the emulator.

use crate::process::Library::{Emulating, StockOnShim};
use crate::program;

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_program_drives_the_rings_itself_as_it_does_on_libmlx5() {
    for library in [Emulating("mlx5"), StockOnShim] {
        program::tests(library, &["direct"]).run();
    }
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_program_writes_to_device_memory_itself() {
    program::tests(Emulating("mlx5"), &["direct-memory"]).run();
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn an_idle_device_uses_no_cpu_and_a_plain_store_wakes_it() {
    print!(
        "{}",
        program::tests(Emulating("mlx5"), &["direct-idle"]).run()
    );
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn another_drivers_device_has_no_direct_verbs() {
    program::tests(Emulating("mthca-arbel"), &["not-direct"]).run();
}
