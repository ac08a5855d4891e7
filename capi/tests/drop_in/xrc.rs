//! XRC, on the emulator and on Linux's mlx5 driver.

use crate::process::Library::{self, Emulating, Ours, Stock, StockOnShim};
use crate::process::peer;
use crate::{program, tools};

/// Runs `ibv_xsrq_pingpong`, whose `-c` counts clients and checks nothing.
fn pingpong(flags: &str, server: tools::End, client: tools::End) {
    for end in tools::exchange(&format!("ibv_xsrq_pingpong -n 20 {flags}"), server, client) {
        assert!(end.stdout().contains("success"), "{}", end.describe());
    }
}

/// The libraries of a server and of a client.
fn pairings(ours: Library, stock: Library) -> [(Library, Library); 2] {
    [(ours, stock), (stock, ours)]
}

#[test]
#[ignore = "needs a C compiler, libibverbs-dev and target/dist"]
fn a_program_behaves_as_it_does_on_stock() {
    for library in [Emulating("mlx5"), StockOnShim] {
        program::tests(library, &["xrc"]).run();
    }
    program::tests(Emulating("mlx5"), &["xrc-reopened"]).run();
    program::tests(Emulating("mthca-arbel"), &["no-xrc"]).run();
}

#[test]
#[ignore = "needs ibverbs-utils and target/dist"]
fn the_pingpong_works_with_stock_at_the_other_end() {
    for (server, client) in pairings(Emulating("mlx5"), StockOnShim) {
        for flags in ["-g 0", "-g 0 -e"] {
            pingpong(flags, (server, ""), (client, "127.0.0.1"));
        }
    }
}

#[test]
#[ignore = "needs perftest, target/peers and target/dist"]
fn perftest_works() {
    let ours = Emulating("mlx5");
    let newer = peer("debian-13").join("bin");
    for tool in [
        "ib_send_bw",
        "ib_send_lat",
        "ib_write_bw",
        "ib_read_lat",
        "ib_atomic_bw",
    ] {
        for (server, client) in pairings(ours, StockOnShim) {
            tools::perftest(
                &format!("{tool} -c XRC"),
                (server, ""),
                (client, "127.0.0.1"),
            );
        }
        let command = format!("{} -c XRC", newer.join(tool).display());
        tools::perftest(&command, (ours, ""), (ours, "127.0.0.1"));
    }
}

#[test]
#[ignore = "needs the lab"]
fn kernel_6_1_on_mlx5_ib_the_tools_work_with_stock_at_the_other_end() {
    let tools = ["ib_send_bw -s 4096", "ib_read_lat"];
    for ((server, client), tool) in pairings(Ours, Stock).into_iter().zip(tools) {
        let (server, client) = ((server, ""), (client, "127.0.0.1"));
        pingpong("-e", server, client);
        tools::perftest(&format!("{tool} -c XRC"), server, client);
    }
}

#[test]
#[ignore = "needs the lab"]
fn kernel_odp_on_mlx5_roce_a_program_behaves_as_it_does_on_stock() {
    for library in [Ours, Stock] {
        program::tests(library, &["xrc"]).run();
    }
    program::tests(Ours, &["xrc-reopened"]).run();
}
