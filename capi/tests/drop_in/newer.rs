//! Programs built against newer releases than the system's: rdma-core 65's, and Debian 13's perftest.

use crate::firmware;
use crate::process::Library::{self, Emulating, Ours};
use crate::process::peer;
use crate::tools::{self, End};

const SERVER: End = (Emulating("mlx5"), "");
const CLIENT: End = (Emulating("mlx5"), "127.0.0.1");

fn tool(set: &str, command: &str) -> String {
    format!("{}/{command}", peer(set).join("bin").display())
}

/// rdma-core 65's ping-pongs, which take their buffers from `ibv_alloc_buf`.
pub(crate) fn pingpongs(flags: &str, server: End, client: End) {
    for transport in ["rc", "uc", "ud", "srq"] {
        let command = format!("ibv_{transport}_pingpong {flags}");
        tools::pingpong(&tool("rdma-core-65", &command), server, client);
    }
}

/// Each of `commands` from Debian 13's perftest.
pub(crate) fn perftests(commands: &[&str], server: End, client: End) {
    for command in commands {
        tools::perftest(&tool("debian-13", command), server, client);
    }
}

fn describe(library: Library, command: &str, flags: &[&str]) -> String {
    library
        .launch(tool("rdma-core-65", command))
        .args(flags)
        .run()
}

#[test]
#[ignore = "needs target/peers and target/dist"]
fn the_tools_of_rdma_core_65_describe_each_model() {
    for model in ["mlx5", "mthca-tavor", "mthca-arbel"] {
        assert!(describe(Emulating(model), "ibv_devices", &[]).contains(&model[..4]));
        let details = describe(Emulating(model), "ibv_devinfo", &["-v"]);
        assert!(details.contains("PORT_ACTIVE (4)"), "{details}");
        assert_eq!(
            details.contains("max_cq_count"),
            model == "mlx5",
            "{details}"
        );
    }
}

#[test]
#[ignore = "needs target/peers and target/dist"]
fn the_pingpongs_of_rdma_core_65_work() {
    pingpongs("-g 0 -e", SERVER, CLIENT);
    for flags in ["-N -t", "-j", "-o -P"] {
        let command = tool("rdma-core-65", &format!("ibv_rc_pingpong -g 0 {flags}"));
        tools::pingpong(&command, SERVER, CLIENT);
    }
}

#[test]
#[ignore = "needs target/peers and target/dist"]
fn debian_13s_perftest_works() {
    let commands = [
        "ib_send_bw",
        "ib_send_bw -c UD -s 512",
        "ib_send_bw --use-srq",
        "ib_send_lat -I 900 -s 900",
        "ib_write_bw",
        "ib_write_bw --use-null-mr",
        "ib_write_bw --use_old_post_send -c UC",
        "ib_write_lat",
        "ib_read_bw",
        "ib_read_bw --use-null-mr",
        "ib_read_lat",
        "ib_atomic_bw",
        "ib_atomic_lat -A CMP_AND_SWAP",
    ];
    perftests(&commands, SERVER, CLIENT);
}

/// Each run takes seconds in the lab, so the two links share them.
#[test]
#[ignore = "needs the lab's mlx5 device, and target/peers"]
fn kernel_odp_on_mlx5_they_work_on_linuxs_driver() {
    let details = describe(Ours, "ibv_devinfo", &["-v"]);
    assert!(details.contains("PORT_ACTIVE (4)"), "{details}");
    let (server, client) = ((Ours, ""), (Ours, "127.0.0.1"));
    if firmware::is_roce() {
        for command in ["ib_write_bw -s 4096", "ib_send_lat"] {
            tools::perftest_through_cm(&tool("debian-13", command), "192.0.2.1", Ours, Ours);
        }
        return tools::pingpong(
            &tool("rdma-core-65", "ibv_rc_pingpong -g 3 -e -N"),
            server,
            client,
        );
    }
    pingpongs("-e", server, client);
    let commands = [
        "ib_send_bw -s 4096 -c XRC",
        "ib_write_bw -s 4096 --use-null-mr",
        "ib_read_bw -s 4096",
        "ib_atomic_bw",
    ];
    perftests(&commands, server, client);
}
