//! Sends over SRD and UD.

use uverbs::memory::{Access, BufMut, DeviceBuf, Region};
use uverbs::{Buffers, DEFAULT_QKEY, GRH_LEN, Operation, Request, Srd, SrdPeer, Status, Ud};

use super::{all, ends, offer, peer};
use crate::rig::{End, Kind, Rig};
use crate::support::{self, buffer_of, done, next, pattern, returned};

on_efa!(
    messages_of_each_size_arrive_whole,
    every_message_arrives_once_and_out_of_order,
    a_message_is_gathered_and_scattered,
    inline_data_of_any_size_is_copied,
    a_message_waits_for_its_receive,
    one_queue_pair_serves_many_peers,
    a_failure_spares_the_other_requests,
    a_datagram_comes_after_room_for_a_route_header,
);

fn messages_of_each_size_arrive_whole(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp);
    let longest = rig.a.context.default_port().unwrap().max_message_size() as usize;
    for len in [0, 1, 33, 4096, longest] {
        // Longer than a receive's descriptor can say.
        offer(rig, &mut b, 1, 1 << 16);
        let message = buffer_of(&rig.a.pd, &pattern(1, len));
        let request = to_b.send_with_immediate(message, 0x0102_0304);
        a.qp.post_send(request.cookie(2)).unwrap();
        assert_eq!(returned(&mut a.cq, 2)[..], pattern(1, len));

        let mut came = done(&mut b.cq, 1);
        assert_eq!(came.operation(), Operation::Recv);
        assert_eq!(came.immediate(), Some(0x0102_0304));
        assert_eq!(came.source_qp_number(), a.qp.number());
        assert_eq!(came.take::<BufMut>().unwrap()[..], pattern(1, len));
    }
}

/// Goes round the rings many times, with every slot in use.
fn every_message_arrives_once_and_out_of_order(rig: &Rig) {
    const DEPTH: u32 = 12;
    const MESSAGES: u64 = 1500;
    let (mut a, mut b, to_b) = ends(rig, |qp| qp.send_depth(DEPTH).recv_depth(2 * DEPTH));
    (0..2 * DEPTH).for_each(|_| offer(rig, &mut b, 0, 8));
    let (mut completed, mut arrived) = (Vec::new(), Vec::new());
    let mut retire = |a: &mut End<Srd>| {
        let mut sent = next(&mut a.cq);
        sent.check().unwrap();
        assert_eq!(
            sent.take::<BufMut>().unwrap()[..],
            sent.cookie().to_le_bytes()
        );
        completed.push(sent.cookie());
        let room = returned(&mut b.cq, 0);
        arrived.push(u64::from_le_bytes(room[..].try_into().unwrap()));
        b.qp.post_recv(0, room).unwrap();
    };
    // In pairs, which a model that is slow to reach can still swap.
    for first in (0..MESSAGES).step_by(2) {
        while a.qp.send_queue().free_slots() < 2 {
            retire(&mut a);
        }
        let mut batch = a.qp.send_queue().batch();
        for number in [first, first + 1] {
            let message = buffer_of(&rig.a.pd, &number.to_le_bytes());
            batch.push(to_b.send(message).cookie(number)).unwrap();
        }
    }
    (0..DEPTH).for_each(|_| retire(&mut a));
    for mut order in [completed, arrived] {
        assert!(!order.is_sorted());
        order.sort_unstable();
        assert_eq!(order, Vec::from_iter(0..MESSAGES));
    }
}

fn a_message_is_gathered_and_scattered(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp.max_send_sge(2).max_recv_sge(3).recv_depth(2));
    for round in 0..10 {
        let rooms = [3, 4, 100].map(|len| rig.b.pd.alloc_buf(len).unwrap());
        b.qp.post_recv(round, Buffers::from_iter(rooms)).unwrap();
        let parts = [b"hello", b"world"].map(|bytes| buffer_of(&rig.a.pd, bytes));
        a.qp.post_send(to_b.send(Buffers::from_iter(parts)))
            .unwrap();
        done(&mut a.cq, 0);
        let mut filled = done(&mut b.cq, round).into_buffers();
        for part in ["hel", "lowo", "rld"] {
            assert_eq!(&filled.take::<BufMut>().unwrap()[..], part.as_bytes());
        }
    }
}

fn inline_data_of_any_size_is_copied(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp.max_inline(100));
    assert_eq!(a.qp.limits().native_inline, 32);
    for len in 0..=100 {
        offer(rig, &mut b, len as u64, 100);
        a.qp.post_send(to_b.send(&pattern(2, len)[..]).cookie(len as u64))
            .unwrap();
    }
    all(&mut a.cq, 101, Status::Success);
    let arrivals = all(&mut b.cq, 101, Status::Success).into_values();
    let messages = arrivals.map(|mut came| came.take::<BufMut>().unwrap().to_vec());
    let mut messages: Vec<_> = messages.collect();
    messages.sort_by_key(Vec::len);
    assert_eq!(
        messages,
        Vec::from_iter((0..=100).map(|len| pattern(2, len)))
    );
}

fn a_message_waits_for_its_receive(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp);
    a.qp.post_send(to_b.send(b"early")).unwrap();
    assert!(a.cq.wait(std::time::Duration::from_millis(20)).is_err());
    offer(rig, &mut b, 1, 5);
    assert_eq!(&returned(&mut b.cq, 1)[..], b"early");
    done(&mut a.cq, 0);
}

fn one_queue_pair_serves_many_peers(rig: &Rig) {
    let mut hub: End<Srd> = rig.a.end(|qp| qp);
    let mut spokes: Vec<End<Srd>> = (0..5).map(|_| rig.b.end(|qp| qp)).collect();
    for (spoke, number) in spokes.iter_mut().zip(0..) {
        offer(rig, spoke, 0, 1);
        // The queue keeps the address that this drops.
        let brief = peer(&hub, spoke);
        hub.qp
            .post_send(brief.send(&[number]).cookie(number.into()))
            .unwrap();
    }
    all(&mut hub.cq, spokes.len(), Status::Success);
    for (spoke, number) in spokes.iter_mut().zip(0..) {
        assert_eq!(returned(&mut spoke.cq, 0)[..], [number]);
    }
}

fn a_failure_spares_the_other_requests(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp);
    let longest = rig.a.context.default_port().unwrap().max_message_size() as usize;
    let another = |qp_number, qkey| SrdPeer::new(to_b.address().clone(), qp_number, qkey);
    for nobody in [another(1, DEFAULT_QKEY), another(b.qp.number(), 5)] {
        a.qp.post_send(nobody.send(b"?")).unwrap();
        support::ends(&mut a.cq, 0, Status::NoSuchQueuePair);
    }
    let too_long = buffer_of(&rig.a.pd, &pattern(3, longest + 1));
    a.qp.post_send(to_b.send(too_long)).unwrap();
    support::ends(&mut a.cq, 0, Status::LocalLength);

    offer(rig, &mut b, 1, 2);
    a.qp.post_send(to_b.send(b"three")).unwrap();
    support::ends(&mut a.cq, 0, Status::RemoteInvalidRequest);
    support::ends(&mut b.cq, 1, Status::LocalLength);

    offer(rig, &mut b, 2, 2);
    a.qp.post_send(to_b.send(b"ok")).unwrap();
    done(&mut a.cq, 0);
    assert_eq!(&returned(&mut b.cq, 2)[..], b"ok");
}

fn a_datagram_comes_after_room_for_a_route_header(rig: &Rig) {
    let (mut a, mut b): (End<Ud>, End<Ud>) = (rig.a.end(|qp| qp), rig.b.end(|qp| qp));
    let address = a.qp.address_of(&b.qp.endpoint().unwrap()).unwrap();
    let address = rig.a.pd.create_ah(&address).unwrap();
    b.qp.post_recv(1, rig.b.pd.alloc_buf(GRH_LEN + 5).unwrap())
        .unwrap();
    for (bytes, qkey) in [(b"wrong", DEFAULT_QKEY + 1), (b"right", DEFAULT_QKEY)] {
        a.qp.post_send(Request::send_to(bytes, &address, b.qp.number(), qkey))
            .unwrap();
        done(&mut a.cq, 0);
    }
    let mut came = done(&mut b.cq, 1);
    let received: BufMut = came.take().unwrap();
    assert_eq!(&received[GRH_LEN..], b"right");
    let reply = rig.b.context.reply_address(1, &came, &received);
    support::fails_with(reply, &["not supported on this device"]);
}

/// The emulator takes any file for a dma-buf, which the kernel doesn't.
#[test]
fn a_dma_buf_is_received_into() {
    use std::os::unix::fs::FileExt;
    let (rig, file) = (&Rig::new(Kind::Efa), tempfile::tempfile().unwrap());
    file.set_len(8192).unwrap();
    let region = Region::from_dmabuf(file.try_clone().unwrap().into(), 4096, 4096).unwrap();
    rig.b.pd.reg_mr(&region, Access::empty()).unwrap();
    let (mut a, mut b, to_b) = ends(rig, |qp| qp);
    b.qp.post_recv(1, region.buf()).unwrap();
    a.qp.post_send(to_b.send(b"pixels")).unwrap();
    assert_eq!(done(&mut b.cq, 1).take::<DeviceBuf>().unwrap().len(), 6);
    let mut bytes = [0; 6];
    file.read_exact_at(&mut bytes, 4096).unwrap();
    assert_eq!(&bytes, b"pixels");
}
