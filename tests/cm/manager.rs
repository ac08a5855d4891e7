//! What is peculiar to the emulator's connection manager.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, getrlimit, setrlimit};
use uverbs::cm::{Handshake, Listener, Options, Peer};
use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::internal::providers::Ece;
use uverbs::{ConnectOptions, Context, ErrorKind, Mtu, QueuePair};

use crate::support::{eventually, fails_with};
use crate::{PATIENCE, Site, emulated, queues};

/// More than a listener answers at once.
const CROWD: usize = 300;

fn pair(mut listener: Listener, client: &Options, address: SocketAddr) -> [Peer; 2] {
    let accepting = thread::spawn(move || listener.accept().unwrap());
    [client.connect(address).unwrap(), accepting.join().unwrap()]
}

fn is_readable(source: &impl AsFd, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).unwrap();
    poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&timeout)) == Ok(1)
}

/// Requests from a crowd of clients, none of which has looked for its answer yet.
fn crowd(site: &Site, address: SocketAddr) -> Vec<(Handshake, QueuePair)> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut shared = None;
    let start = |_| {
        let outgoing = site.client.resolve(address).unwrap();
        let (pd, cq) = shared.get_or_insert_with(|| {
            let context: Context = outgoing.device().open().unwrap();
            (
                context.alloc_pd().unwrap(),
                context.create_cq(1024).unwrap(),
            )
        });
        let qp: QueuePair = pd
            .qp_builder(cq)
            .send_depth(1)
            .recv_depth(1)
            .build()
            .unwrap();
        (outgoing.start(&qp, &[]).unwrap(), qp)
    };
    (0..CROWD).map(start).collect()
}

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

#[test]
fn every_client_of_a_crowd_that_sees_success_is_accepted() {
    let site = Site::emulated(Model::Mlx5);
    let mut listener = site.listen();
    let clients = crowd(&site, listener.local_addr());
    // It answers as many as it will, and then doesn't spin on the rest.
    eventually(|| {
        assert!(listener.try_accept().unwrap().is_none());
        is_readable(&clients[255].0, Duration::ZERO)
    });
    assert!(!is_readable(&listener, Duration::ZERO));
    assert!(!is_readable(&clients[256].0, Duration::ZERO));

    let accepting = thread::spawn(move || {
        [(); CROWD].map(|()| listener.accept().unwrap().connection.peer_addr())
    });
    let connections = clients
        .into_iter()
        .map(|(handshake, _qp)| handshake.wait().unwrap());
    let connections: Vec<_> = connections.collect();
    let mut connected: Vec<_> = connections.iter().map(|it| it.local_addr()).collect();
    let mut accepted = accepting.join().unwrap();
    connected.sort();
    accepted.sort();
    assert_eq!(connected, accepted);
}

#[test]
fn a_stalled_crowd_holds_up_others_only_until_its_time_is_up() {
    let site = Site::emulated(Model::Mlx5);
    let impatient = site.server.clone().timeout(Duration::from_secs(2));
    let listener = impatient.listen((site.ip, 0)).unwrap();
    let address = listener.local_addr();
    let mut stalled = crowd(&site, address);
    let [client, server] = pair(listener, &site.client, address);
    assert_eq!(
        server.connection.peer_addr(),
        client.connection.local_addr()
    );
    // One that the listener has let go doesn't believe itself connected.
    fails_with(stalled.remove(0).0.wait(), &["gave up"]);
}

#[test]
fn a_wildcard_takes_clients_of_every_local_address() {
    let site = Site::emulated(Model::Mlx5);
    for (wildcard, host) in [
        ("[::]:0", "127.0.0.1"),
        ("[::]:0", "::1"),
        ("0.0.0.0:0", "127.1.2.3"),
    ] {
        let listener = site.server.listen(wildcard).unwrap();
        let address = SocketAddr::new(host.parse().unwrap(), listener.local_addr().port());
        let [_, server] = pair(listener, &site.client, address);
        assert_eq!(server.connection.local_addr(), address);
    }
    // As release 0.1.0 would come.
    let listener = site.server.listen("[::]:0").unwrap();
    TcpStream::connect((Ipv4Addr::LOCALHOST, listener.local_addr().port())).unwrap();
}

#[test]
fn each_address_of_a_name_is_tried_until_one_listens() {
    let site = Site::emulated(Model::Mlx5);
    let mut listener = site.listen();
    let address = listener.local_addr();
    let accepting = thread::spawn(move || listener.accept().unwrap());
    let closed = SocketAddr::from(([127, 3, 2, 1], address.port()));
    let client = site.client.connect(&[closed, address][..]).unwrap();
    assert_eq!(client.connection.peer_addr(), address);
    accepting.join().unwrap();
}

#[test]
fn a_taken_address_is_busy_however_it_was_taken() {
    let site = Site::emulated(Model::Mlx5);
    let (wildcard, specific) = (site.server.listen("0.0.0.0:0").unwrap(), site.listen());
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    for taken in [
        wildcard.local_addr(),
        specific.local_addr(),
        tcp.local_addr().unwrap(),
    ] {
        for host in ["0.0.0.0", "127.0.0.1", "::"] {
            let error = site.server.listen((host, taken.port())).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
        }
    }
}

#[test]
fn the_mtu_and_the_service_level_are_the_programs_to_choose() {
    let site = Site::emulated(Model::MthcaArbel);
    let options = ConnectOptions::new().mtu(Mtu::Bytes512).service_level(5);
    let listener = site
        .server
        .clone()
        .qp_options(options)
        .listen((site.ip, 0))
        .unwrap();
    let address = listener.local_addr();
    for peer in pair(listener, &site.client.qp_options(options), address) {
        let attributes = peer.qp.query().unwrap();
        assert_eq!(
            (attributes.path_mtu(), attributes.raw().dest.sl),
            (Some(Mtu::Bytes512), 5)
        );
    }
}

#[test]
fn the_shared_context_closes_with_its_last_peer() {
    let device = Emulator::new(Model::Mlx5).unwrap();
    let site = Site::new(&device.device(), &device.device(), [127, 0, 0, 1]);
    let listener = site.listen();
    let address = listener.local_addr();
    let peers = pair(listener, &site.client, address);
    assert_eq!(device.raw().counters().files, 1);
    drop(peers);
    assert_eq!(device.raw().counters().files, 0);
}

#[test]
fn removing_the_device_ends_its_listeners_and_connections() {
    let device = Emulator::new(Model::Mlx5).unwrap();
    let site = Site::new(&device.device(), &emulated(Model::Mlx5), [127, 0, 0, 1]);
    let (listener, mut idle) = (site.listen(), site.listen());
    let address = listener.local_addr();
    let peers = pair(listener, &site.client, address);
    device.remove();
    for mut peer in peers {
        peer.connection.wait_disconnected(PATIENCE).unwrap();
    }
    for _ in 0..2 {
        assert_eq!(idle.accept().unwrap_err().kind(), ErrorKind::DeviceGone);
    }
}

#[test]
fn both_ends_keep_only_the_ece_options_that_both_have() {
    let site = Site::emulated(Model::Mlx5);
    for client_has_them in [true, false] {
        let mut listener = site.server.listen((site.ip, 0)).unwrap();
        let outgoing = site.client.resolve(listener.local_addr()).unwrap();
        let accepting = thread::spawn(move || listener.accept().unwrap());
        let (qp, _cq) = queues(outgoing.device());
        let all = qp.ece().unwrap();
        assert_ne!(all.options, 0);
        if !client_has_them {
            qp.offer_ece(Ece { options: 0, ..all }).unwrap();
        }
        let _connection = outgoing.connect(&qp, b"").unwrap();
        let server = accepting.join().unwrap();
        let agreed = [qp.ece(), server.qp.ece()].map(|ece| ece.unwrap().options);
        assert_eq!(agreed, [all.options * u32::from(client_has_them); 2]);
    }
}
