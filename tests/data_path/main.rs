//! Posting and polling never call the allocator, and keep to cache lines of their own.
//!
//! The emulated adapter is paused while calls are counted, so that a doorbell costs it little.

#![allow(unsafe_code)]

mod allocator;
mod cache_lines;
#[path = "../support/mod.rs"]
mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, BufMut};
use uverbs::{Buffers, PostErrorKind, Rc, Request, Status};

use allocator::calls_in;
use support::{connect, eventually};

/// Enough to go round every ring.
const ROUNDS: usize = 20;

/// Some of these tests look at all rings of the process.
fn one_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn allocates_nothing(model: Model) {
    let _alone = one_at_a_time();
    let emulator = Emulator::new(model).unwrap();
    let context = emulator.open().unwrap();
    let pd = context.alloc_pd().unwrap();
    let mut cq = context.create_cq(31).unwrap();
    let mut srq = pd.create_srq(4, 1).unwrap();
    let builder = || {
        pd.qp_builder(&cq)
            .send_depth(8)
            .recv_depth(4)
            .max_send_sge(2)
            .max_inline(32)
    };
    let mut a = builder().scatter_to_cqe().build::<Rc>().unwrap();
    let mut b = builder().srq(&srq).build::<Rc>().unwrap();
    connect(a.control(), b.control());
    let pool = pd.alloc_pool(16, 64).unwrap();
    let buffer = || pool.get().unwrap();
    let window = pd
        .alloc_volatile(64, Access::REMOTE_READ | Access::REMOTE_WRITE)
        .unwrap();
    let remote = window.remote(&pd).unwrap();
    let mut list = Some(Buffers::with_capacity(2));

    for round in 0..ROUNDS {
        emulator.raw().set_paused(true);
        let mut calls = calls_in(|| {
            assert!(cq.poll().is_none());
            a.post_recv(0, buffer()).unwrap();
            (0..2).for_each(|_| srq.post(0, buffer()).unwrap());
            b.post_send(Request::send(b"inline")).unwrap();
            a.post_send(Request::send(buffer()).unsignaled()).unwrap();
            let refused = a.post_send(Request::send(&[0; 4096])).unwrap_err();
            assert!(matches!(
                refused.kind(),
                PostErrorKind::TooMuchInline { .. }
            ));

            let mut pieces = list.take().unwrap();
            let mut head = buffer();
            let tail: BufMut = head.split_off(32).unwrap();
            pieces.extend([head, tail]);
            let mut batch = a.send_queue().batch();
            batch.push(Request::write(buffer(), remote)).unwrap();
            batch.push(Request::read(buffer(), remote)).unwrap();
            batch.push(Request::send(pieces).cookie(1)).unwrap();
        });
        emulator.raw().set_paused(false);

        let mut left = 8;
        eventually(|| {
            calls += calls_in(|| {
                left -= cq.poll_each(4, |completion| {
                    assert_eq!(completion.status(), Status::Success);
                    if completion.cookie() == 1 {
                        list.insert(completion.into_buffers()).clear();
                    }
                });
            });
            left == 0
        });
        assert_eq!(calls, 0, "in round {round}");
    }
    a.post_recv(0, buffer()).unwrap();
    a.close().unwrap();
    let cancelled = || assert_eq!(cq.poll().unwrap().status(), Status::Cancelled);
    assert_eq!(calls_in(cancelled), 0, "after a close");
    assert_ne!(
        calls_in(|| drop(Buffers::with_capacity(1))),
        0,
        "the allocator doesn't count"
    );
}

#[test]
fn mlx5_allocates_nothing() {
    allocates_nothing(Model::Mlx5);
}

#[test]
fn tavor_allocates_nothing() {
    allocates_nothing(Model::MthcaTavor);
}

#[test]
fn arbel_allocates_nothing() {
    allocates_nothing(Model::MthcaArbel);
}
