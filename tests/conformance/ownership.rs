//! Threads, sharing and the order in which things are dropped.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;

use uverbs::memory::{Access, Buf, Region};
use uverbs::{ErrorKind, QueuePair, Rc, Request, Status};

use crate::one_sided::exposed;
use crate::rig::{End, Feature, Rig, Side};
use crate::support::{buffer_of, connect, done, ends, next, pattern, returned};

on_every_device!(
    two_queue_pairs_share_a_cq_that_another_thread_polls,
    one_allocation_works_on_two_devices,
    the_halves_post_from_their_own_threads,
    a_closed_queue_pair_takes_only_its_own_completions_along,
    a_reused_number_gets_none_of_its_predecessors_completions,
    parents_may_be_dropped_first,
    closing_reports_what_is_still_in_use,
    a_forgotten_queue_keeps_its_buffers,
);

fn two_queue_pairs_share_a_cq_that_another_thread_polls(rig: &Rig) {
    if rig.skips(Feature::RnrRetry) {
        return;
    }
    const COUNT: u64 = 50;
    let mut cq = rig.a.cq(256);
    let handle = cq.handle().clone();
    let poller = thread::spawn(move || [(); 2 * COUNT as usize].map(|()| next(&mut cq)));

    let [mut kept, mut dropped] = [(); 2].map(|()| rig.a.pd.create_qp(&handle).unwrap());
    let mut peers = [&kept, &dropped].map(|qp| {
        let peer = rig.b.end::<Rc>(|qp| qp);
        connect(qp, &peer.qp);
        peer
    });
    let mut region = Region::new(4096).unwrap();
    rig.a.pd.reg_mr(&region, Access::empty()).unwrap();
    let mut message = region.buf_mut().unwrap();
    message.copy_from_slice(&pattern(1, 4096));
    let message = message.freeze();

    // The second peer takes only ten, so the rest are in flight when their queue pair goes.
    for (peer, count) in peers.iter_mut().zip([COUNT, 10]) {
        (0..count).for_each(|n| {
            peer.qp
                .post_recv(n, rig.b.pd.alloc_buf(4096).unwrap())
                .unwrap()
        });
    }
    let send = |qp: &mut QueuePair, n| qp.post_send(Request::send(message.clone()).cookie(n));
    (0..COUNT / 2).for_each(|n| send(&mut kept, n).unwrap());
    (0..COUNT).for_each(|n| send(&mut dropped, n).unwrap());
    (0..10).for_each(|n| assert_eq!(returned(&mut peers[1].cq, n)[..], message[..]));
    let numbers = (kept.number(), dropped.number());
    drop(dropped);
    (COUNT / 2..COUNT).for_each(|n| send(&mut kept, n).unwrap());
    (0..COUNT).for_each(|n| assert_eq!(returned(&mut peers[0].cq, n)[..], message[..]));

    let mut seen = HashMap::<u32, Vec<_>>::new();
    for mut completion in poller.join().unwrap() {
        assert!(completion.take::<Buf>().is_some());
        let of_qp = seen.entry(completion.qp_number()).or_default();
        assert_eq!(completion.cookie(), of_qp.len() as u64);
        of_qp.push(completion.status());
    }
    assert_eq!(seen[&numbers.0], [Status::Success; COUNT as usize]);
    assert_eq!(
        seen[&numbers.1][10..],
        [Status::Cancelled; COUNT as usize - 10]
    );
    drop(message);
    rig.a
        .pd
        .dereg_mr(&mut region)
        .expect("every clone came back");
}

fn one_allocation_works_on_two_devices(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    let mut region = Region::new(8192).unwrap();
    for side in [&rig.a, &rig.b] {
        side.pd.reg_mr(&region, Access::empty()).unwrap();
    }
    let mut first = region.buf_mut().unwrap();
    let second = first.split_off(4096).unwrap();
    first.copy_from_slice(&pattern(1, 4096));

    b.qp.post_recv(1, second).unwrap();
    a.qp.post_send(Request::send(first)).unwrap();
    let (mut first, second) = (returned(&mut a.cq, 0), returned(&mut b.cq, 1));
    // Each half now goes through the other device.
    first.fill(0);
    a.qp.post_recv(2, first).unwrap();
    b.qp.post_send(Request::send(second)).unwrap();
    assert_eq!(returned(&mut a.cq, 2)[..], pattern(1, 4096));
}

fn the_halves_post_from_their_own_threads(rig: &Rig) {
    if rig.skips(Feature::RnrRetry) {
        return;
    }
    const COUNT: u64 = 100;
    let (End { qp, mut cq }, mut peer) = rig.pair();
    let (mut sends, mut receives) = qp.split();
    thread::scope(|scope| {
        scope.spawn(|| (0..COUNT).for_each(|n| sends.post(Request::send(()).cookie(n)).unwrap()));
        scope.spawn(|| (0..COUNT).for_each(|n| receives.post(n, ()).unwrap()));
        for _ in 0..COUNT {
            peer.qp.post_recv(0, ()).unwrap();
            peer.qp.post_send(Request::send(())).unwrap();
        }
        let mut expected = [0; 2];
        while expected != [COUNT; 2] {
            let completion = next(&mut cq);
            let count = &mut expected[usize::from(completion.operation().is_recv())];
            assert_eq!(
                (completion.cookie(), completion.status()),
                (*count, Status::Success)
            );
            *count += 1;
        }
    });
    let (others, _) = peer.qp.split();
    let mismatch = QueuePair::join(others, receives).unwrap_err();
    assert_eq!(mismatch.error().kind(), ErrorKind::InvalidInput);
    let (_, mut receives) = mismatch.into_inner();
    receives.post(0, ()).unwrap();
}

fn a_closed_queue_pair_takes_only_its_own_completions_along(rig: &Rig) {
    if rig.skips(Feature::ManualStates) {
        return;
    }
    let mut cq = rig.b.context.cq_builder(32).raw().build().unwrap();
    let mut pairs = [(); 3].map(|()| {
        let (sender, receiver) = (rig.a.end::<Rc>(|qp| qp), rig.b.pd.create_qp(&cq).unwrap());
        connect(&sender.qp, &receiver);
        (sender, receiver)
    });
    for n in 0..12 {
        let (sender, receiver) = &mut pairs[n % 3];
        // SAFETY: there is no memory.
        unsafe { receiver.post_recv(n as u64, ()) }.unwrap();
        sender.qp.post_send(Request::send(())).unwrap();
        done(&mut sender.cq, 0);
    }
    let [(_a, closed), _kept, (_b, mut reset)] = pairs;
    closed.close().unwrap();
    reset.reset().unwrap();
    for n in [1, 4, 7, 10] {
        done(&mut cq, n);
    }
    assert!(cq.poll().is_none());
}

fn a_reused_number_gets_none_of_its_predecessors_completions(rig: &Rig) {
    const ROUNDS: u64 = 40;
    let mut cq = rig.a.cq(1024);
    let handle = cq.handle().clone();
    let (_memory, remote) = exposed(rig, 8);
    let (report, numbers) = mpsc::channel();
    let churn = |thread: u64| {
        for round in 0..ROUNDS {
            let (mut qp, peer) = (
                rig.a.pd.create_qp(&handle).unwrap(),
                rig.b.end::<Rc>(|qp| qp),
            );
            connect(&qp, &peer.qp);
            let owner = thread * ROUNDS + round;
            report.send((owner, qp.number())).unwrap();
            for _ in 0..2 {
                let request = Request::write(buffer_of(&rig.a.pd, &[owner as u8]), remote);
                qp.post_send(request.cookie(owner)).unwrap();
            }
            qp.close().unwrap();
        }
    };
    let completions = thread::scope(|scope| {
        scope.spawn(|| churn(0));
        scope.spawn(|| churn(1));
        [(); 4 * ROUNDS as usize].map(|()| next(&mut cq))
    });

    let numbers: HashMap<_, _> = numbers.try_iter().collect();
    let mut counts = HashMap::<u64, u32>::new();
    for mut completion in completions {
        let owner = completion.cookie();
        assert!(matches!(
            completion.status(),
            Status::Success | Status::Cancelled
        ));
        assert_eq!(completion.qp_number(), numbers[&owner]);
        assert_eq!(
            completion.take::<uverbs::memory::BufMut>().unwrap()[..],
            [owner as u8]
        );
        *counts.entry(owner).or_default() += 1;
    }
    assert!(counts.values().all(|&count| count == 2) && cq.poll().is_none());
    if rig.a.context.device().is_emulated() {
        let distinct: std::collections::HashSet<_> = numbers.values().collect();
        assert!(distinct.len() < numbers.len(), "no number was reused");
    }
}

fn parents_may_be_dropped_first(rig: &Rig) {
    let objects =
        || uverbs::emulator::Emulator::of(rig.a.context.device()).map(|e| e.counters().objects());
    let before = objects();
    let side = Side::new(rig.a.context.device().open().unwrap());
    let srq = side.pd.create_srq(4, 1).unwrap();
    let (End { mut qp, cq }, mut b) = (side.end::<Rc>(|qp| qp.srq(&srq)), rig.b.end(|qp| qp));
    connect(&qp, &b.qp);
    let message = buffer_of(&side.pd, b"orphan");
    drop((side, cq, srq));

    b.qp.post_recv(1, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
    qp.post_send(Request::send(message)).unwrap();
    assert_eq!(&returned(&mut b.cq, 1)[..], b"orphan");
    drop((qp, b));
    assert_eq!(objects(), before);
}

fn closing_reports_what_is_still_in_use(rig: &Rig) {
    let side = Side::new(rig.a.context.clone());
    let End { mut qp, mut cq } = side.end::<Rc>(|qp| qp);
    assert_eq!(side.pd.clone().close().unwrap_err().kind(), ErrorKind::Busy);
    qp.post_recv(1, side.pd.alloc_buf(8).unwrap()).unwrap();
    let control = qp.control().clone();
    qp.close().unwrap();
    assert_eq!(control.query().unwrap_err().kind(), ErrorKind::InvalidState);
    assert_eq!(ends(&mut cq, 1, Status::Cancelled).into_buffers().len(), 1);
    drop(control);
    cq.close().unwrap();
    side.pd.close().unwrap();
}

fn a_forgotten_queue_keeps_its_buffers(rig: &Rig) {
    let (mut a, End { mut qp, mut cq }) = rig.pair();
    let pool = rig.b.pd.alloc_pool(1, 64).unwrap();
    qp.post_recv(1, pool.get().unwrap()).unwrap();
    // As good as forgotten, but not leaked: the control handle keeps the adapter at work.
    let control = qp.control().clone();
    drop(qp);
    assert!(cq.poll().is_none());
    assert!(pool.get().is_none(), "the adapter may still write to it");

    a.qp.post_send(Request::send(b"late")).unwrap();
    assert_eq!(&returned(&mut cq, 1)[..], b"late");
    assert!(pool.get().is_some());
    drop(control);
}
