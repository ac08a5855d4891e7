//! Many queue pairs, many operations and many regions: no completion is lost, repeated or
//! misrouted, and memory stays flat.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::fork_tree_nodes;
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, BufMut, Pool, Region};
use uverbs::{
    CompletionQueue, Context, ProtectionDomain, QpBuilder, QueuePair, Request, Result,
    SharedReceiveQueue,
};

use crate::isolation::forked;
use crate::process::{alone, resident_bytes, unforked_mappings};
use crate::{MODELS, PATIENCE, connect};

const DEPTH: u32 = 32;
/// How far the resident set may grow once a test has warmed up.
const SLACK: usize = 2 << 20;

/// Connections that share one CQ and one SRQ, and carry numbered messages.
struct Hub {
    senders: Vec<QueuePair>,
    receivers: Vec<QueuePair>,
    srq: SharedReceiveQueue,
    cq: CompletionQueue,
    /// Room for all receives, which come back to it as they complete.
    pool: Pool,
    /// The number of the next completion of each queue pair.
    expected: HashMap<u32, u64>,
    sent: Vec<u64>,
    next: usize,
}

impl Hub {
    fn new(pd: &ProtectionDomain) -> Result<Self> {
        Ok(Self {
            senders: Vec::new(),
            receivers: Vec::new(),
            srq: pd.create_srq(DEPTH, 1)?,
            cq: pd.context().create_cq(8 * DEPTH)?,
            pool: pd.alloc_pool(DEPTH as usize, 64)?,
            expected: HashMap::new(),
            sent: Vec::new(),
            next: 0,
        })
    }

    fn builder(&self) -> QpBuilder {
        let builder = self.srq.handle().pd().qp_builder(&self.cq);
        builder.srq(&self.srq).send_depth(DEPTH).max_inline(16)
    }

    fn add(&mut self, sender: QueuePair) -> Result<()> {
        let receiver = self.builder().build()?;
        connect(&sender, &receiver)?;
        self.expected
            .extend([(sender.number(), 0), (receiver.number(), 0)]);
        self.senders.push(sender);
        self.receivers.push(receiver);
        self.sent.push(0);
        Ok(())
    }

    fn with_connections(pd: &ProtectionDomain, count: usize) -> Result<Self> {
        let mut hub = Self::new(pd)?;
        (0..count).try_for_each(|_| hub.add(hub.builder().build()?))?;
        Ok(hub)
    }

    /// Sends `DEPTH` messages in batches of `batch`, each batch on the next connection.
    fn round(&mut self, batch: u32) -> Result<()> {
        let mut receives = self.srq.batch();
        for _ in 0..DEPTH {
            receives.push(0, self.pool.get().expect("a free buffer"))?;
        }
        receives.ring();
        for _ in 0..DEPTH / batch {
            self.next = (self.next + 1) % self.senders.len();
            let (sent, to) = (
                &mut self.sent[self.next],
                self.receivers[self.next].number(),
            );
            let mut sends = self.senders[self.next].send_queue().batch();
            for _ in 0..batch {
                let message = label(to, *sent);
                sends.push(Request::send(&message).cookie(*sent))?;
                *sent += 1;
            }
        }
        for _ in 0..2 * DEPTH {
            let mut completion = self.cq.wait(PATIENCE)?;
            completion.check()?;
            let qp = completion.qp_number();
            let expected = self.expected.get_mut(&qp).expect("one of the hub's own");
            match completion.take::<BufMut>() {
                Some(message) => assert_eq!(message[..], label(qp, *expected)),
                None => assert_eq!(completion.cookie(), *expected),
            }
            *expected += 1;
        }
        assert!(self.cq.poll().is_none());
        Ok(())
    }
}

fn label(receiver: u32, number: u64) -> [u8; 16] {
    (u128::from(receiver) << 64 | u128::from(number)).to_be_bytes()
}

/// Tells the other threads to stop when dropped, by a panic too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Four threads drive 250 queue pairs each, while a fifth makes and destroys others on their CQs.
fn thousand_queue_pairs(model: Model) -> Result<()> {
    let mut config = Emulator::new(model)?.raw().config().clone();
    config.reuse_qp_numbers = true;
    let emulator = Emulator::from_config(config)?;
    let pd = emulator.open()?.alloc_pd()?;
    let hubs = (0..4).map(|_| Hub::with_connections(&pd, 125));
    let hubs = hubs.collect::<Result<Vec<_>>>()?;
    let builders: Vec<_> = hubs.iter().map(Hub::builder).collect();
    let churned = &AtomicBool::new(false);
    thread::scope(|scope| {
        let drive = |mut hub: Hub| {
            scope.spawn(move || -> Result<()> {
                while !churned.load(Relaxed) || hub.sent.iter().any(|&sent| sent < 8) {
                    hub.round(2)?;
                    thread::yield_now();
                }
                Ok(())
            })
        };
        let drivers: Vec<_> = hubs.into_iter().map(drive).collect();
        let stop = Stop(churned);
        for builder in builders.iter().cycle().take(100) {
            connect(&builder.build()?, &builder.build()?)?;
        }
        drop(stop);
        drivers
            .into_iter()
            .try_for_each(|driver| driver.join().expect("no panic"))
    })?;
    drop((builders, pd));
    assert_eq!(emulator.raw().counters().files, 0);
    Ok(())
}

#[test]
fn a_thousand_queue_pairs_share_queues_while_others_come_and_go() -> Result<()> {
    MODELS.into_iter().try_for_each(thousand_queue_pairs)
}

/// Sends at least `messages` on one connection, whose PSN wraps on the way if there are millions.
fn long_run(model: Model, messages: u64) -> Result<()> {
    let mut hub = Hub::new(&Emulator::new(model)?.open()?.alloc_pd()?)?;
    let late_start = (1 << 24) - messages.max(1 << 21);
    while hub.senders.is_empty() {
        let sender: QueuePair = hub.builder().build()?;
        if u64::from(sender.endpoint()?.psn()) > late_start {
            hub.add(sender)?;
        }
    }
    (0..64).try_for_each(|_| hub.round(DEPTH))?;
    let (warm, start) = (resident_bytes(), Instant::now());
    while hub.sent[0] < messages {
        hub.round(DEPTH)?;
    }
    let growth = resident_bytes().saturating_sub(warm);
    eprintln!(
        "{model:?}: {messages} messages in {:?}, growth {growth} bytes",
        start.elapsed()
    );
    assert!(growth < SLACK);
    Ok(())
}

#[test]
fn traffic_goes_past_the_wrap_of_the_wqe_counters() {
    alone(|| {
        MODELS
            .into_iter()
            .for_each(|model| long_run(model, 66_000).unwrap());
    });
}

/// Two completions a message take the CQ's 24-bit index past its wrap too.
#[test]
#[ignore = "needs minutes"]
fn ten_million_messages_go_past_every_wrap() {
    alone(|| {
        {
            // Each completion has a deadline of its own.
            nix::unistd::alarm::cancel();
            long_run(Model::Mlx5, 10_000_000).unwrap()
        }
    });
}

#[test]
fn making_and_dropping_queues_keeps_memory_flat() {
    alone(|| {
        let pd = Emulator::new(Model::Mlx5)
            .unwrap()
            .open()
            .unwrap()
            .alloc_pd()
            .unwrap();
        let mut hub = Hub::with_connections(&pd, 1).unwrap();
        let mut churn = |times| {
            for time in 0..times {
                Hub::with_connections(&pd, 1).unwrap();
                hub.builder().build::<uverbs::Rc>().unwrap();
                if time % 16 == 0 {
                    hub.round(DEPTH).unwrap();
                }
            }
            resident_bytes()
        };
        let (warm, end) = (churn(100), churn(1000));
        assert!(end < warm + SLACK / 16, "from {warm} to {end} bytes");
    });
}

fn hundred_thousand_regions(emulator: &Emulator) -> Result<()> {
    let pd = emulator.open()?.alloc_pd()?;
    let mut hub = Hub::with_connections(&pd, 1)?;
    let held = || {
        (
            emulator.counters().regions(),
            fork_tree_nodes(),
            unforked_mappings(),
        )
    };
    let before = held();
    let register = |_| {
        let region = Region::new(1)?;
        pd.reg_mr(&region, Access::empty()).map(|()| region)
    };
    let regions = (0..100_000).map(register).collect::<Result<Vec<_>>>()?;
    assert_eq!(emulator.counters().regions(), before.0 + 100_000);
    hub.round(1)?;
    drop(regions);
    assert_eq!(held(), before);
    Ok(())
}

#[test]
fn a_hundred_thousand_regions_come_and_go() {
    alone(|| {
        hundred_thousand_regions(&Emulator::new(Model::Mlx5).unwrap()).unwrap();
    });
}

fn fork_during_traffic(context: &Context) -> Result<()> {
    let pd = context.alloc_pd()?;
    let (mut busy, mut own) = (
        Hub::with_connections(&pd, 4)?,
        Hub::with_connections(&pd, 1)?,
    );
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let traffic = scope.spawn(move || {
            while !done.load(Relaxed) {
                busy.round(4)?;
            }
            busy.round(4)
        });
        let stop = Stop(done);
        for _ in 0..8 {
            let mut inherited = Some(own);
            // The child drops what it inherited, and moves data through a context of its own.
            forked(|| {
                drop(inherited.take());
                let work =
                    || Hub::with_connections(&context.device().open()?.alloc_pd()?, 1)?.round(4);
                work().expect("the child's own traffic");
            });
            own = inherited.expect("the parent's is untouched");
            own.round(4)?;
        }
        drop(stop);
        traffic.join().expect("no panic")
    })
}

#[test]
fn forking_during_traffic_disturbs_neither_side() {
    alone(|| {
        for model in MODELS {
            fork_during_traffic(&Emulator::new(model).unwrap().open().unwrap()).unwrap();
        }
    });
}

#[test]
#[ignore = "needs the lab's kernel"]
fn forking_during_the_kernels_traffic_disturbs_neither_side() {
    alone(|| {
        fork_during_traffic(&uverbs::Device::find("rxe0").unwrap().open().unwrap()).unwrap();
    });
}
