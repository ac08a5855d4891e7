//! Queue pairs come and go while another thread polls, with and without `membarrier`.

use std::thread;
use std::time::Instant;

use uverbs::emulator::{Emulator, Model};
use uverbs::{Rc, Request, Status};

use crate::PATIENCE;
use crate::isolation::{forbid, isolated};

const ROUNDS: u64 = 50;

/// The CQ is as deep as one queue pair, so each close must have emptied it.
fn churn(before_churning: impl FnOnce() + Send) {
    let emulator = Emulator::builder(Model::Mlx5).infiniband().build();
    let context = emulator.unwrap().open().unwrap();
    let (pd, mut cq) = (context.alloc_pd().unwrap(), context.create_cq(2).unwrap());
    let builder = pd.qp_builder(&cq).send_depth(1).recv_depth(1);
    thread::scope(|scope| {
        scope.spawn(move || {
            before_churning();
            for round in 0..ROUNDS {
                let mut qp = builder.build::<Rc>().unwrap();
                qp.connect(&qp.endpoint().unwrap()).unwrap();
                qp.post_recv(2 * round, ()).unwrap();
                (qp.post_send(Request::send(()).cookie(2 * round + 1))).unwrap();
            }
        });
        let (start, mut cookies) = (Instant::now(), Vec::new());
        while cookies.len() < 2 * ROUNDS as usize {
            assert!(start.elapsed() < PATIENCE, "only {cookies:?} came");
            cq.poll_each(2, |done| {
                assert!(matches!(done.status(), Status::Success | Status::Cancelled));
                cookies.push(done.cookie());
            });
        }
        cookies.sort_unstable();
        assert_eq!(cookies, Vec::from_iter(0..2 * ROUNDS));
    });
    assert_eq!(context.events().unwrap().try_next().unwrap(), None);
}

#[test]
fn closing_under_a_spinning_poller_loses_nothing() {
    churn(|| ());
}

#[test]
fn nor_does_it_where_membarrier_is_denied() {
    isolated(&[], || {
        churn(|| forbid(libc::SYS_membarrier));
        forbid(libc::SYS_membarrier);
        churn(|| ());
    });
}
