//! Stock librdmacm and its programs, on the emulator's connection manager.

use crate::sandbox::{ADDRESS, NEIGHBOUR, Port, Sandbox, assert_has, succeed_together};
use crate::verbs::assert_reports;

const LINKS: [&str; 2] = ["mlx5", "mlx5:infiniband"];

/// rping's event thread may end the process with a failure while its main thread tidies up after a
/// good run, on any device. So it is judged by the data that its client has checked.
fn rping(sandbox: &Sandbox, devices: &str, program: &str, listen_at: &str, host: &str) {
    let line =
        |role: &str, address: &str| format!("{program} {role} -a {address} -C 5 -S 5000 -V -v");
    let server = sandbox.serve(devices, &line("-s", listen_at), Port::Rdma(7174));
    let (_, client) = sandbox.spawn(devices, &line("-c", host)).finish();
    assert_has(&client, &["ping data: rdma-ping-4:"]);
    assert!(!client.contains("mismatch"), "{client}");
    assert_has(&server.finish().1, &["server ping data: rdma-ping-4:"]);
}

#[test]
#[ignore = "needs rdmacm-utils, target/dist and target/peers"]
fn rping_reads_and_writes() {
    let sandbox = Sandbox::new();
    rping(&sandbox, "mlx5", "rping", "::", "127.0.0.1");
    rping(&sandbox, "mlx5", "rping -q", "0.0.0.0", ADDRESS);
    let newest = format!("{}/rping", sandbox.peer("rdma-core-65"));
    rping(&sandbox, "mlx5", &newest, "::1", "::1");
    for devices in ["mlx5:infiniband", "mthca-arbel"] {
        rping(&sandbox, devices, "rping", ADDRESS, ADDRESS);
    }
}

#[test]
#[ignore = "needs rdmacm-utils and target/dist"]
fn ucmatose_and_udaddy_exchange_messages() {
    let sandbox = Sandbox::new();
    for devices in LINKS {
        for (program, port) in [("ucmatose -c 4 -m", 7471), ("udaddy -c 2", 7174)] {
            let client = format!("{program} -s 127.0.0.1");
            for output in sandbox.exchange(devices, program, Port::Rdma(port), &client) {
                assert_has(&output, &["data transfers complete", "return status 0"]);
            }
        }
    }
}

#[test]
#[ignore = "needs rdmacm-utils and target/dist"]
fn mckey_reaches_a_group_in_another_process() {
    let sandbox = Sandbox::new();
    // Each pauses for three seconds after joining, so both links are tried at once.
    let line = format!("stdbuf -oL mckey -m 239.1.2.3 -b {ADDRESS}");
    let [roce, infiniband] = LINKS.map(|devices| {
        let mut receiver = sandbox.spawn(devices, &line);
        receiver.wait_until(|it| it.output().contains("joined dgid"));
        receiver
    });
    let [a, b] = LINKS.map(|devices| sandbox.spawn(devices, &format!("{line} -s")));
    for output in succeed_together([roce, infiniband, a, b]) {
        assert_has(&output, &["data transfers complete", "return status 0"]);
    }
}

#[test]
#[ignore = "needs rdmacm-utils and target/dist"]
fn rdma_server_answers_rdma_client() {
    let (sandbox, client) = (Sandbox::new(), "rdma_client -s 127.0.0.1");
    for output in sandbox.exchange("mlx5", "rdma_server", Port::Rdma(7471), client) {
        assert_has(&output, &["end 0"]);
    }
}

#[test]
#[ignore = "needs rdmacm-utils and target/dist"]
fn rsockets_carry_a_checked_stream() {
    let (sandbox, line) = (Sandbox::new(), "rstream -S 20000 -C 5 -I 2 -T verify");
    let client = format!("{line} -s 127.0.0.1");
    for output in sandbox.exchange("mlx5", line, Port::Rdma(7471), &client) {
        assert_has(&output, &["custom"]);
        assert!(!output.contains("failed"), "{output}");
    }
}

/// rsockets make their own address without a GID, so these need InfiniBand on hardware too.
#[test]
#[ignore = "needs rdmacm-utils and target/dist"]
fn rsockets_carry_datagrams() {
    let (sandbox, devices) = (Sandbox::new(), "mlx5:infiniband");
    // The server never ends.
    let _server = sandbox.serve(devices, "udpong -b 127.0.0.1", Port::Udp(7174));
    assert_has(
        &sandbox.run(devices, "udpong -s 127.0.0.1 -S 100 -C 20 -T echo"),
        &["custom    100     40"],
    );
}

#[test]
#[ignore = "needs perftest and target/dist"]
fn perftest_connects_through_it() {
    let sandbox = Sandbox::new();
    let newest = format!("{}/ib_write_bw", sandbox.peer("debian-13"));
    for program in [
        &newest,
        "ib_write_bw -q 2",
        "ib_read_lat",
        "ib_send_bw",
        "ib_send_lat -c UD",
    ] {
        let line = format!("{program} -R -F -n 10 -s 1024");
        let client = format!("{line} 127.0.0.1");
        let [_, output] = sandbox.exchange("mlx5", &line, Port::Rdma(18515), &client);
        assert_reports(&output, "1024");
    }
}

/// The two namespaces stand for two machines: they share no Unix socket and no memory.
#[test]
#[ignore = "needs rdmacm-utils and target/dist"]
fn a_device_with_an_address_is_reached_from_another_machine() {
    let near = Sandbox::new();
    let far = near.neighbour();
    let [near_device, far_device] = [ADDRESS, NEIGHBOUR].map(|it| format!("mlx5@{it}"));
    for (program, port) in [("ucmatose", 7471), ("udaddy", 7174)] {
        let server = near.serve(&near_device, program, Port::Rdma(port));
        let client = far.spawn(&far_device, &format!("{program} -s {ADDRESS}"));
        for output in succeed_together([server, client]) {
            assert_has(&output, &["data transfers complete", "return status 0"]);
        }
    }
}

#[test]
#[ignore = "needs a C compiler, librdmacm-dev and target/dist"]
fn it_keeps_to_the_interface_of_linux() {
    let sandbox = Sandbox::new();
    sandbox.compile("manager", &["cc", "-lrdmacm", "-libverbs"]);
    for devices in LINKS {
        sandbox.run(devices, "./manager");
    }
}
