//! Trying to break the library: failing calls, load, a device that goes, and absurd requests.

mod calls;
mod failures;
#[path = "../support/firmware.rs"]
mod firmware;
mod gate;
mod interpose;
#[path = "../memory/process.rs"]
#[expect(dead_code, reason = "the memory tests use the rest")]
#[allow(unsafe_code)]
mod isolation;
mod ledger;
mod limits;
mod load;
#[path = "../support/madvise.rs"]
mod madvise;
mod process;
#[cfg(feature = "tokio")]
mod registration;
mod removal;

use std::time::Duration;

use uverbs::emulator::Model;
use uverbs::{QueuePair, Result};

/// How long anything may take on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);
const MODELS: [Model; 3] = [Model::Mlx5, Model::MthcaTavor, Model::MthcaArbel];

fn connect(a: &QueuePair, b: &QueuePair) -> Result<()> {
    a.connect(&b.endpoint()?)?;
    b.connect(&a.endpoint()?)
}

#[test]
fn any_sequence_of_safe_calls_returns_every_buffer_once() {
    for input in calls::seeds() {
        calls::check(&input);
    }
}

#[test]
fn the_ledger_balances_however_queues_end() {
    let fails = |input: &Vec<u8>| std::panic::catch_unwind(|| ledger::check(input)).is_err();
    let seeds = ledger::seeds().into_iter().enumerate();
    let failed: Vec<_> = seeds.filter(|it| fails(&it.1)).map(|it| it.0).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
