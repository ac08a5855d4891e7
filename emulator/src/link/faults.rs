//! Seeded faults, applied to packets as they leave a port.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::frame::Frame;

/// How long a packet waits for another to overtake it.
const OVERTAKING_TIME: Duration = Duration::from_millis(1);

/// The longest delay. It keeps the clock arithmetic in range.
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What goes wrong with the packets that a port sends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The seed of the choices.
    pub seed: u64,
    /// The share of packets lost, from 0 to 1.
    pub loss: f64,
    /// The share of packets sent twice.
    pub duplication: f64,
    /// The share of packets that later ones overtake.
    pub reordering: f64,
    /// How long every packet is held back.
    pub delay: Duration,
    /// How many more packets get out before all are lost, as when the sender dies.
    pub silent_after: Option<u64>,
}

/// Applies [`Faults`] to a stream of packets. The same seed gives the n-th packet the same fate.
#[derive(Debug)]
pub struct Injector {
    faults: Faults,
    random: fastrand::Rng,
    /// Packets that the next one will overtake, and until when they wait for it.
    held: Vec<(Instant, Frame)>,
    /// Packets on their way, and when they arrive.
    delayed: VecDeque<(Instant, Frame)>,
}

impl Injector {
    /// An injector of these faults.
    pub fn new(faults: Faults) -> Self {
        let random = fastrand::Rng::with_seed(faults.seed);
        Self {
            faults,
            random,
            held: Vec::new(),
            delayed: VecDeque::new(),
        }
    }

    /// Changes the faults. Packets on their way stay so.
    pub fn set(&mut self, faults: Faults) {
        self.faults = faults;
        self.random.seed(faults.seed);
    }

    /// Whether every packet passes untouched.
    pub(super) fn is_idle(&self) -> bool {
        let seed = self.faults.seed;
        let none = Faults {
            seed,
            ..Faults::default()
        };
        self.faults == none && self.deadline().is_none()
    }

    /// Takes the packets sent at `now`, and returns those that arrive by then.
    pub fn pass(&mut self, frames: Vec<Frame>, now: Instant) -> Vec<Frame> {
        if self.is_idle() {
            return frames;
        }
        let arrival = now + self.faults.delay.min(LONGEST_DELAY);
        if self.held.first().is_some_and(|(until, _)| *until <= now) {
            self.release(arrival);
        }
        for frame in frames {
            match &mut self.faults.silent_after {
                Some(0) => break,
                Some(left) => *left -= 1,
                None => {}
            }
            let Faults {
                loss,
                duplication,
                reordering,
                ..
            } = self.faults;
            let [lost, doubled, overtaken] =
                [loss, duplication, reordering].map(|share| self.random.f64() < share);
            if lost {
                continue;
            }
            if doubled {
                self.delayed.push_back((arrival, frame.clone()));
            }
            if overtaken {
                self.held.push((now + OVERTAKING_TIME, frame));
            } else {
                self.delayed.push_back((arrival, frame));
                self.release(arrival);
            }
        }
        let due = self
            .delayed
            .iter()
            .take_while(|(time, _)| *time <= now)
            .count();
        self.delayed.drain(..due).map(|(_, frame)| frame).collect()
    }

    /// When [`pass`](Self::pass) must be called even if nothing is sent.
    pub fn deadline(&self) -> Option<Instant> {
        self.held
            .first()
            .into_iter()
            .chain(self.delayed.front())
            .map(|(time, _)| *time)
            .min()
    }

    fn release(&mut self, arrival: Instant) {
        self.delayed
            .extend(self.held.drain(..).rev().map(|(_, frame)| (arrival, frame)));
    }
}
