//! UD between local processes: long bursts, and multicast.

use uverbs::emulator::{Emulator, Model};
use uverbs::memory::BufMut;
use uverbs::{
    Address, AddressHandle, CompletionQueue, DEFAULT_QKEY, GRH_LEN, Gid, MULTICAST_QP_NUMBER,
    QueuePair, Request, Ud,
};

use crate::peer::Peer;
use crate::support::{done, returned};

const SIZE: usize = 64;

struct End {
    qp: QueuePair<Ud>,
    cq: CompletionQueue,
}

impl End {
    fn new(emulator: &Emulator, receives: u32) -> Self {
        let context = emulator.open().unwrap();
        let (pd, cq) = (
            context.alloc_pd().unwrap(),
            context.cq_builder(receives + 1),
        );
        let cq = cq.own_channel().build().unwrap();
        let qp = pd
            .qp_builder(&cq)
            .recv_depth(receives)
            .max_inline(SIZE as u32);
        let mut qp = qp.build::<Ud>().unwrap();
        let pool = pd.alloc_pool(receives as usize, GRH_LEN + SIZE).unwrap();
        while let Some(buffer) = pool.get() {
            qp.post_recv(1, buffer).unwrap();
        }
        Self { qp, cq }
    }

    fn send(&mut self, number: u32, to: &AddressHandle, qp: u32) {
        let bytes = number.to_ne_bytes().repeat(SIZE / size_of::<u32>());
        let request = Request::send_to(&bytes[..], to, qp, DEFAULT_QKEY);
        self.qp.post_send(request).unwrap();
        done(&mut self.cq, 0);
    }

    fn receive(&mut self) -> u32 {
        let buffer: BufMut = returned(&mut self.cq, 1);
        u32::from_ne_bytes(*buffer.last_chunk().unwrap())
    }
}

#[test]
fn a_long_burst_arrives_whole_even_if_its_sender_exits() {
    const BURST: u32 = 16_000;
    let peer = Peer::start();
    let receives = if peer.is_child() { BURST } else { 1 };
    let mut end = End::new(&Emulator::new(Model::Mlx5).unwrap(), receives);
    let other = peer.swap_endpoints(end.qp.endpoint().unwrap());
    if peer.is_child() {
        (0..BURST).for_each(|number| assert_eq!(end.receive(), number));
        return peer.finish();
    }
    let address = end.qp.address_of(&other).unwrap();
    let address = end.qp.pd().create_ah(&address).unwrap();
    (0..BURST).for_each(|number| end.send(number, &address, other.qp_number()));
}

/// `group` makes a GID of 16 bits that no other run of the test is likely to have.
fn multicast_crosses_processes(emulator: &Emulator, group: fn([u8; 2]) -> String, lid: u16) {
    let peer = Peer::start();
    let own = [fastrand::u8(..), fastrand::u8(..)];
    let other = peer.swap(&own);
    let [wanted, unwanted]: [Gid; 2] = [0, 1].map(|bit| {
        group([own[0] ^ other[0], own[1] ^ other[1] ^ bit])
            .parse()
            .unwrap()
    });
    let (mut sender, mut member) = (End::new(emulator, 1), End::new(emulator, 8));
    let [to_wanted, to_unwanted] = [wanted, unwanted].map(|group| {
        let address = Address::new(1).lid(lid).gid(group, 0);
        sender.qp.pd().create_ah(&address).unwrap()
    });
    // The sender has looked for members, and found none, just before they join.
    sender.send(0, &to_unwanted, MULTICAST_QP_NUMBER);
    member.qp.attach_multicast(wanted, lid).unwrap();
    peer.barrier();
    if peer.is_child() {
        sender.send(1, &to_unwanted, MULTICAST_QP_NUMBER);
        (2..5).for_each(|number| sender.send(number, &to_wanted, MULTICAST_QP_NUMBER));
    }
    // One member is in the sender's process, and one is not. Each gets every datagram once.
    (2..5).for_each(|number| assert_eq!(member.receive(), number));
    peer.barrier();
    assert!(member.cq.poll().is_none());
    peer.finish();
}

#[test]
fn multicast_crosses_processes_on_roce() {
    let emulator = Emulator::new(Model::Mlx5).unwrap();
    multicast_crosses_processes(&emulator, |[c, d]| format!("::ffff:239.77.{c}.{d}"), 0);
}

#[test]
fn multicast_crosses_processes_on_infiniband() {
    let emulator = Emulator::new(Model::MthcaArbel).unwrap();
    multicast_crosses_processes(&emulator, |[c, d]| format!("ff12::77:{c:x}:{d:x}"), 0xc077);
}
