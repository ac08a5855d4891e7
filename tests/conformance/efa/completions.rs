//! Completion queues, which have several rings.

use std::thread;

use uverbs::{Srd, Status};

use super::{all, ends};
use crate::rig::Rig;
use crate::support::{done, eventually, next};

on_efa!(
    queue_pairs_share_a_cq_without_a_channel,
    a_sleeper_wakes_for_each_completion,
);

fn queue_pairs_share_a_cq_without_a_channel(rig: &Rig) {
    let mut cq = rig.a.context.create_cq(8).unwrap();
    let builder = rig.a.pd.qp_builder(&cq).send_depth(1).recv_depth(1);
    let mut qps: Vec<_> = (0..4).map(|_| builder.build::<Srd>().unwrap()).collect();
    let peers = qps
        .iter()
        .map(|qp| qp.peer(&qp.endpoint().unwrap()).unwrap());
    let peers: Vec<_> = peers.collect();
    for _ in 0..20 {
        for (index, qp) in qps.iter_mut().enumerate() {
            qp.post_recv(2 * index as u64, ()).unwrap();
            let request = peers[(index + 1) % peers.len()].send(());
            qp.post_send(request.cookie(2 * index as u64 + 1)).unwrap();
        }
        for (cookie, completion) in all(&mut cq, 8, Status::Success) {
            assert_eq!(completion.qp_number(), qps[cookie as usize / 2].number());
        }
    }
    assert!(cq.poll().is_none());
}

fn a_sleeper_wakes_for_each_completion(rig: &Rig) {
    const ROUNDS: u64 = 20;
    let (mut a, mut b, to_b) = ends(rig, |qp| qp);
    (0..ROUNDS).for_each(|cookie| b.qp.post_recv(cookie, ()).unwrap());
    let woken = &std::sync::atomic::AtomicU64::new(0);
    let order = std::sync::atomic::Ordering::SeqCst;
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..ROUNDS {
                next(&mut b.cq).check().unwrap();
                woken.fetch_add(1, order);
            }
        });
        for round in 0..ROUNDS {
            eventually(|| woken.load(order) == round);
            a.qp.post_send(to_b.send(())).unwrap();
            done(&mut a.cq, 0);
        }
    });
}
