//! Another thread ends a wait.

use std::thread;
use std::time::Duration;

use uverbs::{ErrorKind, Request};

use crate::rig::Rig;
use crate::support::{PATIENCE, done};

on_every_device!(
    a_wake_ends_a_wait_whether_it_sleeps_or_spins,
    early_wakes_end_the_next_wait_and_lose_no_completion,
    a_wake_reaches_a_shared_channel,
);

fn a_wake_ends_a_wait_whether_it_sleeps_or_spins(rig: &Rig) {
    for mut cq in [rig.a.cq(4), rig.a.context.create_cq(4).unwrap()] {
        let handle = cq.handle().clone();
        for _ in 0..10 {
            thread::scope(|scope| {
                scope.spawn(|| handle.wake());
                let error = cq.wait(PATIENCE).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Interrupted);
            });
        }
    }
}

fn early_wakes_end_the_next_wait_and_lose_no_completion(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    b.qp.post_recv(1, ()).unwrap();
    a.qp.post_send(Request::send(())).unwrap();
    done(&mut a.cq, 0);
    (0..3).for_each(|_| b.cq.handle().wake());
    let error = b.cq.wait(PATIENCE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
    done(&mut b.cq, 1);
    let error = b.cq.wait(Duration::from_millis(1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

fn a_wake_reaches_a_shared_channel(rig: &Rig) {
    let channel = rig.a.context.create_channel().unwrap();
    let builder = rig.a.context.cq_builder(4).channel(&channel);
    let cq = builder.build().unwrap();
    cq.handle().wake();
    assert_eq!(channel.wait(PATIENCE).unwrap(), cq.id());
    assert_eq!(channel.try_next().unwrap(), None);
}
