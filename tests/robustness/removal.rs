//! Links that go down, and devices that go away while they are in use.

use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::memory::Pool;
use uverbs::{
    AsyncEvent, AsyncEvents, CompletionQueue, ConnectOptions, Context, Device, ErrorKind,
    QueuePair, Request, Result, Status,
};

use crate::{MODELS, PATIENCE, firmware};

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

/// Binds the driver again, and makes the device ready for the tests that follow.
fn bind_again(driver: &Path, slot: &str, is_roce: bool) {
    fs::write(driver.join("bind"), slot).expect("the driver binds");
    if is_roce {
        run("ip link set eth0 up");
        run("ip address add 192.0.2.1/24 dev eth0");
    }
    let is_ready = || -> Result<bool> {
        let context = Device::find("mlx5_0")?.open()?;
        let gid = context.default_gid(context.default_port()?.number())?;
        let state = fs::read_to_string("/sys/class/infiniband/mlx5_0/ports/1/state");
        Ok(state.is_ok_and(|state| state.contains("ACTIVE"))
            && gid.index() == if is_roce { 3 } else { 0 })
    };
    let deadline = Instant::now() + PATIENCE;
    while !is_ready().unwrap_or(false) {
        assert!(Instant::now() < deadline, "the device never came back");
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
#[ignore = "needs the lab's mlx5 device"]
fn kernel_on_mlx5_unbinding_under_traffic_gives_a_fatal_event_and_every_buffer_back() -> Result<()>
{
    let board = fs::read_to_string("/sys/class/infiniband/mlx5_0/board_id").expect("mlx5_0");
    assert_eq!(
        board.trim(),
        "UVERBS_EMULATED",
        "this test runs in the lab only"
    );
    let function = fs::canonicalize(firmware::DEVICE).expect("a PCI function");
    let driver = fs::canonicalize(function.join("driver")).expect("its driver");
    let slot = function.file_name().expect("its slot").to_string_lossy();
    let (is_roce, context) = (firmware::is_roce(), Device::find("mlx5_0")?.open()?);
    let (mut near, mut far) = (End::new(&context)?, End::new(&context)?);
    near.qp.connect(&far.qp.endpoint()?)?;
    far.qp.connect(&near.qp.endpoint()?)?;

    let (completions, deadline) = (AtomicU64::new(0), Instant::now() + PATIENCE);
    let outcomes = thread::scope(|scope| {
        let ends = [&mut near, &mut far].map(|end| scope.spawn(|| end.chatter(&completions)));
        while completions.load(Relaxed) < 100 && Instant::now() < deadline {
            thread::yield_now();
        }
        fs::write(driver.join("unbind"), &*slot).expect("the driver unbinds");
        ends.map(|end| end.join().expect("no panic").map_err(|error| error.kind()))
    });
    assert!(completions.into_inner() >= 100);
    // The kernel destroys the two queue pairs in turn, so one may first find its peer gone.
    for outcome in outcomes {
        let is_expected = matches!(
            outcome,
            Err(ErrorKind::DeviceGone) | Ok(Status::RetryExceeded | Status::Flushed)
        );
        assert!(is_expected, "{outcome:?}");
    }
    expect_event(&context.events()?, AsyncEvent::DeviceFatal)?;
    for error in [context.alloc_pd().err(), near.qp.query().err()] {
        assert_eq!(error.expect("a refusal").kind(), ErrorKind::DeviceGone);
    }
    near.finish();
    far.finish();
    drop(context);
    bind_again(&driver, &slot, is_roce);
    Ok(())
}
