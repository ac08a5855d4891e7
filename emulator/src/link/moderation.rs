//! Event moderation: after a completion event, other processes' messages wait in their lanes until
//! the program has polled its CQ empty.
//!
//! Some programs, `ibv_rc_pingpong -e -t` for one, fail at an event that finds the CQ empty. That
//! happens when a second completion comes while they handle the first. An adapter's answer takes
//! longer than those few instructions, but a device's thread can preempt them.

use std::time::{Duration, Instant};

/// How long a message waits at most.
const PATIENCE: Duration = Duration::from_millis(10);

/// A program that lets so many waits run out doesn't poll until empty, and is not waited for again.
const MAX_EXPIRIES: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct Moderation {
    /// The count of empty polls at the last event, and since when a message has waited.
    event: Option<(u32, Option<Instant>)>,
    expiries: u8,
}

impl Moderation {
    pub(super) fn note_event(&mut self, empty_polls: u32) {
        self.event = (self.expiries < MAX_EXPIRIES).then_some((empty_polls, None));
    }

    /// Whether a message that may bring a completion has to wait.
    pub(super) fn holds(&mut self, empty_polls: u32, now: Instant) -> bool {
        match &mut self.event {
            Some((at_event, since)) if *at_event == empty_polls => {
                if now < *since.get_or_insert(now) + PATIENCE {
                    return true;
                }
                self.expiries += 1;
            }
            _ => {}
        }
        self.event = None;
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_wait_for_an_empty_poll_unless_the_program_never_makes_one() {
        let (mut moderation, now) = (Moderation::default(), Instant::now());
        moderation.note_event(1);
        assert!(moderation.holds(1, now) && !moderation.holds(2, now));
        for _ in 0..MAX_EXPIRIES {
            moderation.note_event(2);
            assert!(moderation.holds(2, now) && !moderation.holds(2, now + PATIENCE));
        }
        moderation.note_event(2);
        assert!(!moderation.holds(2, now));
    }
}
