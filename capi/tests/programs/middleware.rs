//! UCX, Open MPI and libfabric.

use crate::sandbox::{ADDRESS, Port, Sandbox, assert_has};
use crate::verbs::assert_reports;

/// Each transport, and what selects it under UCP, which connects RC by datagrams.
const TRANSPORTS: [(&str, &str); 4] = [
    ("rc_verbs", "rc_verbs,ud_verbs:aux"),
    ("ud_verbs", "ud_verbs"),
    ("rc_mlx5", "rc_mlx5,ud_mlx5:aux"),
    ("ud_mlx5", "ud_mlx5"),
];

fn ucx_perftest(sandbox: &Sandbox, program: &str) {
    for (transport, selection) in TRANSPORTS {
        let by_itself = format!("-t am_bw -D bcopy -s 1024 -x {transport} -d mlx5_emu0:1");
        for test in [&by_itself, "-t tag_bw -s 20000"] {
            let server = format!("env UCX_TLS={selection} {program} {test} -n 20 -w 2");
            let client = format!("{server} 127.0.0.1");
            let [_, output] = sandbox.exchange("mlx5", &server, Port::Tcp(13337), &client);
            assert_has(&output, &["Final:"]);
        }
    }
}

#[test]
#[ignore = "needs ucx-utils and target/dist"]
fn debians_ucx_runs_over_each_transport() {
    ucx_perftest(&Sandbox::new(), "ucx_perftest");
}

#[test]
#[ignore = "needs target/dist and target/peers"]
fn the_newest_ucx_runs_over_each_transport() {
    let sandbox = Sandbox::new();
    ucx_perftest(
        &sandbox,
        &format!("{}/ucx_perftest", sandbox.peer("ucx-1.22")),
    );
}

#[test]
#[ignore = "needs Open MPI and target/dist"]
fn four_ranks_of_open_mpi_check_their_collectives() {
    let sandbox = Sandbox::new();
    sandbox.compile("collectives", &["mpicc"]);
    for (_, selection) in &TRANSPORTS[..3] {
        let line = format!(
            "mpirun -np 4 --oversubscribe --mca pml ucx --mca pml_ucx_tls any \
             --mca pml_ucx_devices any -x UCX_TLS={selection},self ./collectives"
        );
        for devices in ["mlx5", "mlx5:loss=1%:seed=7"] {
            assert_has(&sandbox.run(devices, &line), &["4 ranks agree"]);
        }
    }
}

#[test]
#[ignore = "needs libfabric-bin and target/dist"]
fn fi_pingpong_checks_its_data() {
    let sandbox = Sandbox::new();
    for provider in ["-p verbs -e msg", "-p 'verbs;ofi_rxm' -e rdm"] {
        let server = format!("fi_pingpong {provider} -c -I 10 -S 4096");
        let client = format!("{server} {ADDRESS}");
        for output in sandbox.exchange("mlx5", &server, Port::Tcp(47592), &client) {
            assert_reports(&output, "4k");
        }
    }
}
