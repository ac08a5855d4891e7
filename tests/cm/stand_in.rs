//! What is peculiar to the TCP exchange of emulated devices.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use uverbs::ErrorKind;
use uverbs::emulator::Model;

use crate::support::eventually;
use crate::{Site, emulated};

#[test]
fn a_device_on_loopback_listens_only_there() {
    let listener = Site::emulated(Model::Mlx5)
        .server
        .listen("0.0.0.0:0")
        .unwrap();
    assert!(listener.local_addr().ip().is_loopback());
}

#[test]
fn silence_and_garbage_do_not_disturb_a_listener() {
    let site = Site::emulated(Model::Mlx5);
    let mut listener = site.listen();
    let address = listener.local_addr();
    let bad_endpoint = [&b"uverbs1\x01"[..], &[0; 232]].concat();
    let _strangers = [&b""[..], b"uver", b"GET / HTTP/1.1\r\n\r\n", &bad_endpoint].map(|bytes| {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    });
    let accepting = thread::spawn(move || listener.accept().unwrap());
    let client = site.client.connect(address).unwrap();
    assert_eq!(
        accepting.join().unwrap().connection.peer_addr(),
        client.connection.local_addr()
    );
}

#[test]
fn a_server_of_another_protocol_is_named_as_such() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let greeting = thread::spawn(move || {
        let (mut stream, _) = socket.accept().unwrap();
        stream.write_all(b"220 ready\r\n").unwrap();
        stream
    });
    let error = Site::emulated(Model::Mlx5)
        .client
        .connect(address)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData, "{error}");
    greeting.join().unwrap();
}

#[test]
fn devices_on_different_networks_are_told_so() {
    let site = Site::new(
        &emulated(Model::Mlx5),
        &emulated(Model::MthcaArbel),
        [127, 0, 0, 1],
    );
    let mut listener = site.listen();
    let address = listener.local_addr();
    let connecting = thread::spawn(move || site.client.connect(address).unwrap_err());
    eventually(|| {
        assert!(listener.try_next().unwrap().is_none());
        connecting.is_finished()
    });
    assert!(
        connecting
            .join()
            .unwrap()
            .to_string()
            .contains("different networks")
    );
}
