//! Waiting in a tokio runtime.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_core::Stream;
use uverbs::memory::BufMut;
use uverbs::{AsyncEvent, ErrorKind, Request, Status};

use crate::rig::{Rig, mlx5_with};
use crate::support::{PATIENCE, fails_with};

on_every_device!(
    a_cancelled_wait_loses_no_completion_and_no_buffer,
    a_waiting_task_sleeps_until_an_abort_wakes_it,
    a_stream_gives_completions_and_wakes,
    a_cq_can_move_to_another_runtime,
);

fn run<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let bounded = async { tokio::time::timeout(PATIENCE, future).await };
    builder
        .enable_all()
        .build()
        .unwrap()
        .block_on(bounded)
        .unwrap()
}

#[derive(Default)]
struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Wakes {
    /// Polls `future` once, and finds it pending.
    fn watch(future: Pin<&mut impl Future>) -> Arc<Self> {
        let wakes = Arc::new(Self::default());
        let waker = Waker::from(Arc::clone(&wakes));
        assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
        wakes
    }

    fn count(&self) -> u32 {
        self.0.load(Ordering::SeqCst)
    }

    async fn first(&self) {
        while self.count() == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

fn a_cancelled_wait_loses_no_completion_and_no_buffer(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    let pool = rig.b.pd.alloc_pool(1, 64).unwrap();
    run(async {
        for n in 0..10 {
            b.qp.post_recv(n.into(), pool.get().unwrap()).unwrap();
            {
                // Dropped before the message comes, or after it has woken the task.
                let wait = pin!(b.cq.wait_async());
                let wakes = Wakes::watch(wait);
                a.qp.post_send(Request::send(&[n])).unwrap();
                if n % 2 == 0 {
                    wakes.first().await;
                }
            }
            assert!(pool.get().is_none());
            let mut completion = b.cq.wait_async().await.unwrap();
            assert_eq!(completion.take::<BufMut>().unwrap()[..], [n]);
        }
    });
}

fn a_waiting_task_sleeps_until_an_abort_wakes_it(rig: &Rig) {
    let (mut a, _b) = rig.pair();
    a.qp.post_recv(1, ()).unwrap();
    run(async {
        let mut wait = pin!(a.cq.wait_async());
        let wakes = Wakes::watch(wait.as_mut());
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert_eq!(wakes.count(), 0);
        a.qp.abort().unwrap();
        assert_eq!(wait.await.unwrap().status(), Status::Flushed);
    });
}

#[test]
fn mlx5_events_can_be_awaited_on_any_thread() {
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    let emulator = mlx5_with(|_| ());
    let context = emulator.open().unwrap();
    let events = context.events().unwrap();
    run(async {
        let mut wait = pin!(sendable(events.wait_async()));
        Wakes::watch(wait.as_mut());
        emulator.set_port_up(false);
        assert_eq!(wait.await.unwrap(), AsyncEvent::PortDown(1));
        let mut spinning = context.create_cq(1).unwrap();
        fails_with(
            sendable(spinning.wait_async()).await,
            &["channel of its own"],
        );
    });
}

#[test]
fn a_shared_channel_can_be_awaited() {
    let context = mlx5_with(|_| ()).open().unwrap();
    let channel = context.create_channel().unwrap();
    let cq = context.cq_builder(4).channel(&channel).build().unwrap();
    let qp = context.alloc_pd().unwrap().create_qp(&cq).unwrap();
    run(async {
        let mut wait = pin!(channel.wait_async());
        Wakes::watch(wait.as_mut());
        qp.abort().unwrap();
        assert_eq!(wait.await.unwrap(), cq.id());
    });
}

fn a_stream_gives_completions_and_wakes(rig: &Rig) {
    async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
        let item = poll_fn(|task| Pin::new(&mut *stream).poll_next(task));
        item.await.unwrap()
    }
    let (mut a, mut b) = rig.pair();
    let handle = b.cq.handle().clone();
    run(async {
        for cookie in 0..3 {
            b.qp.post_recv(cookie, ()).unwrap();
            let send = async { a.qp.post_send(Request::send(())).unwrap() };
            let (item, ()) = tokio::join!(biased; next(&mut b.cq), send);
            assert_eq!(item.unwrap().cookie(), cookie);
        }
        let (item, ()) = tokio::join!(biased; next(&mut b.cq), async { handle.wake() });
        assert_eq!(item.unwrap_err().kind(), ErrorKind::Interrupted);
    });
}

fn a_cq_can_move_to_another_runtime(rig: &Rig) {
    let (mut a, mut b) = rig.pair();
    for cookie in 0..2 {
        b.qp.post_recv(cookie, ()).unwrap();
        let send = async { a.qp.post_send(Request::send(())).unwrap() };
        let (came, ()) = run(async { tokio::join!(biased; b.cq.wait_async(), send) });
        assert_eq!(came.unwrap().cookie(), cookie);
    }
}

/// Whether `busy`, whose waits never have to sleep, lets another future of its task run.
fn yields(busy: impl Future) -> bool {
    run(async {
        tokio::select! {
            biased;
            _ = busy => false,
            () = std::future::ready(()) => true,
        }
    })
}

#[test]
fn sources_that_are_always_ready_let_other_tasks_run() {
    const PAST_THE_BUDGET: u32 = 1000;
    let emulator = mlx5_with(|_| ());
    let context = emulator.open().unwrap();
    let mut cq = (context.cq_builder(PAST_THE_BUDGET).own_channel().build()).unwrap();
    let builder = context.alloc_pd().unwrap().qp_builder(&cq);
    let mut qp = (builder.recv_depth(PAST_THE_BUDGET).build::<uverbs::Rc>()).unwrap();
    (0..PAST_THE_BUDGET).for_each(|_| qp.post_recv(0, ()).unwrap());
    qp.abort().unwrap();
    assert!(yields(async {
        for _ in 0..PAST_THE_BUDGET {
            cq.wait_async().await.unwrap();
        }
    }));

    let events = context.events().unwrap();
    assert!(yields(async {
        for round in 0..PAST_THE_BUDGET {
            emulator.set_port_up(round % 2 == 1);
            events.wait_async().await.unwrap();
        }
    }));
}
