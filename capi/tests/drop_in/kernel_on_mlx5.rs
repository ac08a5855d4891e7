//! On Linux's mlx5 driver. That the stock library passes there is what vouches for the device.

use crate::firmware::counted;
use crate::process::Library::{Ours, Stock};
use crate::{program, tools};

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn the_c_program_passes_on_both_libraries() {
    for library in [Stock, Ours] {
        let names = ["loopback", "extended", "memory", "conventions", "events"];
        let pushed = counted(
            |counters| counters.pushed_wqes,
            || drop(program::tests(library, &names).run()),
        );
        assert_ne!(pushed, 0, "{library:?} had no BlueFlame");
    }
    // It has null lists, on which stock crashes.
    program::tests(Ours, &["lists"]).run();
}

#[test]
#[ignore = "needs the lab's mlx5 device, on Ethernet"]
fn on_mlx5_roce_rping_connects_with_either_library_at_either_end() {
    for (server, client) in [(Ours, Stock), (Stock, Ours)] {
        tools::rping("192.0.2.1", server, client);
    }
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn kernel_6_1_no_verb_takes_more_than_8_kib_of_stack() {
    crate::stack::every_verb_fits(Ours);
}
