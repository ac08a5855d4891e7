//! Fails each command, `mmap` and `madvise` of a program that uses every kind of object, in turn.

use uverbs::emulator::{Emulator, Model};
use uverbs::internal::fork_tree_nodes;
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, Region, WindowType};
use uverbs::{Capabilities, DEFAULT_QKEY, Device, ErrorKind, Gid, Request, Result, Srd, Uc, Ud};
use uverbs_emulator::{Call, Errno};

use crate::interpose::{IOCTL, MAPPINGS, MMAP};
use crate::madvise::{fail_madvise, madvise_calls};
use crate::process::{alone, descriptors, unforked_mappings};
use crate::{PATIENCE, connect};

/// Passes over what the device can't do, and over nothing else.
fn if_supported<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Ends by closing each object, or by dropping them all.
fn scenario(device: &Device, closes: bool) -> Result<()> {
    if device.driver() == "efa" {
        return efa_scenario(device, closes);
    }
    let context = device.open()?;
    let events = context.events()?;
    let pd = context.alloc_pd()?;
    let mut cq = context.cq_builder(16).own_channel().build()?;
    let mut srq = pd.create_srq(8, 1)?;
    srq.handle().set_limit(1)?;
    let builder = pd.qp_builder(&cq).send_depth(4).recv_depth(4);
    let mut sender: uverbs::QueuePair = builder.clone().max_inline(2000).build()?;
    let receiver = builder.clone().srq(&srq).build()?;
    connect(&sender, &receiver)?;
    let unreliable = builder.build::<Uc>()?;
    unreliable.connect(&unreliable.endpoint()?)?;
    let mut datagram = builder.build::<Ud>()?;
    let address = pd.create_ah(&datagram.address_of(&datagram.endpoint()?)?)?;
    if device.is_emulated() {
        let group = Gid::from([0xff; 16]);
        datagram.attach_multicast(group, 0xc001)?;
        datagram.detach_multicast(group, 0xc001)?;
    }

    let pool = pd.alloc_pool(2, 2048)?;
    let mut region = Region::new(4096)?;
    pd.reg_mr(&region, Access::LOCAL_WRITE)?;
    if_supported(pd.rereg_mr(&mut region, Access::REMOTE_READ))?;
    let has_windows = context
        .attributes()
        .capabilities()
        .contains(Capabilities::MEMORY_WINDOWS);
    let window = has_windows
        .then(|| pd.alloc_mw(WindowType::One))
        .transpose()?;
    let device_memory = if_supported(context.alloc_dm(64, 64))?.map(Region::from);
    if let Some(region) = &device_memory {
        pd.reg_mr(region, Access::LOCAL_WRITE)?;
    }

    srq.post(0, pool.get().expect("a free buffer"))?;
    sender.post_send(Request::send(&[7; 2000]))?;
    datagram.post_send(Request::send_to(
        (),
        &address,
        datagram.number(),
        DEFAULT_QKEY,
    ))?;
    cq.resize(64)?;
    for _ in 0..3 {
        cq.wait(PATIENCE)?.check()?;
    }
    sender.query()?;
    events.try_next()?;
    if !closes {
        return Ok(());
    }

    window.map(|window| window.close()).transpose()?;
    pd.dereg_mr(&mut region)?;
    sender.close()?;
    receiver.close()?;
    unreliable.close()?;
    datagram.close()?;
    drop((builder, address, pool, device_memory));
    srq.close()?;
    cq.close()?;
    pd.close()
}

fn efa_scenario(device: &Device, closes: bool) -> Result<()> {
    let context = device.open()?;
    let pd = context.alloc_pd()?;
    let mut cq = context.cq_builder(16).own_channel().build()?;
    let mut qp = pd.qp_builder(&cq).send_depth(4).build::<Srd>()?;
    let datagram = pd.qp_builder(&cq).build::<Ud>()?;
    let peer = qp.peer(&qp.endpoint()?)?;
    qp.post_recv(0, pd.alloc_buf(64)?)?;
    qp.post_send(peer.send(&[7; 64]))?;
    for _ in 0..2 {
        cq.wait(PATIENCE)?.check()?;
    }
    qp.query()?;
    qp.reset()?;
    if !closes {
        return Ok(());
    }

    qp.close()?;
    datagram.close()?;
    drop(peer);
    cq.close()?;
    pd.close()
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Command,
    /// The same, in a program that leaves all clean-up to `Drop`.
    CommandUnclosed,
    DeviceMapping,
    Mmap,
    Madvise,
}

/// Runs the scenario with the call after `after` others failing. Returns whether it got that far.
fn run_with(device: &Device, fault: Fault, after: u64) -> (bool, Result<()>) {
    let emulator = Emulator::of(device);
    let advised = madvise_calls();
    match (fault, &emulator) {
        (Fault::Command | Fault::CommandUnclosed, Some(it)) => {
            it.raw().fail(Call::Command, after, Errno::NOMEM)
        }
        (Fault::DeviceMapping, Some(it)) => it.raw().fail(Call::Mmap, after, Errno::NOMEM),
        (Fault::Command | Fault::CommandUnclosed, None) => IOCTL.set(Some(after)),
        (Fault::DeviceMapping | Fault::Mmap, _) => MMAP.set(Some(after)),
        (Fault::Madvise, _) => fail_madvise(after + 1, libc::EAGAIN),
    }
    let outcome = scenario(device, !matches!(fault, Fault::CommandUnclosed));
    fail_madvise(0, 0);
    let withdrawn = IOCTL.take().is_some() | MMAP.take().is_some();
    let missed = match fault {
        Fault::Madvise => madvise_calls() - advised <= after,
        _ => emulator.is_some_and(|it| it.raw().cancel_failures()) | withdrawn,
    };
    (!missed, outcome)
}

/// Everything that a run could leave behind.
fn holdings(device: &Device) -> [(&'static str, i64); 6] {
    let counters = Emulator::of(device)
        .map(|it| it.raw().counters())
        .unwrap_or_default();
    [
        ("objects", (counters.files + counters.objects) as i64),
        ("pinned bytes", counters.pinned_bytes as i64),
        ("descriptors", descriptors() as i64),
        ("mappings", MAPPINGS.get()),
        ("marked mappings", unforked_mappings() as i64),
        ("fork tree nodes", fork_tree_nodes() as i64),
    ]
}

fn fail_every_call(device: &Device, faults: &[Fault]) {
    scenario(device, true).expect("the scenario works when nothing fails");
    let (mut before, mut leaks) = (holdings(device), Vec::new());
    for &fault in faults {
        let (mut calls, mut errors) = (0, 0);
        while let (true, outcome) = run_with(device, fault, calls) {
            let after = holdings(device);
            if after != before {
                leaks.push(format!("{fault:?} {calls}: {outcome:?} left {after:?}"));
            }
            (before, calls, errors) = (after, calls + 1, errors + u64::from(outcome.is_err()));
        }
        // The others were got round, or were in a drop, which can't report.
        eprintln!("{fault:?}: {calls} calls failed in turn, {errors} were reported");
        assert_ne!(errors, 0);
    }
    assert!(leaks.is_empty(), "{leaks:#?}");
}

fn on_emulator(model: Model) {
    let device = Emulator::new(model).expect("a device").device();
    fail_every_call(
        &device,
        &[
            Fault::Command,
            Fault::CommandUnclosed,
            Fault::DeviceMapping,
            Fault::Mmap,
            Fault::Madvise,
        ],
    );
}

#[test]
fn no_failure_leaves_anything_on_mlx5() {
    alone(|| on_emulator(Model::Mlx5));
}

#[test]
fn no_failure_leaves_anything_on_tavor() {
    alone(|| on_emulator(Model::MthcaTavor));
}

#[test]
fn no_failure_leaves_anything_on_arbel() {
    alone(|| on_emulator(Model::MthcaArbel));
}

#[test]
fn no_failure_leaves_anything_on_efa() {
    alone(|| on_emulator(Model::Efa));
}

#[test]
#[ignore = "needs the lab's kernel"]
fn no_failure_leaves_anything_on_kernel_6_1() {
    alone(|| {
        let device = Device::find("rxe0").expect("the lab's device");
        fail_every_call(
            &device,
            &[
                Fault::Command,
                Fault::CommandUnclosed,
                Fault::Mmap,
                Fault::Madvise,
            ],
        );
    });
}
