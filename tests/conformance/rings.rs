//! The corners of the work queues' rings.

use std::thread;

use uverbs::{PostErrorKind, Rc, Request};

use crate::one_sided::exposed;
use crate::rig::{Feature, Rig};
use crate::support::{connect, done, next, pattern, returned, say_skipped};

on_every_device!(
    a_long_request_can_start_in_any_slot,
    counters_wrap,
    a_refused_request_leaves_the_batch_intact,
    a_forgotten_batch_goes_with_the_next_post,
    a_queue_of_one_slot_takes_batches_and_lone_requests,
    a_queue_without_entries_refuses_a_buffer,
    many_queue_pairs_post_at_once,
);

fn a_long_request_can_start_in_any_slot(rig: &Rig) {
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(2).max_inline(200));
    let mut room = rig.b.pd.alloc_buf(256).unwrap();
    // Four blocks and then one: five is prime to any ring's size, so the start visits every slot.
    for (n, len) in (0..80).zip([200, 1].into_iter().cycle()) {
        let message = pattern(n, len);
        b.qp.post_recv(n, room).unwrap();
        a.qp.post_send(Request::send(&message[..])).unwrap();
        done(&mut a.cq, 0);
        room = returned(&mut b.cq, n);
        assert_eq!(room[..], message);
    }
}

fn counters_wrap(rig: &Rig) {
    if rig.skips(Feature::Immediate) {
        return;
    }
    // Past the adapters' 16-bit counters. rxe's indices wrap with its ring.
    let count: u64 = if rig.rxe().is_some() { 1000 } else { 66_000 };
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(50).recv_depth(50));
    for start in (0..count).step_by(50) {
        let (mut receives, mut sends) = (b.qp.recv_queue().batch(), a.qp.send_queue().batch());
        for n in start..start + 50 {
            receives.push(n, ()).unwrap();
            let request = Request::send_with_immediate((), n as u32).cookie(n);
            let last = n == start + 49;
            sends
                .push(if last { request } else { request.unsignaled() })
                .unwrap();
        }
        drop((receives, sends));
        done(&mut a.cq, start + 49);
        for n in start..start + 50 {
            assert_eq!(done(&mut b.cq, n).immediate(), Some(n as u32));
        }
    }
}

fn a_refused_request_leaves_the_batch_intact(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    (0..5).for_each(|n| b.qp.post_recv(n, rig.b.pd.alloc_buf(8).unwrap()).unwrap());
    let mut batch = a.qp.send_queue().batch();
    (0..4).for_each(|n| batch.push(Request::send(&[n]).cookie(n.into())).unwrap());
    let refused = batch.push(Request::send(&[0; 5000])).unwrap_err().kind();
    assert!(matches!(
        refused,
        PostErrorKind::TooMuchInline { len: 5000, .. }
    ));
    batch.ring();
    a.qp.post_send(Request::send(&[4]).cookie(4)).unwrap();
    for n in 0..5 {
        done(&mut a.cq, n.into());
        assert_eq!(returned(&mut b.cq, n.into())[..], [n]);
    }
}

fn a_forgotten_batch_goes_with_the_next_post(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    let room = || rig.b.pd.alloc_buf(8).unwrap();
    let (mut receives, mut sends) = (b.qp.recv_queue().batch(), a.qp.send_queue().batch());
    receives.push(0, room()).unwrap();
    sends.push(Request::send(&[0]).cookie(0)).unwrap();
    std::mem::forget((receives, sends));
    for n in 1..3 {
        b.qp.post_recv(n.into(), room()).unwrap();
        a.qp.post_send(Request::send(&[n]).cookie(n.into()))
            .unwrap();
    }
    for n in 0..3 {
        done(&mut a.cq, n.into());
        assert_eq!(returned(&mut b.cq, n.into())[..], [n]);
    }
}

fn a_queue_of_one_slot_takes_batches_and_lone_requests(rig: &Rig) {
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.send_depth(1).recv_depth(1));
    for n in 0..12 {
        let (room, byte) = (rig.b.pd.alloc_buf(8).unwrap(), [n as u8]);
        let request = Request::send(&byte).cookie(n);
        if n % 4 < 2 {
            b.qp.post_recv(n, room).unwrap();
            a.qp.post_send(request).unwrap();
        } else {
            b.qp.recv_queue().batch().push(n, room).unwrap();
            a.qp.send_queue().batch().push(request).unwrap();
        }
        done(&mut a.cq, n);
        assert_eq!(returned(&mut b.cq, n)[..], byte);
    }
}

fn a_queue_without_entries_refuses_a_buffer(rig: &Rig) {
    let (mut a, mut b) = rig.pair_with::<Rc>(|qp| qp.max_send_sge(0).max_inline(0));
    let buffer = rig.a.pd.alloc_buf(8).unwrap();
    b.qp.post_recv(0, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
    // A device may grant more than it was asked for.
    if a.qp.control().limits().max_send_sge != 0 {
        return say_skipped("this device grants every queue an entry");
    }
    let refused = a.qp.post_send(Request::send(buffer)).unwrap_err().kind();
    assert_eq!(
        refused,
        PostErrorKind::TooManyEntries { count: 1, limit: 0 }
    );
    a.qp.post_send(Request::send(())).unwrap();
    done(&mut a.cq, 0);
    assert!(returned(&mut b.cq, 0).is_empty());
}

/// More of them than an mlx5 context takes BlueFlame registers, so that threads share some.
fn many_queue_pairs_post_at_once(rig: &Rig) {
    const THREADS: usize = 4;
    const EACH: usize = 12;
    let (memory, remote) = exposed(rig, THREADS * EACH);
    let groups = [(); THREADS].map(|()| {
        let cq = rig.a.cq(64);
        let pairs = [(); EACH].map(|()| {
            let (qp, peer) = (rig.a.pd.create_qp(&cq).unwrap(), rig.b.end::<Rc>(|qp| qp));
            connect(&qp, &peer.qp);
            (qp, peer)
        });
        (cq, pairs)
    });
    thread::scope(|scope| {
        for (thread, (mut cq, mut pairs)) in groups.into_iter().enumerate() {
            scope.spawn(move || {
                for round in 1..=5 {
                    for (index, (qp, _)) in (EACH * thread..).zip(&mut pairs) {
                        let (byte, place) = ([round], remote.slice(index..).unwrap());
                        qp.post_send(Request::write(&byte, place)).unwrap();
                    }
                    (0..EACH).for_each(|_| next(&mut cq).check().unwrap());
                }
            });
        }
    });
    rig.expect_placed(|| memory.to_vec() == [5; THREADS * EACH]);
}
