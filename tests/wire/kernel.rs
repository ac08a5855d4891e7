//! The emulated mlx5 against kernel rxe, which checks every ICRC.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use uverbs::emulator::{Emulator, Faults, Model};
use uverbs::memory::BufMut;
use uverbs::{ConnectOptions, Device, PortState, Request};

use crate::namespace::{EMULATED_ADDRESS, NAMESPACE, RXE, Wire};
use crate::{End, eventually, pattern};

/// A socket stays in the namespace of the thread that made it.
fn emulator_in_namespace() -> Emulator {
    let build = || {
        let namespace = File::open(format!("/run/netns/{NAMESPACE}")).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        Emulator::builder(Model::Mlx5)
            .address(EMULATED_ADDRESS.parse().unwrap())
            .build()
            .unwrap()
    };
    thread::spawn(build).join().unwrap()
}

fn rxe() -> Device {
    let device = Device::find(RXE).unwrap();
    let context = device.open().unwrap();
    eventually(|| {
        context.query_port(1).unwrap().state() == PortState::Active
            && context
                .default_gid(1)
                .is_ok_and(|entry| entry.gid().to_ip().is_ipv4())
    });
    device
}

/// Random bytes are slow to make in the guest. No MTU is a multiple of this period.
fn quick_pattern(seed: u64, len: usize) -> Vec<u8> {
    const PERIOD: usize = 4099;
    pattern(seed, PERIOD).repeat(len.div_ceil(PERIOD))[..len].to_vec()
}

/// Sends, writes and reads `size` bytes.
fn transfer(active: &mut End, passive: &mut End, size: usize) {
    let (near, _) = active.expose(size + 1);
    let (far, remote) = passive.expose(size + 1);
    let (near, far, remote) = (
        near.slice(..size).unwrap(),
        far.slice(..size).unwrap(),
        remote.slice(..size).unwrap(),
    );
    let [sent, written, read] = [1, 2, 3].map(|seed| quick_pattern(seed, size));

    near.write_at(0, &sent).unwrap();
    passive.qp.post_recv(0, far.clone()).unwrap();
    active.run(Request::send(near.clone()));
    assert_eq!(passive.next().byte_len() as usize, size);
    assert!(far.to_vec() == sent, "send of {size}");

    near.write_at(0, &written).unwrap();
    passive.qp.post_recv(0, ()).unwrap();
    active.run(Request::write_with_immediate(
        near.clone(),
        remote,
        0x0102_0304,
    ));
    assert_eq!(passive.next().immediate(), Some(0x0102_0304));
    assert!(far.to_vec() == written, "write of {size}");

    far.write_at(0, &read).unwrap();
    active.run(Request::read(near.clone(), remote));
    assert!(near.to_vec() == read, "read of {size}");
}

fn atomics(active: &mut End, passive: &mut End) {
    let (word, remote) = passive.expose(8);
    let pool = active.qp.pd().alloc_pool(1, 8).unwrap();
    let mut old_value = |request| {
        u64::from_ne_bytes(
            active.run(request).take::<BufMut>().unwrap()[..]
                .try_into()
                .unwrap(),
        )
    };
    let value = 0x0102_0304_0506_0708;
    assert_eq!(
        old_value(Request::fetch_add(pool.get().unwrap(), remote, value)),
        0
    );
    assert_eq!(
        old_value(Request::compare_swap(pool.get().unwrap(), remote, 1, 2)),
        value
    );
    assert_eq!(
        old_value(Request::compare_swap(pool.get().unwrap(), remote, value, 3)),
        value
    );
    assert_eq!(word.atomic_u64(0).unwrap().load(Ordering::Relaxed), 3);
}

/// Runs `exchange` from the emulator to rxe and back, while the emulator loses a share of its packets.
fn both_ways(loss: f64, exchange: impl Fn(&mut End, &mut End)) {
    let _wire = Wire::lay();
    let emulator = emulator_in_namespace();
    emulator.set_faults(Faults::seeded(1).loss(loss)).unwrap();
    let (mut a, mut b) = End::pair(&emulator.device(), &rxe(), &ConnectOptions::new());
    exchange(&mut a, &mut b);
    exchange(&mut b, &mut a);
    assert!(loss == 0.0 || emulator.counters().packets_retransmitted() > 0);
}

#[test]
#[ignore = "needs the lab"]
fn data_crosses_in_both_directions() {
    both_ways(0.0, |active, passive| {
        for size in [0, 1, 3, 1023, 1024, 1025, 2048, 65_537, 4 << 20] {
            transfer(active, passive, size);
        }
    });
}

#[test]
#[ignore = "needs the lab"]
fn kernel_6_1_recovers_from_loss_with_us() {
    both_ways(0.03, |active, passive| transfer(active, passive, 100_000));
}

// An atomic can crash the rxe of Linux 5.10.
#[test]
#[ignore = "needs the lab"]
fn kernel_6_1_exchanges_atomics() {
    both_ways(0.0, atomics);
}

#[test]
#[ignore = "needs the lab"]
fn kernel_odp_exchanges_atomics() {
    both_ways(0.0, atomics);
}
