//! Arbitrary bytes as a program that posts, polls and ends queues, checked against a ledger.
//!
//! Each request completes once, with the right length and bytes. No acknowledged message is lost,
//! no CQ as deep as its queues overruns, and every slot and buffer becomes free.

mod book;
mod custody;
mod peer;
mod wiring;
mod world;

use uverbs::{Raw, Rc, Safe, Srd};

use custody::{Custody, ROOM};
use wiring::Wiring;
use world::{Shape, World};

/// The most queue pairs, and the most CQs or SRQs.
const MOST_QPS: usize = 4;
const MOST_QUEUES: usize = 2;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    const STEPS: usize = 200;
    const ON_RC: u8 = 120;
    const ON_SRD: u8 = 40;
    let program = |seed: u8| {
        let steps = book::pattern(seed.into(), 3 * STEPS);
        [
            &[seed / 2, seed % 2 + 2 * u8::from(seed >= ON_RC)],
            &steps[..],
        ]
        .concat()
    };
    (0..ON_RC + ON_SRD).map(program).collect()
}

/// The first byte chooses the device, the second the transport and level, and each three after
/// those a step.
pub(crate) fn check(input: &[u8]) {
    const RUNS: [fn(u8, &[u8]); 4] = [
        run::<Rc, Safe>,
        run::<Rc, Raw>,
        run::<Srd, Safe>,
        run::<Srd, Raw>,
    ];
    if let [device, kind, steps @ ..] = input {
        RUNS[usize::from(*kind) % RUNS.len()](*device, steps);
    }
}

fn run<T: Wiring, L: Custody>(device: u8, steps: &[u8]) {
    let mut world = World::<T, L>::new(device);
    world.add_cq(15);
    for &choices in steps.as_chunks().0 {
        step(&mut world, choices);
        world.poll_peers();
    }
    world.finish();
}

fn pick<T>(items: &[T], choice: u8) -> Option<usize> {
    usize::from(choice).checked_rem(items.len())
}

/// Half of the lengths fit in a CQE, and the others take up to four packets.
fn length(choice: u8) -> usize {
    match usize::from(choice) {
        short @ ..128 => 8 + short % 25,
        long => (long - 127) * ROOM / 128,
    }
}

/// One step, or none if its object is missing.
fn step<T: Wiring, L: Custody>(world: &mut World<T, L>, [call, a, b]: [u8; 3]) -> Option<()> {
    let (qp, cq) = (pick(&world.connections, a), pick(&world.cqs, a));
    match call % 64 {
        0 if world.cqs.len() < MOST_QUEUES => _ = world.add_cq(1 + u32::from(b % 15)),
        1 if world.cqs.len() > 1 => world.drop_cq(cq?),
        2 | 3 if T::HAS_SRQ_AND_RESIZE => world.resize_cq(cq?, (b % 4 * 8).into()),
        4..7 if T::HAS_SRQ_AND_RESIZE && world.srqs.len() < MOST_QUEUES => {
            world.add_srq(1 + u32::from(b % 7));
        }
        7 => world.retire_srq(pick(&world.srqs, a)?),
        8..16 if world.connections.len() < MOST_QPS => {
            world.connect(Shape {
                send_cq: cq?,
                recv_cq: pick(&world.cqs, a >> 1)?,
                srq: pick(&world.srqs, a >> 2).filter(|_| a & 0x80 != 0),
                send_depth: 1 + u32::from(b % 8),
                recv_depth: 1 + u32::from(b / 8 % 8),
                scatter_to_cqe: b & 0xc0 != 0,
            });
        }
        16..20 => world.close(qp?, b % 2 == 0),
        20 | 21 => world.abort(qp?),
        22..26 => _ = world.reset(qp?),
        26..29 => {
            let fresh = world.reset(qp?);
            fill(world, fresh, b);
        }
        29..32 => fill(world, qp?, b),
        32..35 => {
            let qp = qp?;
            world.offer(qp);
            world.peer_dies(qp, (b % 5).into(), |world| world.peer_sends(qp, ROOM));
        }
        35 => {
            let qp = qp?;
            world.peer_dies(qp, (b % 5).into(), |world| _ = world.read(qp, ROOM, true));
        }
        36..39 => world.offer(qp?)?,
        39..47 => {
            // Without a receive, the message fails the peer.
            if a < 0xf0 {
                world.offer(qp?);
            }
            world.peer_sends(qp?, length(b));
        }
        47..52 => world.send(qp?, length(b), a & 0x80 == 0)?,
        52..56 => world.read(qp?, length(b), a < 0xe0)?,
        56 => world.audit(),
        _ => world.poll(cq?, (b % 8).into()),
    }
    Some(())
}

/// Has every slot of a connection complete, and polls none.
fn fill<T: Wiring, L: Custody>(world: &mut World<T, L>, connection: usize, choice: u8) {
    const DEEPEST: usize = 8;
    for _ in 0..DEEPEST {
        if world.offer(connection).is_some() {
            world.peer_sends(connection, length(choice));
        }
        world.send(connection, length(choice), true);
        world.poll_peers();
    }
}
