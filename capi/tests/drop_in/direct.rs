//! mlx5's direct verbs on the emulator and on Linux's driver.

use crate::process::Library::{Emulating, Ours, StockOnShim};
use crate::{program, tools};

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

#[test]
#[ignore = "needs the lab"]
fn kernel_odp_on_mlx5_roce_a_program_drives_the_rings_and_device_memory_itself() {
    program::tests(Ours, &["direct", "direct-memory"]).run();
}

#[test]
#[ignore = "needs the lab and ucx-utils"]
fn kernel_6_1_on_mlx5_ib_ucx_runs_over_its_own_rings() {
    for transport in ["rc_mlx5", "ud_mlx5"] {
        // With `zcopy`, a WQE has the header inline and then points to the payload.
        for layout in ["bcopy", "zcopy"] {
            let test = format!("-t am_bw -D {layout} -s 1024 -n 20 -w 2");
            let command = format!("ucx_perftest {test} -x {transport} -d mlx5_0:1");
            let [_, client] = tools::exchange(&command, (Ours, ""), (Ours, "127.0.0.1"));
            assert!(client.stdout().contains("Final:"), "{}", client.describe());
        }
    }
}
