//! `cargo bench -p uverbs-bench --bench memory`: a hit in the registration cache beside one in UCX's, and how hits
//! and the fork tree scale. It needs a C compiler and libucx-dev.
//!
//! Each region is one page, with a page between it and the next. Both caches look up the same
//! regions in the same order, in alternate rounds on one CPU; the fastest round counts.

use std::error::Error;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use rustix::param::page_size;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use uverbs::emulator::{Emulator, Model};
use uverbs::internal::ForkTree;
use uverbs::memory::{ForkMode, Invalidation, MrCache, set_fork_mode};
use zerocopy::IntoBytes;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SIZES: [u32; 3] = [1, 3_000, 30_000];
const ROUNDS: usize = 41;
const LOOKUPS: usize = 30_000;
const PEER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/rcache");

/// The C program that times UCX.
struct Peer {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    fn build() -> Result<()> {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/memory/rcache.c");
        let status = Command::new("cc")
            .args(["-O2", source, "-o", PEER, "-lucs"])
            .status()?;
        Ok(status
            .success()
            .then_some(())
            .ok_or("cannot build the peer: install libucx-dev")?)
    }

    fn start(regions: u32) -> Result<Self> {
        let mut process = Command::new(PEER)
            .args([regions.to_string(), LOOKUPS.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(process.stdout.take().ok_or("no pipe")?);
        Ok(Self { process, answers })
    }

    fn time(&mut self, order: &[u32]) -> Result<f64> {
        self.process
            .stdin
            .as_mut()
            .ok_or("no pipe")?
            .write_all(order.as_bytes())?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        Ok(answer.trim().parse()?)
    }

    fn finish(mut self) -> Result<()> {
        Ok(self
            .process
            .wait()?
            .success()
            .then_some(())
            .ok_or("UCX missed")?)
    }
}

/// Nanoseconds for each of `order`.
fn time(order: &[u32], mut operation: impl FnMut(usize)) -> f64 {
    let start = Instant::now();
    order.iter().for_each(|&region| operation(region as usize));
    start.elapsed().as_secs_f64() * 1e9 / order.len() as f64
}

/// The least time that `round` gives. The first round warms the processor's caches for the second.
fn warm(mut round: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(round()?.min(round()?))
}

/// The time of a hit in UCX, of ours with each invalidation, and of the fork tree's own work.
fn measure(regions: u32) -> Result<[f64; 4]> {
    let (page, count) = (page_size(), regions as usize);
    let memory = memmap2::MmapMut::map_anon(count * 2 * page)?;
    let region = |number: usize| &memory[number * 2 * page..][..page];
    let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
    let filled = |invalidation| -> Result<MrCache> {
        let cache = MrCache::builder(&pd)
            .invalidation(invalidation)
            .max_entries(regions)
            .max_bytes(usize::MAX)
            .build()?;
        (0..count).try_for_each(|number| cache.lease(region(number)).map(drop))?;
        Ok(cache)
    };
    let caches = [
        filled(Invalidation::Explicit)?,
        filled(Invalidation::Monitored)?,
    ];

    let mut tree = ForkTree::default();
    let pages = |first: usize| first * page..(first + 1) * page;
    for number in 0..count {
        let _ = tree.mark(pages(number * 4), |_, _| Ok(()));
    }

    let mut random = fastrand::Rng::with_seed(1);
    let (mut peer, mut least) = (Peer::start(regions)?, [f64::INFINITY; 4]);
    for _ in 0..ROUNDS {
        let order: Vec<_> = (0..LOOKUPS).map(|_| random.u32(..regions)).collect();
        let hits = |cache: &MrCache| {
            warm(|| {
                Ok(time(&order, |number| {
                    drop(black_box(cache.lease(region(number))))
                }))
            })
        };
        let mut mark_and_unmark = |number| {
            let _ = tree.mark(pages(number * 4 + 2), |_, _| Ok(()));
            tree.unmark(pages(number * 4 + 2), |_, _| Ok(()));
        };
        let times = [
            warm(|| peer.time(&order))?,
            hits(&caches[0])?,
            hits(&caches[1])?,
            warm(|| Ok(time(&order, &mut mark_and_unmark)))?,
        ];
        least = std::array::from_fn(|row| least[row].min(times[row]));
    }
    peer.finish()?;
    for (row, cache) in (1..).zip(&caches) {
        if cache.stats().misses != u64::from(regions) {
            eprintln!("a cache missed: {cache:?}");
            least[row] = f64::NAN;
        }
    }
    Ok(least)
}

fn main() -> Result<()> {
    Peer::build()?;
    set_fork_mode(ForkMode::Never)?;
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu)?;

    let [one, few, many] = SIZES.map(measure);
    let (one, few, many) = (one?, few?, many?);
    println!(
        "| Nanoseconds | 1 region | 3,000 | 30,000 | 30,000 over 3,000 |\n|---|--:|--:|--:|--:|"
    );
    let titles = [
        "UCX hit",
        "Hit, explicit",
        "Hit, monitored",
        "Fork tree, mark and unmark",
    ];
    for (row, title) in titles.into_iter().enumerate() {
        let (one, few, many) = (one[row], few[row], many[row]);
        println!(
            "| {title} | {one:.1} | {few:.1} | {many:.1} | {:.2} |",
            many / few
        );
    }
    let [one, few, many] = [one, few, many].map(|times| times[1] / times[0]);
    println!("| **Explicit over UCX** | {one:.2} | {few:.2} | {many:.2} | |");
    Ok(())
}
