//! Batches, whose WQEs are pushed to the adapter as they come and rung for in parts.

use std::mem;

use uverbs::memory::BufMut;
use uverbs::{Srd, Status};

use super::{all, ends, offer};
use crate::rig::{End, Rig};
use crate::support::{buffer_of, pattern};

on_efa!(
    a_batch_longer_than_one_doorbell_takes_is_split,
    batches_of_any_length_start_anywhere_in_the_ring,
    a_forgotten_batch_leaves_with_the_next_post,
    a_reset_forgets_a_batch_that_was_not_rung,
);

const LONGEST: usize = 40;

/// Checks that exactly the messages `sent` complete and arrive.
#[track_caller]
fn settle(rig: &Rig, a: &mut End<Srd>, b: &mut End<Srd>, mut sent: Vec<Vec<u8>>) {
    (0..sent.len() as u64).for_each(|cookie| offer(rig, b, cookie, LONGEST));
    all(&mut a.cq, sent.len(), Status::Success);
    let arrivals = all(&mut b.cq, sent.len(), Status::Success).into_values();
    let mut came = Vec::from_iter(arrivals.map(|mut it| it.take::<BufMut>().unwrap().to_vec()));
    came.sort();
    sent.sort();
    assert_eq!(came, sent);
    assert!(a.cq.poll().is_none());
}

fn a_batch_longer_than_one_doorbell_takes_is_split(rig: &Rig) {
    for depth in [16, 128] {
        let (mut a, mut b, to_b) = ends(rig, |qp| qp.send_depth(depth));
        let mut batch = a.qp.send_queue().batch();
        for cookie in 0..depth.into() {
            batch.push(to_b.send(b"x").cookie(cookie)).unwrap();
        }
        assert!(batch.push(to_b.send(b"x")).unwrap_err().is_full());
        batch.ring();
        settle(rig, &mut a, &mut b, vec![b"x".to_vec(); depth as usize]);
    }
}

/// Some requests take the general path, for a bounce buffer, and some are refused.
fn batches_of_any_length_start_anywhere_in_the_ring(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp.send_depth(64).max_inline(LONGEST as u32));
    let mut random = fastrand::Rng::with_seed(7);
    for len in (0..=50).chain([0, 16, 32, 0]) {
        let mut sent = Vec::new();
        let mut batch = a.qp.send_queue().batch();
        for cookie in 0..len {
            let message = pattern(random.u64(..), random.usize(..=LONGEST));
            match random.bool() {
                true => (batch.push(to_b.send(&message[..]).cookie(cookie))).unwrap(),
                false => {
                    let buffer = buffer_of(&rig.a.pd, &message);
                    batch.push(to_b.send(buffer).cookie(cookie)).unwrap();
                }
            }
            sent.push(message);
            if random.u8(..4) == 0 {
                batch.push(to_b.send(b"?").unsignaled()).unwrap_err();
            }
        }
        batch.ring();
        if len == 0 || random.bool() {
            a.qp.post_send(to_b.send(b"alone").cookie(len)).unwrap();
            sent.push(b"alone".to_vec());
        }
        settle(rig, &mut a, &mut b, sent);
    }
}

fn a_forgotten_batch_leaves_with_the_next_post(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp.send_depth(64));
    for len in [0, 1, 15, 16, 17, 40] {
        let mut batch = a.qp.send_queue().batch();
        for byte in 0..len {
            batch.push(to_b.send(&[byte]).cookie(byte.into())).unwrap();
        }
        mem::forget(batch);
        a.qp.post_send(to_b.send(&[len]).cookie(len.into()))
            .unwrap();
        settle(
            rig,
            &mut a,
            &mut b,
            (0..=len).map(|byte| vec![byte]).collect(),
        );
    }
}

fn a_reset_forgets_a_batch_that_was_not_rung(rig: &Rig) {
    let (mut a, mut b, to_b) = ends(rig, |qp| qp.send_depth(16));
    for round in 0..3 {
        let mut batch = a.qp.send_queue().batch();
        (0..3).for_each(|_| batch.push(to_b.send(b"stale")).unwrap());
        mem::forget(batch);
        a.qp.reset().unwrap();
        a.qp.init().unwrap();

        let mut batch = a.qp.send_queue().batch();
        for cookie in 0..2 {
            batch.push(to_b.send(&[round]).cookie(cookie)).unwrap();
        }
        batch.ring();
        settle(rig, &mut a, &mut b, vec![vec![round]; 2]);
    }
}
