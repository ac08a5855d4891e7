//! Event moderation: after a completion event, other processes' messages wait in their lanes until
//! the program has polled its CQ empty.
//!
//! Some programs, `ibv_rc_pingpong -e -t` for one, fail at an event that finds the CQ empty. That
//! happens when a second completion comes while they handle the first. An adapter's answer takes
//! longer than those few instructions, but a device's thread can preempt them.

use std::time::{Duration, Instant};

/// How long a message waits for the program to take up the event, and then for its empty poll.
const WAKING_TIME: Duration = Duration::from_millis(100);
const POLLING_TIME: Duration = Duration::from_millis(10);

/// A program that lets so many waits run out doesn't poll until empty, and is not waited for again.
const MAX_EXPIRIES: u8 = 3;

#[derive(Debug)]
struct Event {
    /// The count of empty polls when it was raised.
    empty_polls: u32,
    patience: Duration,
    /// Since when a message has waited.
    since: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Moderation {
    event: Option<Event>,
    expiries: u8,
}

impl Moderation {
    pub(super) fn note_event(&mut self, empty_polls: u32) {
        self.event = (self.expiries < MAX_EXPIRIES).then_some(Event {
            empty_polls,
            patience: WAKING_TIME,
            since: None,
        });
    }

    pub(super) fn note_arming(&mut self) {
        if let Some(event) = self.event.as_mut().filter(|it| it.patience == WAKING_TIME) {
            (event.patience, event.since) = (POLLING_TIME, None);
        }
    }

    /// Whether a message that may bring a completion has to wait.
    pub(super) fn holds(&mut self, empty_polls: u32, now: Instant) -> bool {
        if let Some(event) = &mut self.event
            && event.empty_polls == empty_polls
        {
            if now < *event.since.get_or_insert(now) + event.patience {
                return true;
            }
            self.expiries += 1;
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
            assert!(moderation.holds(2, now) && moderation.holds(2, now + POLLING_TIME));
            moderation.note_arming();
            assert!(moderation.holds(2, now) && !moderation.holds(2, now + POLLING_TIME));
        }
        moderation.note_event(2);
        assert!(!moderation.holds(2, now));
    }
}
