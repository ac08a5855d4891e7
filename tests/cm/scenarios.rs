//! What must hold whether the kernel or the emulator makes the connection.

use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uverbs::cm::{Handshake, Incoming, Listener, Peer};
use uverbs::emulator::Model;
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, BufMut};
use uverbs::{CompletionQueue, ConnectOptions, ErrorKind, QueuePair, Request, Status};

use crate::{PATIENCE, Site, emulated, post_recv, queues, receive};

macro_rules! scenarios {
    ($($name:ident,)*) => {
        mod emulated {
            use super::*;
            $(#[test]
            fn $name() {
                for model in Model::ALL {
                    super::$name(&Site::emulated(*model));
                }
            })*
        }

        mod kernel {
            use super::*;
            $(#[test]
            #[ignore = "needs the lab's rxe devices"]
            fn $name() {
                super::$name(&Site::rxe());
            })*
        }

        mod kernel_on_mlx5_roce {
            use super::*;
            $(#[test]
            #[ignore = "needs the lab's mlx5 device, on Ethernet"]
            fn $name() {
                let device = uverbs::Device::find("mlx5_0").unwrap();
                super::$name(&Site::new(&device, &device, [192, 0, 2, 1]));
            })*
        }
    };
}

scenarios! {
    one_call_on_each_side_gives_working_queue_pairs,
    private_data_travels_both_ways_and_early_receives_are_used,
    a_rejection_carries_its_reason_and_spares_the_queue_pair,
    a_dropped_request_is_rejected,
    a_closed_port_refuses,
    an_unanswered_request_times_out,
    a_disconnect_wakes_the_peer_and_flushes_both_sides,
    a_stalled_client_holds_up_no_other,
    misuse_is_refused_with_the_reason,
    the_options_reach_both_queue_pairs,
    peers_on_a_device_share_one_context,
}

/// A request with `data` that has arrived and awaits its answer.
fn request(
    site: &Site,
    listener: &mut Listener,
    data: &[u8],
) -> (QueuePair, CompletionQueue, Handshake, Incoming) {
    let outgoing = site.client.resolve(listener.local_addr()).unwrap();
    let (mut qp, cq) = queues(outgoing.device());
    post_recv(&mut qp);
    let handshake = outgoing.start(&qp, data).unwrap();
    (qp, cq, handshake, listener.wait(PATIENCE).unwrap())
}

fn padded(data: &[u8], size: usize) -> Vec<u8> {
    [data, &vec![0; size - data.len()]].concat()
}

fn one_call_on_each_side_gives_working_queue_pairs(site: &Site) {
    let mut listener = site.listen();
    let address = listener.local_addr().to_string();
    let accepting = thread::spawn(move || listener.accept().unwrap());
    let mut client = site.client.connect(address.as_str()).unwrap();
    let mut server = accepting.join().unwrap();
    assert_eq!(client.connection.peer_addr().to_string(), address);
    assert_eq!(
        server.connection.peer_addr(),
        client.connection.local_addr()
    );

    client.qp.post_send(Request::send(&b"early"[..])).unwrap();
    post_recv(&mut server.qp);
    assert_eq!(receive(&mut server.cq), b"early");

    let exposed = client
        .qp
        .pd()
        .alloc_volatile(4, Access::REMOTE_READ)
        .unwrap();
    exposed.write_at(0, b"read").unwrap();
    let target = server.qp.pd().alloc_buf(4).unwrap();
    server
        .qp
        .post_send(Request::read(
            target,
            exposed.remote(client.qp.pd()).unwrap(),
        ))
        .unwrap();
    assert_eq!(
        server.cq.wait(PATIENCE).unwrap().take::<BufMut>().unwrap()[..],
        *b"read"
    );
}

fn private_data_travels_both_ways_and_early_receives_are_used(site: &Site) {
    let (mut client, mut client_cq, connecting, incoming) =
        request(site, &mut site.listen(), b"hello");
    assert_eq!(incoming.private_data(), padded(b"hello", 56));

    let context = incoming.device().open().unwrap();
    let (pd, mut cq) = (context.alloc_pd().unwrap(), context.create_cq(512).unwrap());
    let mut srq = pd.create_srq(8, 1).unwrap();
    srq.post(0, pd.alloc_buf(64).unwrap()).unwrap();
    let mut server: QueuePair = pd.qp_builder(&cq).srq(&srq).build().unwrap();
    let accepting = incoming.start(&server, &[7; 196]).unwrap();
    let connections = [connecting.wait().unwrap(), accepting.wait().unwrap()];
    assert_eq!(connections[0].private_data(), [7; 196]);
    assert_eq!(connections[1].private_data(), padded(b"hello", 56));

    client.post_send(Request::send(&b"ping"[..])).unwrap();
    server.post_send(Request::send(&b"pong"[..])).unwrap();
    assert_eq!(receive(&mut cq), b"ping");
    assert_eq!(receive(&mut client_cq), b"pong");
}

fn a_rejection_carries_its_reason_and_spares_the_queue_pair(site: &Site) {
    let mut listener = site.listen();
    let (qp, mut cq, connecting, incoming) = request(site, &mut listener, &[]);
    incoming.reject(b"full").unwrap();
    let error = connecting.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    assert_eq!(error.raw_os_error(), Some(libc::ECONNREFUSED));
    assert_eq!(error.private_data().unwrap(), padded(b"full", 148));

    let outgoing = site.client.resolve(listener.local_addr()).unwrap();
    let accepting = thread::spawn(move || listener.accept().unwrap());
    let _connection = outgoing.connect(&qp, &[]).unwrap();
    let mut server = accepting.join().unwrap();
    server.qp.post_send(Request::send(&b"now"[..])).unwrap();
    assert_eq!(receive(&mut cq), b"now");
}

fn a_dropped_request_is_rejected(site: &Site) {
    let (_qp, _cq, connecting, incoming) = request(site, &mut site.listen(), &[]);
    drop(incoming);
    assert_eq!(connecting.wait().unwrap_err().kind(), ErrorKind::Rejected);
}

fn a_closed_port_refuses(site: &Site) {
    // A port that is ours, and on which nothing listens: the near end of a connection.
    let mut listener = site.listen();
    let (_qp, _cq, _connecting, incoming) = request(site, &mut listener, &[]);
    let error = site.server.connect(incoming.peer_addr()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    assert!(
        error
            .to_string()
            .contains(&format!("{}: nothing listens", incoming.peer_addr())),
        "{error}"
    );
}

fn an_unanswered_request_times_out(site: &Site) {
    let mut listener = site.listen();
    assert_eq!(
        listener.wait(Duration::ZERO).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    let impatient = site.client.clone().timeout(Duration::from_millis(200));
    assert_eq!(
        impatient.connect(listener.local_addr()).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
}

fn a_disconnect_wakes_the_peer_and_flushes_both_sides(site: &Site) {
    let (_client, mut client_cq, connecting, incoming) = request(site, &mut site.listen(), &[]);
    let (mut server, mut server_cq) = queues(incoming.device());
    post_recv(&mut server);
    let accepting = incoming.start(&server, &[]).unwrap();
    let (leaving, mut staying) = (connecting.wait().unwrap(), accepting.wait().unwrap());
    assert_eq!(
        staying
            .wait_disconnected(Duration::ZERO)
            .unwrap_err()
            .kind(),
        ErrorKind::TimedOut
    );

    drop(leaving);
    let deadline = Timespec::try_from(PATIENCE).unwrap();
    assert_eq!(
        poll(&mut [PollFd::new(&staying, PollFlags::IN)], Some(&deadline)),
        Ok(1)
    );
    assert!(staying.is_disconnected().unwrap());
    for cq in [&mut client_cq, &mut server_cq] {
        assert_eq!(cq.wait(PATIENCE).unwrap().status(), Status::Flushed);
    }
}

/// Not for the kernel, which may take a queue pair's second request to one host for a stale one.
#[test]
fn an_old_connection_leaves_a_reconnected_queue_pair_alone() {
    let site = Site::emulated(Model::Mlx5);
    let mut listener = site.listen();
    let address = listener.local_addr();
    let resolve = || site.client.resolve(address).unwrap();
    let accepting = thread::spawn(move || [(); 2].map(|()| listener.accept().unwrap()));
    let outgoing = resolve();
    let (mut qp, mut cq) = queues(outgoing.device());
    let old = outgoing.connect(&qp, &[]).unwrap();
    qp.reset().unwrap();
    let _new = resolve().connect(&qp, &[]).unwrap();
    let [_, mut server] = accepting.join().unwrap();

    drop(old);
    post_recv(&mut qp);
    server.qp.post_send(Request::send(b"again")).unwrap();
    assert_eq!(receive(&mut cq), b"again");
}

fn a_stalled_client_holds_up_no_other(site: &Site) {
    let mut listener = site.listen();
    let address = listener.local_addr();
    let outgoing = site.client.resolve(address).unwrap();
    let (qp, _cq) = queues(outgoing.device());
    let _stalled = outgoing.start(&qp, &[]).unwrap();
    let accepting = thread::spawn(move || listener.accept().unwrap());
    let client = site.client.connect(address).unwrap();
    assert_eq!(
        accepting.join().unwrap().connection.peer_addr(),
        client.connection.local_addr()
    );
}

fn misuse_is_refused_with_the_reason(site: &Site) {
    let mut listener = site.listen();
    let address = listener.local_addr();
    assert_eq!(
        site.server.listen(address).unwrap_err().kind(),
        ErrorKind::Busy
    );
    assert_eq!(
        site.client.connect("no port").unwrap_err().kind(),
        ErrorKind::InvalidInput
    );

    let (qp, _cq, connecting, incoming) = request(site, &mut listener, &[]);
    let refusal = |qp: &QueuePair, data: &[u8]| {
        site.client
            .resolve(address)
            .unwrap()
            .connect(qp, data)
            .unwrap_err()
    };
    assert_eq!(refusal(&qp, &[0; 57]).kind(), ErrorKind::LimitExceeded);
    let elsewhere = refusal(&queues(&emulated(Model::Mlx5)).0, &[]);
    assert!(
        elsewhere.to_string().contains("the queue pair is on"),
        "{elsewhere}"
    );

    let (server, _server_cq) = queues(incoming.device());
    let _accepting = incoming.start(&server, &[]).unwrap();
    let _connection = connecting.wait().unwrap();
    assert_eq!(refusal(&qp, &[]).kind(), ErrorKind::InvalidState);
}

/// The RNR timer, hop limit and flow label of a queue pair.
fn tuning(qp: &QueuePair) -> (u8, u8, u32) {
    let attributes = qp.query().unwrap();
    let raw = attributes.raw();
    (raw.min_rnr_timer, raw.dest.hop_limit, raw.dest.flow_label)
}

fn tuned((timer, hops, label): (u8, u8, u32)) -> ConnectOptions {
    let options = ConnectOptions::new().min_rnr_timer(timer);
    options.hop_limit(hops).flow_label(label)
}

fn the_options_reach_both_queue_pairs(site: &Site) {
    let wanted = [(3, 9, 0x1_2345), (20, 200, 0xf_ffff)];
    let server = site.server.clone().qp_options(tuned(wanted[1]));
    let mut listener = server.listen((site.ip, 0)).unwrap();
    let address = listener.local_addr();
    let accepting = thread::spawn(move || listener.accept().unwrap());
    let client = site.client.clone().qp_options(tuned(wanted[0]));
    let peers = [client.connect(address).unwrap(), accepting.join().unwrap()];
    for (peer, wanted) in peers.iter().zip(wanted) {
        // Within an InfiniBand subnet, packets have no header for the other two.
        match peer.qp.query().unwrap().raw().dest.is_global {
            0 => assert_eq!(tuning(&peer.qp).0, wanted.0),
            _ if peer.qp.pd().context().device().is_emulated() => {
                assert_eq!(tuning(&peer.qp), wanted)
            }
            // On RoCE, Linux takes the hop limit from its route.
            _ => assert_eq!(tuning(&peer.qp), (wanted.0, 64, wanted.2)),
        }
    }
}

#[test]
fn the_options_reach_a_queue_pair_that_is_connected_by_hand() {
    let connect = |options| {
        let (qp, _cq) = queues(&emulated(Model::Mlx5));
        qp.connect_with(&qp.endpoint().unwrap(), &options)
            .map(|()| tuning(&qp))
    };
    assert_eq!(connect(ConnectOptions::new()).unwrap(), (12, 64, 0));
    assert_eq!(
        connect(tuned((31, 1, 0xf_ffff))).unwrap(),
        (31, 1, 0xf_ffff)
    );
    crate::support::fails_with(connect(tuned((32, 1, 0))), &["RNR timer", "31"]);
    crate::support::fails_with(connect(tuned((0, 1, 1 << 20))), &["flow label"]);
}

fn peers_on_a_device_share_one_context(site: &Site) {
    let mut listener = site.listen();
    let address = listener.local_addr();
    let accepting = thread::spawn(move || [(); 2].map(|()| listener.accept().unwrap()));
    let clients = [(); 2].map(|()| site.client.connect(address).unwrap());
    for [a, b] in [&clients, &accepting.join().unwrap()] {
        let context = |peer: &Peer| peer.qp.pd().context().clone();
        assert_eq!(context(a), context(b));
        assert_ne!(a.qp.pd().handle(), b.qp.pd().handle());
    }
}
