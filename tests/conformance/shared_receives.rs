//! Shared receive queues.

use uverbs::memory::BufMut;
use uverbs::{AsyncEvent, Buffers, ErrorKind, PostErrorKind, QpChanges, QpState, Rc, Request};
use uverbs::{SharedReceiveQueue, Status};

use crate::rig::{End, Feature, Rig};
use crate::support::{buffer_of, connect, done, ends, fails_with, next, returned};

on_every_device!(
    queue_pairs_on_two_cqs_share_the_receives,
    an_empty_buffer_among_several_takes_no_bytes,
    the_limit_raises_one_event,
    a_resize_keeps_the_posted_receives,
    a_closed_queue_pair_gives_back_slots_and_buffers,
    a_failed_queue_pair_says_when_it_takes_no_more,
    closing_returns_the_unused_buffers,
    a_receive_on_the_queue_pair_is_sent_to_the_srq_and_not_retried,
);

/// A client, and a server that takes its receives from `srq`.
fn served(rig: &Rig, srq: &SharedReceiveQueue) -> (End, End) {
    let (client, server) = (rig.a.end::<Rc>(|qp| qp), rig.b.end(|qp| qp.srq(srq)));
    connect(&client.qp, &server.qp);
    (client, server)
}

fn offer(rig: &Rig, srq: &mut SharedReceiveQueue, cookies: std::ops::Range<u64>) {
    let mut batch = srq.batch();
    cookies.for_each(|n| batch.push(n, rig.b.pd.alloc_buf(64).unwrap()).unwrap());
}

fn deliver(client: &mut End, bytes: &[u8]) {
    client.qp.post_send(Request::send(bytes)).unwrap();
    done(&mut client.cq, 0);
    crate::iwarp::await_arrival(client);
}

fn queue_pairs_on_two_cqs_share_the_receives(rig: &Rig) {
    let mut srq = rig.b.pd.create_srq(4, 1).unwrap();
    let mut pairs = [served(rig, &srq), served(rig, &srq)];
    let depth = srq.depth();
    offer(rig, &mut srq, 0..depth.into());
    let full = srq.post(0, ()).unwrap_err().kind();
    assert_eq!(full, PostErrorKind::Full { depth });

    // Polled in the other order than they were filled, many times round the ring.
    for round in 0..40 {
        for (which, (client, _)) in (0..).zip(&mut pairs) {
            deliver(client, &[round, which]);
        }
        for which in [1, 0] {
            let server = &mut pairs[usize::from(which)].1;
            let mut came = next(&mut server.cq);
            assert_eq!(
                (came.status(), came.qp_number()),
                (Status::Success, server.qp.number())
            );
            let buffer: BufMut = came.take().unwrap();
            assert_eq!(buffer[..], [round, which]);
            assert_eq!(srq.free_slots(), 1);
            srq.post(came.cookie(), buffer).unwrap();
        }
    }
}

fn an_empty_buffer_among_several_takes_no_bytes(rig: &Rig) {
    let mut srq = rig.b.pd.create_srq(4, 3).unwrap();
    let (mut client, mut server) = served(rig, &srq);
    let mut first = buffer_of(&rig.b.pd, &[0; 4]);
    let empty = first.split_off(4).unwrap();
    let rooms = [first, empty, rig.b.pd.alloc_buf(64).unwrap()];
    srq.post(1, Buffers::from_iter(rooms)).unwrap();
    deliver(&mut client, b"headtail");
    let mut filled = done(&mut server.cq, 1).into_buffers();
    for part in [&b"head"[..], b"", b"tail"] {
        assert_eq!(&filled.take::<BufMut>().unwrap()[..], part);
    }
}

fn the_limit_raises_one_event(rig: &Rig) {
    let mut srq = rig.b.pd.create_srq(8, 1).unwrap();
    let (mut client, _server) = served(rig, &srq);
    offer(rig, &mut srq, 0..4);
    let handle = srq.handle();
    fails_with(handle.set_limit(1 << 30), &["limit"]);
    handle.set_limit(3).unwrap();
    assert_eq!(handle.limit().unwrap(), 3);
    deliver(&mut client, b"three are left");
    deliver(&mut client, b"two are left");
    rig.b.expect_event(AsyncEvent::SrqLimitReached(handle.id()));
    // siw disarms the limit, and goes on reporting it.
    assert_eq!(handle.limit().unwrap(), if rig.is_iwarp() { 3 } else { 0 });
}

fn a_resize_keeps_the_posted_receives(rig: &Rig) {
    let mut srq = rig.b.pd.create_srq(3, 1).unwrap();
    let (mut client, mut server) = served(rig, &srq);
    offer(rig, &mut srq, 0..3);
    let resized = srq.resize(20);
    if rig.skips(Feature::SrqResize) {
        return assert_eq!(resized.unwrap_err().kind(), ErrorKind::Unsupported);
    }
    resized.unwrap();
    // Mapping the next ring fails, after the kernel has moved to it.
    crate::madvise::fail_madvise(1, libc::ENOMEM);
    srq.resize(40).unwrap_err();
    assert!(srq.post(0, ()).unwrap_err().is_full());
    srq.resize(20).unwrap();
    offer(rig, &mut srq, 3..20);
    for n in 0..20 {
        deliver(&mut client, &[n]);
        assert_eq!(returned(&mut server.cq, n.into())[..], [n]);
    }
}

fn a_closed_queue_pair_gives_back_slots_and_buffers(rig: &Rig) {
    let mut srq = rig.b.pd.create_srq(4, 1).unwrap();
    let (mut client, End { qp, mut cq }) = served(rig, &srq);
    offer(rig, &mut srq, 0..3);
    deliver(&mut client, b"one");
    deliver(&mut client, b"two");
    let free = srq.free_slots();
    qp.close().unwrap();
    for n in 0..2 {
        assert_eq!(ends(&mut cq, n, Status::Cancelled).into_buffers().len(), 1);
    }
    assert!(cq.poll().is_none());
    assert_eq!(srq.free_slots(), free + 2);

    let (mut client, mut server) = served(rig, &srq);
    deliver(&mut client, b"three");
    assert_eq!(&returned(&mut server.cq, 2)[..], b"three");
}

fn a_failed_queue_pair_says_when_it_takes_no_more(rig: &Rig) {
    if rig.skips(Feature::LastWqeEvent) {
        return;
    }
    let srq = rig.b.pd.create_srq(4, 1).unwrap();
    let (_client, server) = served(rig, &srq);
    let to_error = QpChanges::new().state(QpState::Error);
    server.qp.modify(&to_error).unwrap();
    rig.b
        .expect_event(AsyncEvent::LastWqeReached(server.qp.id()));
}

fn closing_returns_the_unused_buffers(rig: &Rig) {
    let mut srq = rig.b.pd.create_srq(4, 1).unwrap();
    offer(rig, &mut srq, 5..8);
    let mut unused: Vec<_> = srq.close().unwrap();
    unused.sort_by_key(|(cookie, _)| *cookie);
    let found: Vec<_> = unused
        .iter()
        .map(|(n, buffers)| (*n, buffers.len()))
        .collect();
    assert_eq!(found, [(5, 1), (6, 1), (7, 1)]);
}

fn a_receive_on_the_queue_pair_is_sent_to_the_srq_and_not_retried(rig: &Rig) {
    let srq = rig.b.pd.create_srq(4, 1).unwrap();
    let (_client, mut server) = served(rig, &srq);
    let refused = server.qp.post_recv(1, buffer_of(&rig.b.pd, b"kept"));
    let refused = fails_with(refused, &["shared receive queue"]);
    assert!(refused.kind() == PostErrorKind::NoSlots && !refused.is_full());
    assert_eq!(&refused.into_payload()[..], b"kept");
}
