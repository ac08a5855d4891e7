//! The suite for EFA, which has no connections and keeps no order.

use std::collections::BTreeMap;

use uverbs::{Completion, CompletionQueue, Level, QpBuilder, Srd, SrdPeer, Status};

use crate::rig::{End, Rig};
use crate::support::next;

mod batches;
mod completions;
mod endings;
mod lacks;
mod messages;
mod one_sided;

/// Two ends, one on each device, and the second as the first one's peer.
fn ends(rig: &Rig, options: impl Fn(QpBuilder) -> QpBuilder) -> (End<Srd>, End<Srd>, SrdPeer) {
    let (a, b) = (rig.a.end(&options), rig.b.end(&options));
    let to_b = peer(&a, &b);
    (a, b, to_b)
}

fn peer(from: &End<Srd>, to: &End<Srd>) -> SrdPeer {
    from.qp.peer(&to.qp.endpoint().unwrap()).unwrap()
}

fn offer(rig: &Rig, end: &mut End<Srd>, cookie: u64, len: usize) {
    let room = rig.b.pd.alloc_buf(len).unwrap();
    end.qp.post_recv(cookie, room).unwrap();
}

/// The next `count` completions by cookie, all of which have `status`.
#[track_caller]
fn all<L: Level>(
    cq: &mut CompletionQueue<L>,
    count: usize,
    status: Status,
) -> BTreeMap<u64, Completion<L>> {
    let mut found = BTreeMap::new();
    for _ in 0..count {
        let completion = next(cq);
        assert_eq!(completion.status(), status, "{completion:?}");
        assert!(found.insert(completion.cookie(), completion).is_none());
    }
    found
}
