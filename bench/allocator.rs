//! `cargo bench -p uverbs-bench --bench allocator`: a buffer from an `Allocator` beside one from
//! `alloc_buf`, on the first device or else on an emulated mlx5.
//!
//! Each step drops one live buffer, picked at random, and makes one of a random size. Both ways take
//! the same steps in alternate rounds; the fastest round counts. No buffer's bytes are touched.

use std::hint::black_box;
use std::time::Instant;

use uverbs::emulator::{Emulator, Model};
use uverbs::memory::BufMut;
use uverbs::{Device, Result};

const ROUNDS: usize = 21;
const STEPS: usize = 4000;

/// Nanoseconds for each step, which is the buffer to replace and its new size.
fn time(
    live: &mut [Option<BufMut>],
    steps: &[(usize, usize)],
    alloc: impl Fn(usize) -> Result<BufMut>,
) -> Result<f64> {
    let start = Instant::now();
    for &(index, len) in steps {
        live[index] = None;
        live[index] = Some(black_box(alloc(len)?));
    }
    Ok(start.elapsed().as_secs_f64() * 1e9 / steps.len() as f64)
}

fn main() -> Result<()> {
    let device = Device::first().or_else(|_| Emulator::new(Model::Mlx5).map(|it| it.device()))?;
    let pd = device.open()?.alloc_pd()?;
    println!("On {}:\n", device.name());
    println!(
        "| Live buffers | Sizes | `alloc_buf`, ns | `Allocator`, ns | Ratio |\n|--:|---|--:|--:|--:|"
    );
    for (count, sizes) in [(1, 12..=12), (1000, 6..=16), (100, 12..=20)] {
        let allocator = pd.allocator(1 << 30);
        let [mut ours, mut theirs] = [(); 2].map(|()| (0..count).map(|_| None).collect::<Vec<_>>());
        let (mut random, mut least) = (fastrand::Rng::with_seed(1), [f64::INFINITY; 2]);
        for _ in 0..ROUNDS {
            // Evenly spread over the powers of two.
            let mut size = || {
                (*sizes.start() as f64 + random.f64() * (sizes.end() - sizes.start()) as f64).exp2()
                    as usize
            };
            let lengths: Vec<_> = (0..STEPS).map(|_| size()).collect();
            let steps: Vec<_> = lengths
                .into_iter()
                .map(|len| (random.usize(..count), len))
                .collect();
            least[0] = least[0].min(time(&mut theirs, &steps, |len| pd.alloc_buf(len))?);
            least[1] = least[1].min(time(&mut ours, &steps, |len| allocator.alloc(len))?);
        }
        let ([plain, ours], [from, to]) = (
            least,
            [sizes.start(), sizes.end()].map(|bits| 1_usize << bits),
        );
        println!(
            "| {count} | {from} to {to} | {plain:.0} | {ours:.1} | {:.0} |",
            plain / ours
        );
    }
    Ok(())
}
