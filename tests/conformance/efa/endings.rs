//! Aborting, resetting and closing, with requests outstanding.

use uverbs::memory::BufMut;
use uverbs::{PostErrorKind, QpChanges, QpState, Srd, SrdPeer, Status};

use super::{all, ends, peer};
use crate::rig::{End, Rig};
use crate::support::{buffer_of, done, returned};

on_efa!(
    an_abort_returns_every_buffer,
    the_error_state_flushes_and_takes_no_more,
    a_close_cancels_what_was_not_polled,
    a_reset_queue_pair_works_again,
);

/// Posts three receives, and three sends that wait for the peer's.
fn load(rig: &Rig, end: &mut End<Srd>, to: &SrdPeer) {
    for cookie in 0..3 {
        end.qp
            .post_recv(cookie, rig.a.pd.alloc_buf(8).unwrap())
            .unwrap();
        let message = buffer_of(&rig.a.pd, b"waiting");
        end.qp
            .post_send(to.send(message).cookie(3 + cookie))
            .unwrap();
    }
}

#[track_caller]
fn all_come_back(end: &mut End<Srd>, status: Status) {
    for mut completion in all(&mut end.cq, 6, status).into_values() {
        assert!(completion.take::<BufMut>().is_some());
    }
    assert!(end.cq.poll().is_none());
}

fn an_abort_returns_every_buffer(rig: &Rig) {
    let (mut a, _b, to_b) = ends(rig, |qp| qp);
    load(rig, &mut a, &to_b);
    a.qp.abort().unwrap();
    all_come_back(&mut a, Status::Flushed);
}

fn the_error_state_flushes_and_takes_no_more(rig: &Rig) {
    let (mut a, _b, to_b) = ends(rig, |qp| qp);
    load(rig, &mut a, &to_b);
    a.qp.modify(&QpChanges::new().state(QpState::Error))
        .unwrap();
    all_come_back(&mut a, Status::Flushed);
    assert_eq!(a.qp.query().unwrap().state(), QpState::Error);
    let refusals = [a.qp.post_send(to_b.send(())), a.qp.post_recv(0, ())];
    assert_eq!(
        refusals.map(|it| it.unwrap_err().kind()),
        [PostErrorKind::NotReady; 2]
    );
}

/// Its CQEs lie in both sub-CQs, among those of a queue pair that lives on.
fn a_close_cancels_what_was_not_polled(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp);
    let mut survivor = rig.a.pd.qp_builder(&a.cq).build::<Srd>().unwrap();
    let to_a = peer(&b, &a);
    load(rig, &mut a, &to_b);
    (0..4).for_each(|cookie| {
        b.qp.post_recv(cookie, rig.b.pd.alloc_buf(8).unwrap())
            .unwrap()
    });
    survivor.post_send(to_b.send(()).cookie(9)).unwrap();
    (4..6).for_each(|cookie| b.qp.post_send(to_a.send(()).cookie(cookie)).unwrap());
    all(&mut b.cq, 6, Status::Success);

    a.qp.close().unwrap();
    let mut endings: Vec<_> = (0..7).map(|_| crate::support::next(&mut a.cq)).collect();
    endings.sort_by_key(uverbs::Completion::cookie);
    let statuses: Vec<_> = endings.iter().map(uverbs::Completion::status).collect();
    assert_eq!(
        statuses,
        [[Status::Cancelled; 6].as_slice(), &[Status::Success]].concat()
    );
    assert!(a.cq.poll().is_none());
}

/// Each round ends in the middle of a lap of the send ring, in one phase or the other.
fn a_reset_queue_pair_works_again(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp.send_depth(16));
    let (_, _silent, to_silent) = ends(rig, |qp| qp);
    for messages in [5, 20, 20, 3] {
        for byte in 0..messages {
            b.qp.post_recv(1, rig.b.pd.alloc_buf(1).unwrap()).unwrap();
            a.qp.post_send(to_b.send(&[byte])).unwrap();
            done(&mut a.cq, 0);
            assert_eq!(returned(&mut b.cq, 1)[..], [byte]);
        }
        load(rig, &mut a, &to_silent);
        a.qp.reset().unwrap();
        all_come_back(&mut a, Status::Cancelled);
        a.qp.init().unwrap();
    }
}
