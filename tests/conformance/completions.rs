//! Completion queues: polling, events, resizing, timestamps and payloads inside entries.

use std::thread;
use std::time::{Duration, Instant};

use uverbs::memory::BufMut;
use uverbs::{Buffers, CompletionQueue, ErrorKind, QpBuilder, QueuePair, Rc, Request, Status};

use crate::one_sided::exposed;
use crate::rig::{End, Feature, Rig};
use crate::support::{PATIENCE, connect, done, fails_with, pattern, returned};

on_every_device!(
    an_empty_poll_changes_nothing,
    sends_and_receives_can_report_to_different_cqs,
    each_arming_gives_one_event,
    only_solicited_messages_wake_a_solicited_wait,
    a_wrapped_cq_keeps_its_completions_through_a_resize,
    a_cq_as_deep_as_its_queue_never_overruns_under_an_eager_poster,
    timestamps_increase,
    small_payloads_arrive_inside_completions,
    small_payloads_arrive_inside_wide_completions,
);

/// A sender, and a receiver that reports to `cq`.
fn into(rig: &Rig, cq: &CompletionQueue, options: fn(QpBuilder) -> QpBuilder) -> (End, QueuePair) {
    let sender = rig.a.end::<Rc>(|qp| qp);
    let receiver = options(rig.b.pd.qp_builder(cq)).build().unwrap();
    connect(&sender.qp, &receiver);
    (sender, receiver)
}

/// Has `receiver` complete a receive with this cookie.
fn complete(sender: &mut End, receiver: &mut QueuePair, cookie: u64) {
    receiver.post_recv(cookie, ()).unwrap();
    sender.qp.post_send(Request::send(())).unwrap();
    done(&mut sender.cq, 0);
}

fn an_empty_poll_changes_nothing(rig: &Rig) {
    let mut cq = rig.b.context.create_cq(8).unwrap();
    let (mut sender, mut receiver) = into(rig, &cq, |qp| qp);
    for round in 0..10 {
        assert!(cq.poll().is_none());
        assert_eq!(cq.poll_each(4, |completion| panic!("{completion:?}")), 0);
        (0..3).for_each(|n| complete(&mut sender, &mut receiver, 3 * round + n));
        let mut cookies = Vec::new();
        crate::support::eventually(|| {
            assert!(cq.poll_each(2, |completion| cookies.push(completion.cookie())) <= 2);
            cookies.len() >= 3
        });
        assert_eq!(cookies, [0, 1, 2].map(|n| 3 * round + n));
    }
    let waited = cq.wait(Duration::from_millis(1));
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::TimedOut);
}

fn sends_and_receives_can_report_to_different_cqs(rig: &Rig) {
    let mut receives = rig.b.cq(8);
    let (mut a, mut b) = (
        rig.a.end::<Rc>(|qp| qp),
        rig.b.end(|qp| qp.recv_cq(&receives)),
    );
    connect(&a.qp, &b.qp);
    complete(&mut a, &mut b.qp, 1);
    complete(&mut b, &mut a.qp, 2);
    done(&mut receives, 1);
    assert!(receives.poll().is_none() && b.cq.poll().is_none());
}

fn each_arming_gives_one_event(rig: &Rig) {
    let channel = rig.b.context.create_channel().unwrap();
    let cq = || {
        rig.b
            .context
            .cq_builder(16)
            .channel(&channel)
            .build()
            .unwrap()
    };
    let mut cqs = [cq(), cq()];
    let mut pairs = [0, 1].map(|n| into(rig, &cqs[n], |qp| qp));
    // More rounds than an adapter's arming sequence number has values.
    for round in 0..12 {
        let (cq, (sender, receiver)) = (&mut cqs[round % 2], &mut pairs[round % 2]);
        cq.arm().unwrap();
        complete(sender, receiver, 1);
        complete(sender, receiver, 2);
        assert_eq!(channel.wait(PATIENCE).unwrap(), cq.id());
        done(cq, 1);
        done(cq, 2);
        assert_eq!(channel.try_next().unwrap(), None);
    }
}

fn only_solicited_messages_wake_a_solicited_wait(rig: &Rig) {
    if rig.skips(Feature::SolicitedEvents) {
        return;
    }
    let channel = rig.b.context.create_channel().unwrap();
    let mut cq = rig
        .b
        .context
        .cq_builder(16)
        .channel(&channel)
        .build()
        .unwrap();
    let (mut sender, mut receiver) = into(rig, &cq, |qp| qp);
    cq.arm_solicited().unwrap();
    complete(&mut sender, &mut receiver, 1);
    done(&mut cq, 1);
    let silence = channel.wait(std::time::Duration::ZERO).unwrap_err();
    assert_eq!(silence.kind(), uverbs::ErrorKind::TimedOut);

    receiver.post_recv(2, ()).unwrap();
    sender.qp.post_send(Request::send(()).solicited()).unwrap();
    assert_eq!(channel.wait(PATIENCE).unwrap(), cq.id());
    done(&mut cq, 2);
}

fn a_wrapped_cq_keeps_its_completions_through_a_resize(rig: &Rig) {
    let mut cq = rig.b.cq(7);
    if rig.skips(Feature::CqResize) {
        return drop(fails_with(cq.resize(40), &["not supported on this device"]));
    }
    let (mut sender, mut receiver) = into(rig, &cq, |qp| qp);
    let (mut posted, mut polled) = (0, 0);
    for (step, capacity) in (1..).zip([40, 7, 15, 100, 7, 31, 7, 63]) {
        // A different number each time, so that the waiting ones straddle the end in turn.
        for _ in 0..step {
            complete(&mut sender, &mut receiver, posted);
            done(&mut cq, posted);
            (posted, polled) = (posted + 1, polled + 1);
        }
        for _ in 0..6 {
            complete(&mut sender, &mut receiver, posted);
            posted += 1;
        }
        cq.resize(capacity).unwrap();
        assert!(cq.capacity() >= capacity);
        while polled < posted {
            done(&mut cq, polled);
            polled += 1;
        }
        assert!(cq.poll().is_none());
    }
    fails_with(cq.resize(u32::MAX), &["limit"]);
}

/// The poster takes each slot the moment that it is free, so its CQE must be handed back by then.
fn a_cq_as_deep_as_its_queue_never_overruns_under_an_eager_poster(rig: &Rig) {
    const WRITES: u64 = 500;
    let mut cq = rig.a.context.create_cq(3).unwrap();
    let builder = rig.a.pd.qp_builder(&cq).send_depth(3);
    let mut qp = builder.build::<Rc>().unwrap();
    if qp.send_queue().free_slots() > cq.capacity() {
        cq.resize(qp.send_queue().free_slots()).unwrap();
    }
    let peer = rig.b.end::<Rc>(|qp| qp);
    connect(&qp, &peer.qp);
    let (_memory, remote) = exposed(rig, 8);
    let deadline = Instant::now() + PATIENCE;
    thread::scope(|scope| {
        scope.spawn(|| {
            for cookie in 0..WRITES {
                while let Err(refused) = qp.post_send(Request::write((), remote).cookie(cookie)) {
                    assert!(refused.is_full() && Instant::now() < deadline, "{refused}");
                    thread::yield_now();
                }
            }
        });
        for cookie in 0..WRITES {
            let completion = cq.wait(PATIENCE).unwrap();
            assert_eq!(
                (completion.cookie(), completion.status()),
                (cookie, Status::Success)
            );
        }
    });
}

fn timestamps_increase(rig: &Rig) {
    let built = rig.b.context.cq_builder(8).timestamps().build();
    if rig.skips(Feature::Timestamps) {
        return drop(fails_with(built, &["not supported on this device"]));
    }
    let mut cq = built.unwrap();
    let (mut sender, mut receiver) = into(rig, &cq, |qp| qp);
    let mut last = 0;
    for n in 0..3 {
        complete(&mut sender, &mut receiver, n);
        let now = done(&mut cq, n).timestamp();
        assert!(now > last);
        last = now;
    }
}

/// Where the adapter cannot do it, the option changes nothing.
fn scattered(rig: &Rig, mut cq: CompletionQueue) {
    let options = |qp: QpBuilder| qp.scatter_to_cqe().recv_depth(4).max_recv_sge(2);
    let (mut sender, mut receiver) = into(rig, &cq, options);
    for len in 0..=64 {
        let rooms = [10, 100].map(|len| rig.b.pd.alloc_buf(len).unwrap());
        receiver.post_recv(1, Buffers::from_iter(rooms)).unwrap();
        let message = pattern(len, len as usize);
        sender.qp.post_send(Request::send(&message[..])).unwrap();
        done(&mut sender.cq, 0);
        let mut filled = done(&mut cq, 1).into_buffers();
        let parts = [(); 2].map(|()| filled.take::<BufMut>().unwrap().to_vec());
        assert_eq!(parts.concat(), message);
    }

    let (mut reader, _peer) = rig.pair_with::<Rc>(QpBuilder::scatter_to_cqe);
    let (source, remote) = exposed(rig, 24);
    source.write_at(0, &pattern(1, 24)).unwrap();
    let request = Request::read(rig.a.pd.alloc_buf(24).unwrap(), remote);
    reader.qp.post_send(request).unwrap();
    assert_eq!(returned(&mut reader.cq, 0)[..], pattern(1, 24));
}

fn small_payloads_arrive_inside_completions(rig: &Rig) {
    scattered(rig, rig.b.cq(8));
}

fn small_payloads_arrive_inside_wide_completions(rig: &Rig) {
    let built = rig.b.context.cq_builder(8).wide_entries().build();
    if rig.skips(Feature::WideEntries) {
        return drop(fails_with(built, &["not supported on this device"]));
    }
    scattered(rig, built.unwrap());
}
