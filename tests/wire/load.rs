//! Thousands of queue pairs, and dozens of processes, with the usual timeout of 14.

use std::time::Duration;

use uverbs::emulator::{Emulator, Model};
use uverbs::memory::{Access, RemoteBuf, VolatileBuf};
use uverbs::{
    CompletionQueue, ConnectOptions, Endpoint, Mtu, ProtectionDomain, QueuePair, Request,
};

use crate::peer::Peer;
use crate::support::done;
use crate::{eventually, pattern};

const SIZE: usize = 64 << 10;

fn options() -> ConnectOptions {
    let timeout = Duration::from_nanos(4096 << 14);
    ConnectOptions::new()
        .mtu(Mtu::Bytes1024)
        .ack_timeout(timeout)
}

/// A device with many queue pairs on one CQ.
struct Host {
    emulator: Emulator,
    pd: ProtectionDomain,
    cq: CompletionQueue,
    qps: Vec<QueuePair>,
}

impl Host {
    fn new(count: usize) -> Self {
        let emulator = Emulator::new(Model::Mlx5).unwrap();
        let context = emulator.open().unwrap();
        let pd = context.alloc_pd().unwrap();
        let cq = context.cq_builder(2 * count as u32).own_channel();
        let cq = cq.build().unwrap();
        let builder = pd.qp_builder(&cq).send_depth(1).recv_depth(1).max_inline(0);
        let qps = (0..count).map(|_| builder.build().unwrap()).collect();
        Self {
            emulator,
            pd,
            cq,
            qps,
        }
    }

    fn expose(&self, bytes: &[u8]) -> (VolatileBuf, RemoteBuf) {
        let memory = self.pd.alloc_volatile(bytes.len(), Access::REMOTE_READ);
        let memory = memory.unwrap();
        memory.write_at(0, bytes).unwrap();
        let remote = memory.remote(&self.pd).unwrap();
        (memory, remote)
    }

    fn endpoints(&self) -> Vec<u8> {
        let endpoints = self.qps.iter().map(|qp| qp.endpoint().unwrap());
        endpoints.flat_map(|it| it.to_bytes()).collect()
    }

    fn connect<'a>(&self, endpoints: impl Iterator<Item = &'a [u8]>) {
        for (qp, bytes) in self.qps.iter().zip(endpoints) {
            let endpoint = Endpoint::from_bytes(bytes).unwrap();
            qp.connect_with(&endpoint, &options()).unwrap();
        }
    }

    fn expect_completions(&mut self, count: usize) {
        (0..count).for_each(|_| drop(done(&mut self.cq, 0)));
    }
}

#[test]
fn ten_thousand_queue_pairs_read_from_each_other_at_once() {
    const COUNT: usize = 10_000;
    let (peer, mut host) = (Peer::start(), Host::new(COUNT));
    let (_source, own) = host.expose(&pattern(1, SIZE));
    let (target, _) = host.expose(&[0; SIZE]);
    let remote = peer.swap_buffers(own);
    let own = host.endpoints();
    let endpoints: Vec<u8> = own.chunks(4096).flat_map(|part| peer.swap(part)).collect();
    host.connect(endpoints.chunks(Endpoint::ENCODED_LEN));
    peer.barrier();
    for qp in &mut host.qps {
        qp.post_send(Request::read(target.clone(), remote)).unwrap();
    }
    host.expect_completions(COUNT);
    assert!(target.to_vec() == pattern(1, SIZE));
    assert_eq!(host.emulator.counters().packets_retransmitted(), 0);
    peer.barrier();
    peer.finish();
}

#[test]
fn sixty_four_processes_send_to_each_other_at_once() {
    const RANKS: usize = 64;
    const ROW: usize = RANKS * Endpoint::ENCODED_LEN;
    let first = Peer::start();
    if first.is_child() {
        // The parent only passes on the endpoints, and keeps the ranks in step.
        let others = (1..RANKS).map(|_| Peer::start());
        let ranks: Vec<_> = [first].into_iter().chain(others).collect();
        let rows: Vec<_> = ranks.iter().map(|rank| rank.hear(ROW)).collect();
        for (index, rank) in ranks.iter().enumerate() {
            rank.tell(&[index as u8]);
            for row in &rows {
                rank.tell(row.chunks(Endpoint::ENCODED_LEN).nth(index).unwrap());
            }
        }
        for _ in 0..2 {
            ranks.iter().for_each(|rank| drop(rank.hear(1)));
            ranks.iter().for_each(|rank| rank.tell(&[0]));
        }
        return ranks.into_iter().for_each(Peer::finish);
    }
    const MESSAGE: usize = 16 << 10;
    let (parent, mut host) = (first, Host::new(RANKS));
    parent.tell(&host.endpoints());
    let (source, _) = host.expose(&[parent.hear(1)[0]; MESSAGE]);
    host.connect(parent.hear(ROW).chunks(Endpoint::ENCODED_LEN));
    let targets: Vec<_> = (0..RANKS).map(|_| host.expose(&[!0; MESSAGE]).0).collect();
    for (qp, target) in host.qps.iter_mut().zip(&targets) {
        qp.post_recv(0, target.clone()).unwrap();
    }
    parent.barrier();
    for qp in &mut host.qps {
        qp.post_send(Request::send(source.clone())).unwrap();
    }
    host.expect_completions(2 * RANKS);
    for (rank, target) in (0..).zip(targets) {
        assert!(target.to_vec() == [rank; MESSAGE]);
    }
    parent.barrier();
}

#[test]
fn posting_goes_on_while_thousands_of_sends_wait_for_receives() {
    const PAIRS: usize = 3000;
    let mut host = Host::new(2 * PAIRS);
    host.connect(host.endpoints().chunks(Endpoint::ENCODED_LEN).rev());
    let (senders, receivers) = host.qps.split_at_mut(PAIRS);
    for qp in senders {
        qp.post_send(Request::send(())).unwrap();
    }
    eventually(|| host.emulator.counters().packets_retransmitted() > PAIRS as u64);
    for qp in receivers {
        qp.post_recv(0, ()).unwrap();
    }
    host.expect_completions(2 * PAIRS);
}
