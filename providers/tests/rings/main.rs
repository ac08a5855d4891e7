//! The providers through their contract, against a stand-in for the kernel and the adapter.

mod fast;
mod hostile;
mod mthca;

use fastrand::Rng;
use hostile::{DRIVERS, run, seeds};
use uverbs_providers::Error;

#[test]
fn arbitrary_cqes_are_harmless() {
    let mut rng = Rng::with_seed(1);
    let mut polled = [0; DRIVERS.len()];
    for mut input in seeds() {
        for _ in 0..50 {
            polled[usize::from(input[0])] += run(&input).unwrap();
            for _ in 0..200 {
                let place = rng.usize(7..input.len());
                input[place] = input[rng.usize(7..input.len())];
            }
        }
    }
    assert!(polled.iter().all(|count| *count > 100), "{polled:?}");
}

#[test]
fn an_absurd_answer_of_the_kernel_is_refused_or_harmless() {
    let mut refused = [0; DRIVERS.len()];
    // One seed for each driver without an SRQ, and one with.
    for mut input in seeds().into_iter().filter(|seed| seed[1] % 2 == 0) {
        input.truncate(200);
        for place in 0..48 {
            for value in [0, 1, 33, 1 << 24, u32::MAX] {
                input[2] = place;
                input[3..7].copy_from_slice(&value.to_le_bytes());
                if let Err(Error::Malformed { .. }) = run(&input) {
                    refused[usize::from(input[0])] += 1;
                }
            }
        }
    }
    assert!(refused.iter().all(|count| *count > 0), "{refused:?}");
}

#[test]
fn input_that_ends_early_is_no_finding() {
    let seed = &seeds()[0];
    (0..12).for_each(|length| hostile::check(&seed[..length]));
    assert!(run(&seed[..6]).is_err());
}
