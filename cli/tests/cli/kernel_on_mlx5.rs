//! On Linux's mlx5 driver, with rdma-core's ping-pong at the other end.

use std::process::Command;

use crate::firmware::{counted, gid_flag};
use crate::kernel::{await_stock_server, both_succeed, ours};
use crate::support::{Running, start};

fn stock(flags: &str) -> Running {
    let line = format!("-n 10 -c {} {flags}", gid_flag());
    start(Command::new("ibv_rc_pingpong").args(line.split_whitespace()))
}

fn as_client(flags: &str) {
    let server = stock(flags);
    await_stock_server();
    both_succeed(ours(&format!("-c {flags} 127.0.0.1")), server);
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn rc_works_against_stock_at_either_end() {
    as_client("-s 10000");
    let mut server = ours("-c -e -s 16 -p 0");
    let client = stock(&format!("-e -s 16 -p {} 127.0.0.1", server.port()));
    both_succeed(server, client);
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn the_kernel_serves_page_faults_and_prefetching_removes_them() {
    let faults = |flags| counted(|counters| counters.page_faults, || as_client(flags));
    assert_ne!(faults("-e -o -s 10000"), 0);
    assert_eq!(faults("-e -o -P -s 10000"), 0);
}
