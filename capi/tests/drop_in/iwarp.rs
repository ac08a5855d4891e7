//! On kernel siw: Debian's tools, with our library at one end and the stock one at the other.

use crate::process::Library::{self, Ours, Stock};
use crate::process::wait_until;
use crate::tools::{self, free_port, rdma_cm_listens};

const ADDRESS: &str = "192.0.2.1";
/// The libraries of the server and of the client.
const PAIRINGS: [(Library, Library); 2] = [(Ours, Stock), (Stock, Ours)];

#[test]
#[ignore = "needs siw"]
fn on_siw_the_kernel_device_looks_as_it_does_on_stock() {
    let [stock, ours] =
        [Stock, Ours].map(|library| library.launch("ibv_devinfo").args(["-v"]).run());
    assert!(stock.contains("iWARP"), "{stock}");
    assert_eq!(ours, stock);
}

#[test]
#[ignore = "needs siw"]
fn on_siw_in_the_kernel_rping_reads_and_writes() {
    for (server, client) in PAIRINGS {
        tools::rping(ADDRESS, server, client);
    }
}

#[test]
#[ignore = "needs siw"]
fn on_siw_in_the_kernel_rdma_server_answers_rdma_client() {
    for (server, client) in PAIRINGS {
        let port = free_port();
        let args = ["-s", ADDRESS, "-p", &port.to_string()];
        let mut server = server.launch("rdma_server").args(args).spawn();
        wait_until(|| rdma_cm_listens(port) || server.status().is_some());
        let answered = client.launch("rdma_client").args(args).run();
        assert!(answered.contains("rdma_client: end 0"), "{answered}");
        assert!(server.succeed().stdout().contains("rdma_server: end 0"));
    }
}

#[test]
#[ignore = "needs siw"]
fn on_siw_in_the_kernel_perftest_works_through_the_connection_manager() {
    for program in ["ib_send_bw", "ib_write_bw", "ib_read_lat"] {
        for (server, client) in PAIRINGS {
            let command = format!("{program} -d siw0 -s 4096");
            tools::perftest_through_cm(&command, ADDRESS, server, client);
        }
    }
}
