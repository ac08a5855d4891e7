//! Two processes on emulated devices, and peers that misbehave.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddrV4, TcpListener, TcpStream};

use rustix::net::{AddressFamily, SocketType};
use uverbs::emulator::{Emulator, Model};
use uverbs::{CompletionQueue, ConnectOptions, Endpoint, Mtu, QueuePair, Request};

use crate::greeting::Greeting;
use crate::support::{DEADLINE, Running, run, start, uverbs};

/// Tests that aren't about the timeout give a busy machine all the time that it needs.
fn pingpong(flags: &str) -> Running {
    start(&mut uverbs(&format!("pingpong --timeout 60 {flags}")))
}

fn pair(server_flags: &str, client_flags: &str) -> (Running, Running) {
    let mut server = pingpong(&format!("-p 0 {server_flags}"));
    let client = pingpong(&format!("127.0.0.1 -p {} {client_flags}", server.port()));
    (server, client)
}

fn connect(server: &mut Running) -> TcpStream {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream
}

#[test]
fn two_processes_exchange_checked_messages() {
    for (server_flags, client_flags) in [
        ("-c", "-c"),
        ("-c -e --srq", "-e"),
        ("", "-c -e"),
        ("-c --transport uc", "-c --transport uc"),
        ("-c --transport ud", "-c --transport ud"),
    ] {
        let (mut server, mut client) = pair(
            &format!("-n 20 {server_flags}"),
            &format!("-n 20 {client_flags}"),
        );
        client.wait().printed("20 iters in");
        server
            .wait()
            .printed("20 iters in")
            .printed("listening on 127.0.0.1:");
    }
}

#[test]
fn ends_that_disagree_on_the_size_say_so() {
    let (mut server, _client) = pair("-s 200", "-s 100");
    server.wait().refused(&["100 bytes, not 200", "-s"]);
}

#[test]
fn a_refused_connection_is_reported() {
    // Bound, so that nobody else takes the port, but not listening.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = TcpListener::from(socket.try_clone().unwrap())
        .local_addr()
        .unwrap()
        .port();
    run(&mut uverbs(&format!("pingpong 127.0.0.1 -p {port}")))
        .refused(&["refused", "start the server"]);
}

#[test]
fn garbage_in_the_handshake_is_reported_by_the_server() {
    let no_gid = Greeting {
        lid: 0,
        qp_number: 17,
        psn: 1,
        gid: [0; 16],
    }
    .encode();
    let cases: [(&[u8], &str); 4] = [
        (
            &[0x1b; Greeting::LEN],
            r"not a ping-pong: its handshake began with ",
        ),
        (b"0000:", "hung up after 5 of 52"),
        (b"", "hung up after 0 of 52"),
        (&no_gid, "start it with -g"),
    ];
    for (bytes, message) in cases {
        let mut server = pingpong("-p 0");
        let mut stream = connect(&mut server);
        stream.write_all(bytes).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        server.wait().refused(&[message]);
    }
}

#[test]
fn garbage_in_the_handshake_is_reported_by_the_client() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut client = pingpong(&format!(
        "127.0.0.1 -p {}",
        listener.local_addr().unwrap().port()
    ));
    client.await_line("local address");
    let (mut stream, _) = listener.accept().unwrap();
    stream
        .write_all(&b"HTTP/1.1 400 Bad Request\r\n".repeat(2))
        .unwrap();
    client
        .wait()
        .refused(&["not a ping-pong", r"Bad Request\r\n"]);
}

#[test]
fn a_silent_handshake_times_out() {
    let mut server = pingpong("-p 0 --timeout 1");
    let _stream = connect(&mut server);
    server.wait().refused(&["only 0 of 52 bytes"]);
}

#[test]
fn a_peer_that_dies_is_reported() {
    for flags in ["", "-e", "--transport ud"] {
        let endless = format!("-n 4000000000 {flags}");
        let impatient = format!("{endless} --timeout 3");
        let (mut server, mut client) = pair(&endless, &impatient);
        server.await_line("remote address");
        drop(server);
        client.wait().refused(&["peer"]);
    }
}

/// A client of our own making, which sends what it likes.
struct Client {
    qp: QueuePair,
    _cq: CompletionQueue,
}

impl Client {
    fn connect(server: &mut Running) -> Self {
        let context = Emulator::new(Model::Mlx5).unwrap().open().unwrap();
        let cq = context.create_cq(8).unwrap();
        let qp: QueuePair = context.alloc_pd().unwrap().create_qp(&cq).unwrap();
        let local = qp.endpoint().unwrap();
        let local = Greeting {
            lid: 0,
            qp_number: local.qp_number(),
            psn: local.psn(),
            gid: local.gid().octets(),
        };

        let (mut stream, mut answer) = (connect(server), [0; Greeting::LEN]);
        stream.write_all(&local.encode()).unwrap();
        stream.read_exact(&mut answer).unwrap();
        stream.write_all(b"done\0").unwrap();
        let Greeting {
            lid,
            qp_number,
            psn,
            gid,
        } = Greeting::decode(&answer).unwrap();
        let options = ConnectOptions::new().mtu(Mtu::Bytes1024);
        qp.connect_with(&Endpoint::new(gid.into(), lid, qp_number, psn), &options)
            .unwrap();
        Self { qp, _cq: cq }
    }
}

#[test]
fn one_wrong_byte_fails_the_check() {
    let mut server = pingpong("-p 0 -c -s 64");
    let mut client = Client::connect(&mut server);
    let mut message = [0x7b; 64];
    message[63] = 0x7a;
    client.qp.post_send(Request::send(&message)).unwrap();
    server.wait().refused(&["round 1 of", "invalid data"]);
}

#[test]
fn a_client_that_never_sends_is_given_up_on() {
    let mut server = pingpong("-p 0 -e --timeout 3");
    let _client = Client::connect(&mut server);
    server.wait().refused(&["silent for 3 s"]);
}
