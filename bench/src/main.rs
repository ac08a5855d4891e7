//! What posting and polling cost through the public API. `cargo xtask bench` runs this, and its C
//! twin in `bench/c`, with the witness library in place of the kernel and the adapter.
//!
//! `data-path raw|safe ROUNDS ROW...` prints a line for each row: its name, and the nanoseconds per
//! operation of each round. Doorbells land in ordinary memory, and CQEs are written between the
//! timed parts, so that only the library is timed.

#![allow(unsafe_code)]

mod queues;

use std::hint::black_box;
use std::time::Instant;
use std::{env, process};

use queues::{Buffered, Flavor, Queues, ROUND, Unbuffered, Wiring};
use uverbs::{Device, Rc, Srd};

const WARM_UP_ROUNDS: usize = 8;

type Part<T, F> = fn(&mut Queues<T, F>);

/// A round is `before`, `timed` and `after`. Only `timed` counts, and does [`ROUND`] operations.
struct Row<T: Wiring, F: Flavor> {
    qps: usize,
    before: Part<T, F>,
    timed: Part<T, F>,
    after: Part<T, F>,
}

impl<T: Wiring, F: Flavor> Row<T, F> {
    fn named(name: &str) -> Option<Self> {
        let posting = |timed, after| Self {
            qps: 1,
            before: |_| (),
            timed,
            after,
        };
        let polling = |qps, timed| Self {
            qps,
            before: Queues::fill_cq,
            timed,
            after: |_| (),
        };
        Some(match name {
            "write" => posting(Queues::post_writes, Queues::retire_sends),
            "inline" => posting(Queues::post_inline, Queues::retire_sends),
            "batch" => posting(Queues::post_batches, Queues::retire_sends),
            "receive" => posting(Queues::post_receives, Queues::retire_receives),
            "poll-1" => polling(1, Queues::poll_singly),
            "poll-16" => polling(1, Queues::poll_batches),
            "empty" => posting(Queues::poll_empty, |_| ()),
            "qps-100" => polling(100, Queues::poll_batches),
            "qps-1000" => polling(1000, Queues::poll_batches),
            _ => return None,
        })
    }

    fn run(&self, rounds: usize) -> uverbs::Result<Vec<f64>> {
        let mut queues = Queues::new(self.qps)?;
        let mut round = |counts: bool| {
            (self.before)(&mut queues);
            let mut work = || (self.timed)(&mut queues);
            let start = Instant::now();
            if counts {
                counted_part(&mut work)
            } else {
                work()
            }
            let elapsed = start.elapsed();
            (self.after)(&mut queues);
            elapsed.as_nanos() as f64 / ROUND as f64
        };
        (0..WARM_UP_ROUNDS).for_each(|_| _ = round(false));
        let times = (0..rounds).map(|_| round(true)).collect();
        end_of_row();
        Ok(times)
    }
}

/// Callgrind counts what runs inside this function,
#[unsafe(no_mangle)]
#[inline(never)]
fn counted_part(work: &mut dyn FnMut()) {
    work();
    black_box(());
}

/// and writes its count after this one.
#[unsafe(no_mangle)]
#[inline(never)]
fn end_of_row() {
    black_box(());
}

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn run<F: Flavor>(rounds: &str, names: &[String]) -> Outcome {
    match Device::first()?.driver() {
        "efa" => run_on::<Srd, F>(rounds, names),
        _ => run_on::<Rc, F>(rounds, names),
    }
}

fn run_on<T: Wiring, F: Flavor>(rounds: &str, names: &[String]) -> Outcome {
    for name in names {
        let row = Row::<T, F>::named(name).ok_or_else(|| format!("there is no row {name:?}"))?;
        let times = row.run(rounds.parse()?)?;
        let times: Vec<_> = times.iter().map(|time| format!("{time:.3}")).collect();
        println!("{name} {}", times.join(" "));
    }
    Ok(())
}

fn main() {
    let outcome = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [level, rounds, names @ ..] if level == "raw" => run::<Unbuffered>(rounds, names),
        [level, rounds, names @ ..] if level == "safe" => run::<Buffered>(rounds, names),
        _ => Err("usage: data-path raw|safe ROUNDS ROW...".into()),
    };
    if let Err(error) = outcome {
        eprintln!("data-path: {error}");
        process::exit(1);
    }
}
