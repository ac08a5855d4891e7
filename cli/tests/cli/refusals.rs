//! A mistake on the command line gets one clear line and a failing status.

use std::net::{Ipv4Addr, TcpListener};

use crate::support::{run, uverbs};

#[track_caller]
fn refused(flags: &str, parts: &[&str]) {
    run(&mut uverbs(&format!("pingpong {flags}"))).refused(parts);
}

#[test]
fn a_mistyped_flag_gets_a_suggestion() {
    refused("--lopback", &["'--lopback'", "'--loopback'"]);
    refused("--transport xrc", &["'xrc'", "rc, uc, ud"]);
    refused("-m 1000", &["256, 512, 1024, 2048 or 4096"]);
    run(&mut uverbs("pingpang")).refused(&["'pingpong'"]);
}

#[test]
fn an_unknown_device_is_named_beside_those_there_are() {
    refused("--loopback -d mlx5_9", &["'mlx5_9'", "this machine has"]);
    run(uverbs("pingpong -d rxe9").env("UVERBS_EMULATE", "mlx5"))
        .refused(&["'rxe9'", "this machine has"]);
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    run(uverbs("pingpong -d").arg("a\x1b[2J\nb")).refused(&[r"a\u{1b}[2J\nb"]);
    run(uverbs("pingpong -s").arg("\x07\n\n1")).refused(&["--size"]);
}

#[test]
fn a_port_or_gid_that_does_not_exist_is_refused() {
    refused("--loopback -i 0", &["port 0"]);
    refused("--loopback -i 9", &["port 9"]);
    refused("--loopback -g 200", &["GID", "200"]);
    refused("--loopback -g 4294967295", &["GID", "4294967295"]);
    refused("-p 65536", &["65536", "--port"]);
}

#[test]
fn sizes_of_zero_or_past_the_limit_are_refused() {
    for flag in ["-s", "-n", "-r"] {
        refused(&format!("--loopback {flag} 0"), &["from 1 to"]);
    }
    refused("--loopback -s 99999999999", &["from 1 to"]);
    refused("--loopback -s 4000000000", &["4000000000", "limit"]);
    refused(
        "--loopback --transport ud -s 4097",
        &["4097", "limit for a datagram"],
    );
    refused("--loopback -r 4000000000", &["limit"]);
}

#[test]
fn flags_that_exclude_each_other_are_refused() {
    refused("--loopback -P", &["-P", "-o or -O"]);
    refused("--loopback -o -j", &["--dm", "--odp"]);
    refused("--loopback localhost", &["--loopback"]);
    refused("--loopback --transport ud -m 512", &["-m"]);
}

#[test]
fn what_the_device_lacks_is_refused() {
    let on_mthca = |line| run(uverbs(line).env("UVERBS_EMULATE", "mthca-arbel"));
    on_mthca("pingpong --loopback -o -P").refused(&["no on-demand paging"]);
    on_mthca("pingpong --loopback -t").refused(&["not supported"]);
    on_mthca("pingpong --loopback -j").refused(&["not supported"]);
    on_mthca("pingpong --loopback -m 4096").refused(&["4096", "2048"]);
}

#[test]
fn a_tcp_port_in_use_is_refused() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    refused(&format!("-p {port}"), &["cannot listen", &port.to_string()]);
}
