//! Page faults that Linux's mlx5 driver serves.

use std::collections::BTreeSet;

use rustix::param::page_size;
use uverbs::memory::{Access, VolatileBuf};
use uverbs::{Rc, Request, Status};

use crate::firmware::counted;
use crate::pages::Pages;
use crate::rig::{Link, PATIENCE, Rig};

const LENGTH: usize = 100_000;

#[track_caller]
fn faults(traffic: impl FnOnce()) {
    assert_ne!(counted(|counters| counters.page_faults, traffic), 0);
}

/// Memory that nothing has touched.
fn absent(rig: &Rig) -> VolatileBuf {
    let peer = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    rig.pd
        .alloc_volatile(LENGTH, Access::ON_DEMAND | peer)
        .unwrap()
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn each_kind_of_access_waits_for_its_pages() {
    let rig = Rig::kernel();
    let mut link = Link::new(&rig);
    let bytes: Vec<_> = (0..LENGTH).map(|at| (at % 251) as u8).collect();
    let pinned = || {
        let mut buffer = rig.pd.alloc_buf(LENGTH).unwrap();
        buffer.clear();
        buffer.extend_from_slice(&bytes).unwrap();
        buffer
    };
    let remote = |memory: &VolatileBuf| memory.remote(&rig.pd).unwrap();

    let (written, read, sent) = (absent(&rig), absent(&rig), absent(&rig));
    faults(|| link.write(pinned(), remote(&written)).unwrap());
    assert!(written.to_vec() == bytes);
    faults(|| assert!(link.read(remote(&read)).unwrap() == [0; LENGTH]));
    faults(|| assert!(link.send(sent) == [0; LENGTH]));

    let word = absent(&rig);
    faults(|| {
        let (old, word) = (
            rig.pd.alloc_buf(8).unwrap(),
            remote(&word).slice(..8).unwrap(),
        );
        link.qp.post_send(Request::fetch_add(old, word, 7)).unwrap();
        link.finish().unwrap();
    });
    assert_eq!(word.to_vec()[..8], 7_u64.to_ne_bytes());

    let (response, received) = (absent(&rig), absent(&rig));
    faults(|| {
        link.qp
            .post_send(Request::read(response.clone(), remote(&written)))
            .unwrap();
        link.finish().unwrap();
    });
    link.peer.post_recv(0, received.clone()).unwrap();
    faults(|| {
        link.qp.post_send(Request::send(pinned())).unwrap();
        link.finish().unwrap();
    });
    link.peer_cq.wait(PATIENCE).unwrap().check().unwrap();
    assert!(response.to_vec() == bytes && received.to_vec() == bytes);
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn an_implicit_key_follows_the_address_space_and_fails_at_a_hole() {
    let (rig, pages) = (Rig::kernel(), Pages::new(3));
    // SAFETY: the rights are local.
    let mr = unsafe { rig.pd.reg_mr_raw_implicit(Access::empty()) }.unwrap();
    let start = pages.start(1).addr();
    let middle = mr.sge(start..start + page_size()).unwrap();
    let mut link = Link::raw(&rig);
    for byte in 1..3 {
        pages.renew(0..3);
        pages.fill(1..2, byte);
        faults(|| assert_eq!(link.send(middle), pages.bytes(1..2)));
    }
    pages.unmap(1..2);
    // SAFETY: the adapter only reads.
    unsafe { link.qp.post_send(Request::send(middle)) }.unwrap();
    assert_eq!(
        link.cq.wait(PATIENCE).unwrap().status(),
        Status::LocalProtection
    );
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn a_shared_receive_that_meets_a_page_fault_is_posted_again() {
    let rig = Rig::kernel();
    let context = rig.pd.context();
    let (mut sent, mut received) = (context.create_cq(8).unwrap(), context.create_cq(8).unwrap());
    let mut srq = rig.pd.create_srq(3, 1).unwrap();
    let server = rig
        .pd
        .qp_builder(&received)
        .srq(&srq)
        .build::<Rc>()
        .unwrap();
    let mut client = rig.pd.create_qp(&sent).unwrap();
    client.connect(&server.endpoint().unwrap()).unwrap();
    server.connect(&client.endpoint().unwrap()).unwrap();

    // The queue is full each time, so the copy has only the spare WQE to go to.
    for round in 0..2 {
        let rooms: Vec<_> = (0..srq.depth()).map(|_| absent(&rig)).collect();
        for (cookie, room) in (0..).zip(&rooms) {
            srq.post(cookie, room.clone()).unwrap();
        }
        let mut cookies = BTreeSet::new();
        faults(|| {
            for message in (0..srq.depth() as u8).map(|number| [round, number, 0xa5]) {
                client.post_send(Request::send(&message[..])).unwrap();
                let done = received.wait(PATIENCE).unwrap();
                done.check().unwrap();
                assert_eq!(rooms[done.cookie() as usize].to_vec()[..3], message);
                assert!(cookies.insert(done.cookie()));
                sent.wait(PATIENCE).unwrap().check().unwrap();
            }
        });
        assert_eq!(srq.free_slots(), srq.depth());
    }
}
