//! The fast path leaves what the general one does: in rings, in records and in registers.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use uverbs_providers::*;

use crate::hostile::kernel::{Driver, Kernel};
use crate::hostile::{ARBEL, TAVOR};

const SIZE: QpSize = QpSize {
    max_send_wr: 4,
    max_recv_wr: 4,
    max_send_sge: 4,
    max_recv_sge: 2,
    max_inline: 150,
};

struct Twin {
    kernel: Arc<Kernel>,
    qp: NewQp,
}

impl Twin {
    fn new(driver: Driver) -> Self {
        let kernel = Kernel::new(driver, None);
        let domain = kernel.open().unwrap().alloc_pd(&mut |_| Ok(1)).unwrap();
        let qp = kernel.create_qp(&*domain, SIZE, None).unwrap();
        Self { kernel, qp }
    }

    fn memory(&self) -> Vec<u8> {
        let memories = self.kernel.memories.lock().unwrap();
        let bytes = memories.iter().flat_map(|memory| memory.bytes(0));
        bytes.map(|byte| byte.load(Relaxed)).collect()
    }
}

fn some_segments(rng: &mut Rng, most: u32) -> Vec<Segment> {
    let count = rng.u32(..=most);
    let segment = |_| Segment {
        address: rng.u64(..),
        len: [0, 1, 4096, 1 << 31][rng.usize(..4)],
        lkey: rng.u32(..),
    };
    (0..count).map(segment).collect()
}

/// By value where that can be.
fn shortest(list: &[Segment]) -> Segments<'_> {
    match *list {
        [only] => Segments::One(only),
        _ => Segments::List(list),
    }
}

fn some_op(rng: &mut Rng, granted: Ops) -> Op {
    let remote = Remote {
        address: rng.u64(..),
        rkey: rng.u32(..),
    };
    match rng.u8(..6) {
        0 => Op::Send,
        1 => Op::SendWithImmediate(rng.u32(..)),
        2 => Op::WriteWithImmediate(remote, rng.u32(..)),
        3 => Op::Read(remote),
        4 if granted.contains(Ops::LOCAL_INVALIDATE) => Op::LocalInvalidate(rng.u32(..)),
        _ => Op::Write(remote),
    }
}

fn compare_sends<P: FastProvider>(driver: Driver) {
    let (mut general, mut fast) = (Twin::new(driver), Twin::new(driver));
    let (mut rng, mut first, mut ways) = (Rng::with_seed(1), 0, [0; 3]);
    for round in 0..150 {
        let (count, withdrawn) = (rng.u32(1..=SIZE.max_send_wr), rng.u8(..8) == 0);
        let count = if rng.bool() { 1 } else { count };
        let mut rung = false;
        for number in first..first + count {
            let op = some_op(&mut rng, fast.qp.ops);
            let list = some_segments(&mut rng, SIZE.max_send_sge);
            let bytes = vec![rng.u8(..); rng.usize(..=SIZE.max_inline as usize)];
            let inline = rng.bool() && !matches!(op, Op::Read(_));
            let flags = SendFlags::from_bits_truncate(rng.u8(..));
            let request = |segments| SendRequest {
                op,
                flags,
                data: match inline {
                    true => Data::Inline(&bytes),
                    false => Data::Segments(segments),
                },
                destination: Destination::Peer,
            };
            let (long_form, request) = (request(Segments::List(&list)), request(shortest(&list)));
            let ring = P::send_ring(&mut fast.qp.send).unwrap();
            // SAFETY: within the granted sizes and `fast_ops`, and no adapter reads the rings.
            unsafe {
                let expected = general.qp.send.stage(number, &long_form).unwrap();
                if !ring.fast_ops().contains(op.flag()) {
                    assert_eq!(ring.stage(number, &request), Ok(expected));
                    ways[0] += 1;
                    continue;
                }
                let (wqe, tag) = ring.write(number, &request).unwrap();
                assert_eq!(tag, expected);
                rung = count == 1 && !withdrawn;
                match rung {
                    true => ring.ring_alone(wqe, number),
                    false => ring.add(wqe),
                }
                ways[1 + usize::from(rung)] += 1;
            }
        }
        if withdrawn {
            general.qp.send.unstage();
            fast.qp.send.unstage();
            continue;
        }
        first += count;
        // SAFETY: that many are staged.
        unsafe {
            general.qp.send.ring(count, first).unwrap();
            if !rung {
                fast.qp.send.ring(count, first).unwrap();
            }
        }
        assert!(general.memory() == fast.memory(), "round {round}");
    }
    let fences = driver == Driver::Mlx5;
    assert_eq!(ways.map(|count| count > 20), [fences, true, true]);
}

fn compare_receives<P: FastProvider>(driver: Driver) {
    let (mut general, mut fast) = (Twin::new(driver), Twin::new(driver));
    let (mut rng, mut first) = (Rng::with_seed(2), 0);
    for round in 0..60 {
        let count = rng.u32(1..=SIZE.max_recv_wr);
        let ring = P::recv_ring(&mut fast.qp.recv).unwrap();
        // SAFETY: within the granted sizes, and no adapter reads the rings.
        unsafe {
            for number in first..first + count {
                let list = some_segments(&mut rng, SIZE.max_recv_sge);
                let expected = general.qp.recv.stage(number, Segments::List(&list));
                let (wqe, tag) = ring.write(number, shortest(&list));
                assert_eq!(tag, expected);
                match count {
                    1 => ring.ring_alone(wqe, number),
                    _ => ring.add(wqe),
                }
            }
            first += count;
            general.qp.recv.ring(count, first);
            if count != 1 {
                ring.ring(count, first);
            }
        }
        assert!(general.memory() == fast.memory(), "round {round}");
    }
}

#[test]
fn sends_are_the_same_either_way() {
    compare_sends::<Mlx5>(Driver::Mlx5);
    compare_sends::<Mthca>(TAVOR);
    compare_sends::<Mthca>(ARBEL);
}

#[test]
fn receives_are_the_same_either_way() {
    compare_receives::<Mlx5>(Driver::Mlx5);
    compare_receives::<Mthca>(TAVOR);
    compare_receives::<Mthca>(ARBEL);
}
