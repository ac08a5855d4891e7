//! What goes wrong with packets.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

const MAX_DELAY: Duration = Duration::from_secs(3600);

/// What goes wrong with the packets that a device sends. By default, nothing.
///
/// Each share is the chance, from 0 to 1, that a packet is struck.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Faults(pub(super) uverbs_emulator::Faults);

impl Faults {
    /// No faults yet. The same seed strikes the same places in the sequence of packets.
    pub fn seeded(seed: u64) -> Self {
        Self(uverbs_emulator::Faults {
            seed,
            ..Default::default()
        })
    }

    /// Loses this share of packets.
    pub fn loss(mut self, share: f64) -> Self {
        self.0.loss = share;
        self
    }

    /// Sends this share twice.
    pub fn duplication(mut self, share: f64) -> Self {
        self.0.duplication = share;
        self
    }

    /// Lets later packets overtake this share.
    pub fn reordering(mut self, share: f64) -> Self {
        self.0.reordering = share;
        self
    }

    /// Holds every packet back for this long.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.0.delay = delay;
        self
    }

    pub(super) fn reseeded(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    pub(super) fn checked(self) -> Result<uverbs_emulator::Faults> {
        let invalid = |message| Err(Error::new(ErrorKind::InvalidInput, message));
        let faults = self.0;
        for (name, share) in [
            ("loss", faults.loss),
            ("duplication", faults.duplication),
            ("reordering", faults.reordering),
        ] {
            if !(0.0..=1.0).contains(&share) {
                return invalid(format!(
                    "the share of {name} is {share}, but must be from 0 to 1"
                ));
            }
        }
        if faults.delay > MAX_DELAY {
            return invalid(format!(
                "the delay is {:?}, but the limit is an hour",
                faults.delay
            ));
        }
        Ok(faults)
    }
}
