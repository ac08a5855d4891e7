//! The ioctl and netlink codecs: known bytes, each refusal, and the fuzz targets' properties.

mod decoder;
mod ioctl;
mod netlink;
mod replies;
mod round_trip;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Checks `property` on each seed, and on seeds with a few bytes changed or their end cut off.
fn mutate(seeds: Vec<Vec<u8>>, property: fn(&[u8])) {
    seeds.iter().for_each(|seed| property(seed));
    let config = Config {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let changes = vec(any::<(Index, u8)>(), 1..6);
    let inputs = (
        select(seeds),
        changes,
        proptest::option::weighted(0.2, any::<Index>()),
    );
    let outcome = TestRunner::new(config).run(&inputs, |(mut bytes, changes, cut)| {
        for (place, value) in changes {
            *place.get_mut(&mut bytes) = value;
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        property(&bytes);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn every_command_survives_a_round_trip() {
    mutate(round_trip::seeds(), round_trip::check);
}

#[test]
fn what_the_decoder_accepts_is_well_formed() {
    mutate(decoder::seeds(), decoder::check);
}

#[test]
fn netlink_answers_come_from_their_datagram() {
    mutate(replies::seeds(), replies::check);
}
