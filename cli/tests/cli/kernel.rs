//! On kernel rxe, with rdma-core's ping-pongs at the other end.

use std::fs;
use std::process::Command;

use crate::support::{Outcome, Running, eventually, on_real_devices, run, start};

const ROUNDS: &str = "10 iters in";

pub(crate) fn ours(flags: &str) -> Running {
    start(&mut on_real_devices(&format!(
        "pingpong --timeout 60 -n 10 {flags}"
    )))
}

fn stock(transport: &str, flags: &str) -> Running {
    let mut command = Command::new(format!("ibv_{transport}_pingpong"));
    start(
        command
            .args(["-d", "rxe1", "-g", "1", "-n", "10"])
            .args(flags.split_whitespace()),
    )
}

/// The stock server doesn't say when it is listening, on its default port.
pub(crate) fn await_stock_server() {
    eventually("the stock server", || {
        let sockets = ["/proc/net/tcp", "/proc/net/tcp6"]
            .map(|path| fs::read_to_string(path).unwrap())
            .concat();
        let listens =
            |line: &str| line.contains(&format!(":{:04X} ", 18515)) && line.contains(":0000 0A ");
        sockets.lines().any(listens).then_some(())
    });
}

pub(crate) fn both_succeed(mut ours: Running, mut stock: Running) {
    assert_eq!(
        ours.wait()
            .printed(ROUNDS)
            .printed("checked every byte")
            .stderr,
        ""
    );
    let stock = stock.wait();
    assert!(
        !stock.printed(ROUNDS).stdout.contains("invalid data"),
        "{stock:#?}"
    );
}

/// Runs ours as the client and then as the server, with `flags` and `-c` at both ends.
fn against_stock(transport: &str, flags: &str) {
    let our_flags = format!("-d rxe0 -c --transport {transport} {flags}");
    let server = stock(transport, &format!("-c {flags}"));
    await_stock_server();
    both_succeed(ours(&format!("{our_flags} 127.0.0.1")), server);

    let mut server = ours(&format!("{our_flags} -p 0"));
    let client = stock(
        transport,
        &format!("-c {flags} -p {} 127.0.0.1", server.port()),
    );
    both_succeed(server, client);
}

fn loopback(flags: &str) -> Outcome {
    ours(&format!("--loopback {flags}")).wait()
}

#[test]
#[ignore = "needs the kernel lab"]
fn rc_works_against_stock_when_polling() {
    against_stock("rc", "-s 10000");
}

#[test]
#[ignore = "needs the kernel lab"]
fn rc_works_against_stock_with_events() {
    against_stock("rc", "-e");
}

#[test]
#[ignore = "needs the kernel lab"]
fn uc_works_against_stock() {
    against_stock("uc", "-e");
}

#[test]
#[ignore = "needs the kernel lab"]
fn ud_works_against_stock() {
    against_stock("ud", "-e");
}

#[test]
#[ignore = "needs the kernel lab"]
fn both_ends_can_share_one_device() {
    for flags in ["--srq -r 3", "--transport ud"] {
        assert_eq!(loopback(flags).printed(ROUNDS).stderr, "");
    }
}

#[test]
#[ignore = "needs the kernel lab"]
fn a_stock_peer_that_stops_early_is_reported() {
    let _server = stock("rc", "-e -n 3");
    await_stock_server();
    ours("-e --timeout 5 127.0.0.1")
        .wait()
        .refused(&["round 4 of 10", "peer"]);
}

#[test]
#[ignore = "needs the kernel lab"]
fn kernel_odp_prefetches_against_stock() {
    // One packet each: this rxe misplaces on-demand data that doesn't start at a page's start.
    against_stock("rc", "-e -o -P -s 1024");
}

#[test]
#[ignore = "needs the kernel lab"]
fn kernel_6_1_refuses_what_its_rxe_lacks() {
    loopback("-o -P").refused(&["rxe0 has no on-demand paging"]);
    loopback("-t").refused(&["not supported"]);
    loopback("-j").refused(&["not supported"]);
    run(&mut on_real_devices("pingpong -m 4096")).refused(&["4096", "1024"]);
}
