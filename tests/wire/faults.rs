//! Injected faults, through the public API.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use uverbs::emulator::{Emulator, Faults, Model};
use uverbs::memory::BufMut;
use uverbs::{ConnectOptions, Operation, Request, Status};

use crate::{End, PATIENCE};

fn pair(ack_timeout: Duration) -> ([Emulator; 2], End, End) {
    let emulators = [(); 2].map(|()| Emulator::new(Model::Mlx5).unwrap());
    let options = ConnectOptions::new().ack_timeout(ack_timeout);
    let (a, b) = End::pair(&emulators[0].device(), &emulators[1].device(), &options);
    (emulators, a, b)
}

pub(crate) fn number(completion: &mut uverbs::Completion) -> u64 {
    u64::from_ne_bytes(completion.take::<BufMut>().unwrap()[..].try_into().unwrap())
}

/// Makes the link a bad one, for what `emulator` sends.
pub(crate) fn spoil(emulator: &Emulator, seed: u64) {
    let faults = Faults::seeded(seed)
        .loss(0.05)
        .duplication(0.02)
        .reordering(0.02);
    emulator.set_faults(faults).unwrap();
}

#[test]
fn a_hundred_thousand_messages_arrive_once_and_in_order_over_a_bad_link() {
    const BATCH: u64 = 100;
    const BATCHES: u64 = 1000;
    const ATOMICS: u64 = 4;
    let (emulators, mut a, mut b) = pair(Duration::from_micros(250));
    for (seed, emulator) in (1..).zip(&emulators) {
        spoil(emulator, seed);
    }
    let (counter, remote) = b.expose(8);
    let [results, inbox] = [&a, &b].map(|end| end.qp.pd().alloc_pool(BATCH as usize, 8).unwrap());

    for batch in 0..BATCHES {
        let numbers = batch * BATCH..(batch + 1) * BATCH;
        let mut sends = a.qp.send_queue().batch();
        for number in numbers.clone() {
            b.qp.post_recv(0, inbox.get().unwrap()).unwrap();
            sends
                .push(Request::send(&number.to_ne_bytes()[..]))
                .unwrap();
            if number % (BATCH / ATOMICS) == 0 {
                sends
                    .push(Request::fetch_add(results.get().unwrap(), remote, 1))
                    .unwrap();
            }
        }
        drop(sends);
        let mut old_values = batch * ATOMICS..;
        for _ in 0..BATCH + ATOMICS {
            let mut completion = a.next();
            if completion.operation() == Operation::FetchAdd {
                assert_eq!(Some(number(&mut completion)), old_values.next());
            }
        }
        for expected in numbers {
            assert_eq!(number(&mut b.next()), expected);
        }
    }
    assert!(b.cq.poll().is_none());
    assert_eq!(
        counter.atomic_u64(0).unwrap().load(Ordering::Relaxed),
        BATCHES * ATOMICS
    );
    assert!(emulators[0].counters().packets_retransmitted() > BATCH * BATCHES / 20);
}

#[test]
fn a_delay_holds_packets_back() {
    let delay = Duration::from_millis(30);
    let (emulators, mut a, b) = pair(PATIENCE);
    let (_memory, remote) = b.expose(1);
    emulators[0]
        .set_faults(Faults::default().delay(delay))
        .unwrap();
    let start = Instant::now();
    a.run(Request::write(&[1][..], remote));
    assert!(start.elapsed() >= delay);
}

#[test]
fn a_port_that_comes_back_in_time_loses_nothing() {
    let (emulators, mut a, b) = pair(Duration::from_millis(500));
    let (memory, remote) = b.expose(1);
    emulators[1].set_port_up(false);
    a.qp.post_send(Request::write(&[1][..], remote)).unwrap();
    assert_eq!(memory.to_vec(), [0]);
    emulators[1].set_port_up(true);
    a.next();
    assert_eq!(memory.to_vec(), [1]);
}

#[test]
fn a_port_that_stays_down_exhausts_the_retries() {
    let (emulators, mut a, _b) = pair(Duration::from_millis(1));
    emulators[0].set_port_up(false);
    a.qp.post_send(Request::send(())).unwrap();
    assert_eq!(a.cq.wait(PATIENCE).unwrap().status(), Status::RetryExceeded);
}
