//! A peer built on release 0.1.0, played here byte by byte: it sends and reads 240 at a time.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use uverbs::emulator::Model;
use uverbs::{CompletionQueue, Endpoint, QueuePair, Request};

use crate::{PATIENCE, Site, emulated, post_recv, queues, receive};

const REQUEST: u8 = 1;
const ACCEPT: u8 = 2;
const REJECT: u8 = 3;
const READY: u8 = 4;

struct Released {
    stream: TcpStream,
    qp: QueuePair,
    cq: CompletionQueue,
}

impl Released {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (qp, cq) = queues(&emulated(Model::Mlx5));
        Self { stream, qp, cq }
    }

    fn send(&mut self, kind: u8, data: &[u8]) {
        let endpoint = match kind {
            REQUEST | ACCEPT => self.qp.endpoint().unwrap().to_bytes(),
            _ => [0; _],
        };
        let mut message = [&b"uverbs1"[..], &[kind], &[0; 4], &endpoint, data].concat();
        message.resize(240, 0);
        self.stream.write_all(&message).unwrap();
    }

    /// Reads a message of this kind, connects to the queue pair that it names, and gives its data.
    fn expect(&mut self, kind: u8) -> Vec<u8> {
        let mut message = [0; 240];
        self.stream.read_exact(&mut message).unwrap();
        assert_eq!(message[..12], [&b"uverbs1"[..], &[kind], &[0; 4]].concat());
        if matches!(kind, REQUEST | ACCEPT) {
            let peer = Endpoint::from_bytes(&message[12..44]).unwrap();
            self.qp.connect(&peer).unwrap();
        }
        message[44..].to_vec()
    }

    fn talk_to(&mut self, qp: &mut QueuePair, cq: &mut CompletionQueue) {
        post_recv(&mut self.qp);
        post_recv(qp);
        self.qp.post_send(Request::send(b"old")).unwrap();
        qp.post_send(Request::send(b"new")).unwrap();
        assert_eq!(
            (receive(&mut self.cq), receive(cq)),
            (b"new".into(), b"old".into())
        );
    }
}

#[test]
fn its_client_is_rejected_or_accepted_and_told_of_the_end() {
    let mut listener = Site::emulated(Model::Mlx5).listen();
    let mut request = || {
        let mut client = Released::new(TcpStream::connect(listener.local_addr()).unwrap());
        client.send(REQUEST, b"hello");
        let incoming = listener.wait(PATIENCE).unwrap();
        assert!(incoming.private_data().starts_with(b"hello\0"));
        assert_eq!(incoming.peer_addr(), client.stream.local_addr().unwrap());
        (client, incoming)
    };
    let (mut client, incoming) = request();
    incoming.reject(b"full").unwrap();
    assert!(client.expect(REJECT).starts_with(b"full\0"));

    let (mut client, incoming) = request();
    let (mut qp, mut cq) = queues(incoming.device());
    let handshake = incoming.start(&qp, &[7; 196]).unwrap();
    assert_eq!(client.expect(ACCEPT), [7; 196]);
    client.send(READY, &[]);
    let connection = handshake.wait().unwrap();
    client.talk_to(&mut qp, &mut cq);
    drop(connection);
    assert_eq!(client.stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn its_server_rejects_or_accepts_and_its_end_is_seen() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let (site, address) = (Site::emulated(Model::Mlx5), socket.local_addr().unwrap());
    let request = || {
        let outgoing = site.client.resolve(address).unwrap();
        let (qp, cq) = queues(outgoing.device());
        let connecting = thread::spawn(move || (outgoing.connect(&qp, &[9; 56]), qp, cq));
        let mut server = Released::new(socket.accept().unwrap().0);
        assert_eq!(server.expect(REQUEST)[..56], [9; 56]);
        (server, connecting)
    };
    let (mut server, connecting) = request();
    server.send(REJECT, b"full");
    let error = connecting.join().unwrap().0.unwrap_err();
    assert!(error.private_data().unwrap().starts_with(b"full\0"));

    let (mut server, connecting) = request();
    server.send(ACCEPT, &[7; 196]);
    server.expect(READY);
    let (connection, mut qp, mut cq) = connecting.join().unwrap();
    let mut connection = connection.unwrap();
    assert_eq!(connection.private_data(), [7; 196]);
    server.talk_to(&mut qp, &mut cq);
    drop(server);
    connection.wait_disconnected(PATIENCE).unwrap();
}
