//! What a responder remembers of a flow, so that a repeated packet takes effect only once.

use std::cmp::Ordering;

use super::packet::Outcome;

/// How far a flow's newest packet may be ahead of its oldest unanswered one.
pub(super) const WINDOW: usize = 16;

/// What is known of a sequence number.
pub(super) enum Recall {
    New,
    Repeated(Outcome),
    /// The requester has had its answer, or given up.
    Stale,
}

/// The newest sequence number for each place in the window, with its outcome.
#[derive(Debug, Default)]
pub(super) struct History([Option<(u64, Outcome)>; WINDOW]);

fn place(sequence: u64) -> usize {
    (sequence % WINDOW as u64) as usize
}

impl History {
    pub(super) fn recall(&self, sequence: u64) -> Recall {
        let Some((known, outcome)) = self.0[place(sequence)] else {
            return Recall::New;
        };
        match sequence.cmp(&known) {
            Ordering::Greater => Recall::New,
            Ordering::Equal => Recall::Repeated(outcome),
            Ordering::Less => Recall::Stale,
        }
    }

    pub(super) fn note(&mut self, sequence: u64, outcome: Outcome) {
        self.0[place(sequence)] = Some((sequence, outcome));
    }
}
