//! Through the kernel, with rdma-core's own examples at the other end. Each sends 16 zeros.

use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use uverbs::cm::{self, Peer};
use uverbs::internal::prelude::*;
use uverbs::{Device, ErrorKind, Request};

use crate::{PATIENCE, Site, post_recv, receive};

const SERVER: &str = "192.0.2.2";

impl Site {
    pub(crate) fn rxe() -> Self {
        let [client, server] = ["rxe0", "rxe1"].map(|name| Device::find(name).unwrap());
        Self::new(&server, &client, [192, 0, 2, 2])
    }
}

fn stock(program: &str, port: u16) -> Child {
    assert!(Device::find("rxe1").is_ok(), "this is not the lab");
    let mut command = Command::new("timeout");
    command.args(["60", program, "-s", SERVER, "-p", &port.to_string()]);
    command.stdout(Stdio::piped()).spawn().unwrap()
}

fn succeeds(program: Child) {
    let output = program.wait_with_output().unwrap();
    assert!(
        output.status.success() && output.stdout.ends_with(b"end 0\n"),
        "{output:?}"
    );
}

fn exchange(mut peer: Peer) {
    post_recv(&mut peer.qp);
    peer.qp.post_send(Request::send(&[1; 16][..])).unwrap();
    assert_eq!(receive(&mut peer.cq), [0; 16]);
    peer.connection.wait_disconnected(PATIENCE).unwrap();
}

#[test]
#[ignore = "needs the lab's rxe devices, and rdmacm-utils"]
fn connects_to_stock_rdma_server() {
    const PORT: u16 = 7471;
    let server = stock("rdma_server", PORT);
    let start = Instant::now();
    let peer = loop {
        match cm::connect((SERVER, PORT)) {
            // It doesn't say when it is listening.
            Err(error) if error.kind() == ErrorKind::Rejected && start.elapsed() < PATIENCE => {
                thread::sleep(Duration::from_millis(50));
            }
            result => break result.unwrap(),
        }
    };
    exchange(peer);
    succeeds(server);
}

#[test]
#[ignore = "needs the lab's rxe devices, and rdmacm-utils"]
fn accepts_stock_rdma_client() {
    let mut listener = cm::listen((SERVER, 0)).unwrap();
    let client = stock("rdma_client", listener.local_addr().port());
    exchange(listener.accept().unwrap());
    succeeds(client);
}

#[test]
#[ignore = "needs the lab's rxe devices"]
fn the_traffic_class_reaches_the_path() {
    let mut listener = cm::listen((SERVER, 0)).unwrap();
    let address = listener.local_addr();
    let accepting = thread::spawn(move || listener.accept().unwrap());
    let options = uverbs::ConnectOptions::new()
        .traffic_class(0x20)
        .retry_count(5);
    let client = Site::rxe()
        .client
        .qp_options(options)
        .connect(address)
        .unwrap();
    let attributes = client.qp.query().unwrap();
    assert_eq!(
        (
            attributes.raw().dest.traffic_class,
            attributes.retry_count()
        ),
        (0x20, 5)
    );
    assert_eq!(client.qp.pd().context().device().name(), "rxe0");
    accepting.join().unwrap();
}
