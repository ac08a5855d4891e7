//! On Linux's mlx5 driver. That the stock library passes there is what vouches for the device.

use crate::firmware::counted;
use crate::process::Library::{self, Ours, Stock};
use crate::process::wait_until;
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
    for (server, client, port) in [(Ours, Stock, 7174), (Stock, Ours, 7175)] {
        let rping = |library: Library, role| {
            let line = format!("{role} -a 192.0.2.1 -p {port} -C 3 -V -v");
            library.launch("rping").args(line.split(' ')).spawn()
        };
        let mut server = rping(server, "-s");
        wait_until(|| tools::rdma_cm_listens(port) || server.status().is_some());
        // Its threads race as it exits, so it is judged by the data that it verified.
        let mut client = rping(client, "-c");
        client.finish();
        let is_verified = client.stdout().contains("rdma-ping-2");
        assert!(is_verified, "{}\n{}", server.describe(), client.describe());
        client.confirm_library();
        server.confirm_library();
    }
}
