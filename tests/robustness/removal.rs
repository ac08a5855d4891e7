//! Links that go down, and devices that go away while they are in use.

use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::memory::Pool;
use uverbs::{
    AsyncEvent, AsyncEvents, CompletionQueue, ConnectOptions, Context, Device, ErrorKind,
    QueuePair, Request, Result, Status,
};

use crate::{MODELS, PATIENCE};

const DEPTH: usize = 8;

/// One end of a connection, which sends and receives until something fails.
struct End {
    pool: Pool,
    cq: CompletionQueue,
    qp: QueuePair,
}

impl End {
    fn new(context: &Context) -> Result<Self> {
        let (pd, cq) = (
            context.alloc_pd()?,
            context.cq_builder(64).own_channel().build()?,
        );
        let (pool, qp) = (pd.alloc_pool(2 * DEPTH, 64)?, pd.create_qp(&cq)?);
        Ok(Self { pool, cq, qp })
    }

    fn post(&mut self, receive: bool) -> Result<()> {
        let buffer = self.pool.get().expect("a free buffer");
        match receive {
            true => Ok(self.qp.post_recv(0, buffer)?),
            false => Ok(self.qp.post_send(Request::send(buffer))?),
        }
    }

    /// Ends with the status of the first failed completion, or with an error.
    fn chatter(&mut self, completions: &AtomicU64) -> Result<Status> {
        (0..2 * DEPTH).try_for_each(|slot| self.post(slot < DEPTH))?;
        loop {
            let completion = self.cq.wait(PATIENCE)?;
            let (failed, receive) = (
                completion.check().is_err(),
                completion.operation().is_recv(),
            );
            if failed {
                return Ok(completion.status());
            }
            drop(completion);
            completions.fetch_add(1, Relaxed);
            self.post(receive)?;
        }
    }

    /// Drops the queues, and checks that every buffer has come back.
    fn finish(self) {
        drop((self.qp, self.cq));
        let free: Vec<_> = std::iter::from_fn(|| self.pool.get()).collect();
        assert_eq!(free.len(), self.pool.chunk_count());
    }
}

fn expect_event(events: &AsyncEvents, expected: AsyncEvent) -> Result<()> {
    while events.wait(PATIENCE)? != expected {}
    Ok(())
}

fn remove_under_traffic(model: Model) -> Result<()> {
    let (doomed, survivor) = (Emulator::new(model)?, Emulator::new(model)?);
    let context = doomed.open()?;
    let (mut near, mut far) = (End::new(&context)?, End::new(&survivor.open()?)?);
    let options = ConnectOptions::new().ack_timeout(Duration::from_millis(120));
    near.qp.connect_with(&far.qp.endpoint()?, &options)?;
    far.qp.connect_with(&near.qp.endpoint()?, &options)?;

    let (completions, deadline) = (AtomicU64::new(0), Instant::now() + PATIENCE);
    let outcomes = thread::scope(|scope| {
        let ends = [&mut near, &mut far].map(|end| scope.spawn(|| end.chatter(&completions)));
        while completions.load(Relaxed) < 500 && Instant::now() < deadline {
            thread::yield_now();
        }
        doomed.remove();
        ends.map(|end| end.join().expect("no panic").map_err(|error| error.kind()))
    });
    assert!(completions.into_inner() >= 500);
    assert_eq!(
        outcomes,
        [Err(ErrorKind::DeviceGone), Ok(Status::RetryExceeded)]
    );

    expect_event(&context.events()?, AsyncEvent::DeviceFatal)?;
    let refusals = [
        context.alloc_pd().err(),
        near.qp.query().err(),
        doomed.open().err(),
    ];
    for error in refusals {
        assert_eq!(error.expect("a refusal").kind(), ErrorKind::DeviceGone);
    }
    near.finish();
    far.finish();
    drop(context);
    assert_eq!(doomed.raw().counters().files, 0);
    Ok(())
}

#[test]
fn removal_under_traffic_gives_errors_and_every_buffer_back() -> Result<()> {
    MODELS.into_iter().try_for_each(remove_under_traffic)
}

fn start(command: &str) -> Child {
    let mut words = command.split(' ');
    let program = words.next().expect("a program");
    Command::new(program).args(words).spawn().expect(command)
}

fn run(command: &str) {
    assert!(start(command).wait().expect(command).success(), "{command}");
}

/// On a link and a device of its own, so that the lab's stay as they are.
#[test]
#[ignore = "needs the lab's kernel"]
fn the_kernel_reports_a_link_going_down_and_deletes_it_once_all_is_dropped() -> Result<()> {
    Device::find("rxe0").expect("this test changes the network, so it runs in the lab only");
    run("ip link add doomed0 type veth peer name doomed1");
    run("ip link set doomed0 up");
    run("ip link set doomed1 up");
    run("rdma link add doomed type rxe netdev doomed0");
    let context = Device::find("doomed")?.open()?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
    let objects = (pd.create_srq(4, 1)?, pd.alloc_buf(64)?, pd, cq);
    run("ip link set doomed0 down");
    expect_event(&context.events()?, AsyncEvent::PortDown(1))?;

    let (mut delete, deadline) = (start("rdma link delete doomed"), Instant::now() + PATIENCE);
    let wait_until = |condition: &mut dyn FnMut() -> bool| {
        while !condition() {
            assert!(Instant::now() < deadline);
            thread::yield_now();
        }
    };
    // The kernel takes the node away first, and then waits for the files that are open.
    let node = context.device().node().expect("a device node");
    wait_until(&mut || !node.exists());
    assert!(delete.try_wait().expect("a child").is_none());
    drop((objects, context));
    wait_until(&mut || delete.try_wait().expect("a child").is_some());
    assert!(delete.wait().expect("a child").success());
    run("ip link delete doomed0");
    Ok(())
}
