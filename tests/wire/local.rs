//! Connections between local processes: on each link layer, and with a peer that stops or dies.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::memory::RemoteBuf;
use uverbs::{ConnectOptions, Endpoint, ErrorKind, Request, Status};
use uverbs_emulator::Config;

use crate::peer::Peer;
use crate::{End, PATIENCE, pattern};

const SIZE: usize = 1 << 20;

/// In the parent, a connection to a child that exposes [`SIZE`] bytes and then idles.
fn to_idle_child(
    emulator: &Emulator,
    options: ConnectOptions,
) -> Option<(Peer, End, RemoteBuf, Endpoint)> {
    let (peer, end) = (Peer::start(), End::new(&emulator.device()));
    let (_memory, own) = end.expose(SIZE);
    let remote = peer.swap_buffers(own);
    let endpoint = peer.connect(&end.qp, &options);
    if !peer.is_child() {
        peer.idle();
        return None;
    }
    Some((peer, end, remote, endpoint))
}

fn write_and_read_back(end: &mut End, remote: RemoteBuf) {
    let [(source, _), (target, _)] = [SIZE; 2].map(|size| end.expose(size));
    source.write_at(0, &pattern(1, SIZE)).unwrap();
    end.run(Request::write(source, remote));
    end.run(Request::read(target.clone(), remote));
    assert!(target.to_vec() == pattern(1, SIZE));
}

fn infiniband_crosses_processes(model: Model) {
    let emulator = Emulator::builder(model).infiniband().build().unwrap();
    if let Some((_peer, mut end, remote, endpoint)) =
        to_idle_child(&emulator, ConnectOptions::new())
    {
        assert!(![0, end.qp.endpoint().unwrap().lid()].contains(&endpoint.lid()));
        write_and_read_back(&mut end, remote);
    }
}

#[test]
fn mlx5_on_infiniband_reaches_another_process_by_its_lid() {
    infiniband_crosses_processes(Model::Mlx5);
}

#[test]
fn tavor_reaches_another_process_by_its_lid() {
    infiniband_crosses_processes(Model::MthcaTavor);
}

#[test]
fn arbel_reaches_another_process_by_its_lid() {
    infiniband_crosses_processes(Model::MthcaArbel);
}

#[test]
fn a_peer_that_shares_no_memory_is_reached_over_udp() {
    let peer = Peer::start();
    // Like a device of version 0.1.0, one with a seed has no socket for local peers.
    let config = Config {
        key_seed: (!peer.is_child()).then_some(1),
        ..Config::new(uverbs_emulator::Model::Mlx5)
    };
    let mut end = End::new(&Emulator::from_config(config).unwrap().device());
    let (_memory, own) = end.expose(SIZE);
    let remote = peer.swap_buffers(own);
    peer.connect(
        &end.qp,
        &ConnectOptions::new().ack_timeout(Duration::from_secs(1)),
    );
    write_and_read_back(&mut end, remote);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(peer.is_child() || !maps.contains("uverbs-link"));
    peer.barrier();
    peer.finish();
}

#[test]
fn two_processes_that_spin_on_one_cpu_hand_it_to_each_other() {
    const ROUNDS: usize = 50;
    // The child and the device's thread inherit this.
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu).unwrap();
    let emulator = Emulator::new(Model::Mlx5).unwrap();
    let (peer, mut end) = (Peer::start(), End::new(&emulator.device()));
    (0..ROUNDS).for_each(|_| end.qp.post_recv(0, ()).unwrap());
    peer.connect(&end.qp, &ConnectOptions::new());
    let spin = |end: &mut End| (0_u64..).find(|_| end.cq.poll().is_some()).unwrap();
    let mut empty_polls: Vec<_> = (0..ROUNDS)
        .map(|_| {
            let first = if peer.is_child() { 0 } else { spin(&mut end) };
            end.qp.post_send(Request::send(()).unsignaled()).unwrap();
            first + if peer.is_child() { spin(&mut end) } else { 0 }
        })
        .collect();
    // Spinning to the end of a time slice would take many thousands.
    let median = *empty_polls.select_nth_unstable(ROUNDS / 2).1;
    assert!(median < 1000, "{empty_polls:?}");
    peer.barrier();
    peer.finish();
}

#[test]
fn a_stopped_peer_is_waited_for() {
    let emulator = Emulator::new(Model::Mlx5).unwrap();
    let impatient = ConnectOptions::new().ack_timeout(Duration::from_micros(100));
    let Some((peer, mut end, remote, _)) = to_idle_child(&emulator, impatient.retry_count(0))
    else {
        return;
    };
    peer.stop();
    let (memory, _) = end.expose(SIZE);
    end.qp.post_send(Request::write(memory, remote)).unwrap();
    let silence = end.cq.wait(Duration::from_millis(300)).unwrap_err();
    assert_eq!(silence.kind(), ErrorKind::TimedOut);
    peer.resume();
    end.next();
    write_and_read_back(&mut end, remote);
    assert_eq!(emulator.counters().packets_retransmitted(), 0);
}

#[test]
fn a_death_is_reported_long_before_the_timeout_and_frees_the_address() {
    let emulator = Emulator::new(Model::Mlx5).unwrap();
    let patient = ConnectOptions::new().ack_timeout(10 * PATIENCE);
    let Some((peer, mut end, remote, endpoint)) = to_idle_child(&emulator, patient) else {
        return;
    };
    peer.stop();
    end.qp.post_send(Request::write(&[1][..], remote)).unwrap();
    drop(peer);
    let status = end.cq.wait(PATIENCE).unwrap().status();
    assert_eq!(status, Status::RetryExceeded);
    let heir = Emulator::builder(Model::Mlx5).address(endpoint.gid().to_ip());
    heir.build().unwrap();
}

#[test]
fn a_send_succeeds_although_its_receiver_exits_at_once() {
    let emulator = Emulator::new(Model::Mlx5).unwrap();
    for _ in 0..25 {
        let (peer, mut end) = (Peer::start(), End::new(&emulator.device()));
        end.qp.post_recv(0, ()).unwrap();
        peer.connect(&end.qp, &ConnectOptions::new());
        if !peer.is_child() {
            end.next();
            std::process::exit(0);
        }
        end.run(Request::send(()));
        peer.finish();
    }
}

/// Greets the device at `endpoint` with a ring's file of these contents, and waits to be hung up on.
fn is_hung_up_on(endpoint: &Endpoint, greeting: &[u8], seals: SealFlags, contents: &[u8]) -> bool {
    const RING_FILE_SIZE: u64 = 260 << 10;
    let file = memfd_create("ring", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap();
    rustix::io::write(&file, contents).unwrap();
    ftruncate(&file, RING_FILE_SIZE).unwrap();
    fcntl_add_seals(&file, seals).unwrap();

    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
    let name = format!("uverbs/1/ip/{}", endpoint.gid().to_ip());
    let name = SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap();
    net::connect(&socket, &name).unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, files) = (SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let greeting = [IoSlice::new(greeting)];
    net::sendmsg(&socket, &greeting, &mut control, SendFlags::NOSIGNAL).unwrap();
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(PATIENCE)).unwrap();
    matches!(net::recv(&socket, &mut [0], RecvFlags::empty()), Ok((0, _)))
}

#[test]
fn garbage_from_a_local_peer_ends_its_lane_and_nothing_else() {
    let emulator = Emulator::new(Model::Mlx5).unwrap();
    let Some((_peer, mut end, remote, child)) = to_idle_child(&emulator, ConnectOptions::new())
    else {
        return;
    };
    // It poses as the other end of the child's connection.
    let own = end.qp.endpoint().unwrap().gid().octets();
    let greeting = [&own[..], &[0; 2]].concat();
    assert!(is_hung_up_on(&child, b"hello", SealFlags::SHRINK, &[]));
    assert!(is_hung_up_on(&child, &greeting, SealFlags::GROW, &[]));
    for seed in 0..20 {
        let mut noise = pattern(seed, 8192);
        if seed % 2 == 0 {
            // A producer's index that makes sense, so that the records are looked at.
            noise[..8].copy_from_slice(&4096_u64.to_ne_bytes());
        }
        assert!(is_hung_up_on(&child, &greeting, SealFlags::SHRINK, &noise));
    }
    write_and_read_back(&mut end, remote);
}
