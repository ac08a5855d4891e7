//! On kernel siw: Debian's tools, with our library at one end and the stock one at the other.

use crate::process::Library::{self, Ours, Stock};
use crate::process::wait_until;
use crate::tools::{free_port, rdma_cm_listens, start_both};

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

/// rping's threads race as it ends, so it is judged by the data that it has checked.
#[test]
#[ignore = "needs siw"]
fn on_siw_in_the_kernel_rping_reads_and_writes() {
    let command = format!("rping -a {ADDRESS} -C 3 -S 5000 -V -v");
    for (server, client) in PAIRINGS {
        let [server, mut client] = start_both(&command, (server, "-s"), (client, "-c"));
        client.finish();
        server.confirm_library();
        let verified = client.stdout().contains("ping data: rdma-ping-2")
            && !client.stderr().contains("mismatch");
        assert!(verified, "{}\n{}", server.describe(), client.describe());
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

/// perftest makes a second connection without waiting for its server to listen again, so a run
/// whose client is rejected is repeated. Its ends also race to disconnect after the result.
#[test]
#[ignore = "needs siw"]
fn on_siw_in_the_kernel_perftest_works_through_the_connection_manager() {
    const ATTEMPTS: usize = 8;
    for program in ["ib_send_bw", "ib_write_bw", "ib_read_lat"] {
        let command = format!("{program} -R -d siw0 -F -n 5 -s 4096");
        for (server, client) in PAIRINGS {
            let run = || {
                let [server, mut client] = start_both(&command, (server, ""), (client, ADDRESS));
                client.finish();
                server.confirm_library();
                (server.describe(), client)
            };
            let mut runs = std::iter::repeat_with(run).take(ATTEMPTS);
            let connected = runs.find(|(_, client)| !was_rejected(&client.stderr()));
            let (server, client) = connected.expect("the client is always rejected");
            let is_result = |line: &str| line.split_whitespace().take(2).eq(["4096", "5"]);
            assert!(
                client.stdout().lines().any(is_result),
                "{server}\n{}",
                client.describe()
            );
        }
    }
}

fn was_rejected(complaints: &str) -> bool {
    // The first is perftest's wording for an event of number 8, `RDMA_CM_EVENT_REJECTED`.
    complaints.contains("bl blka 8") || complaints.contains("REJECTED")
}
