//! Which send requests get a CQE.

use std::ops::Range;

use uverbs_providers::SendFlags;

use crate::Level;
use crate::slots::Producer;

#[derive(Debug)]
pub(super) struct Signaling {
    /// The flags that every request gets.
    forced: SendFlags,
    /// The numbers of the latest run of requests that asked for no CQE.
    unreported: Range<u32>,
}

/// What was decided for one request.
pub(super) struct Signal {
    /// For the adapter.
    pub(super) flags: SendFlags,
    /// Whether the caller wants the completion.
    pub(super) wanted: bool,
    unreported: Option<Range<u32>>,
}

impl Signaling {
    /// With `all`, every request asks for a completion.
    pub(super) fn new(all: bool) -> Self {
        let mut forced = SendFlags::empty();
        forced.set(SendFlags::SIGNALED, all);
        Self {
            forced,
            unreported: 0..0,
        }
    }

    /// Decides for the next request of `slots`, which has these `flags`.
    #[inline(always)]
    pub(super) fn decide<L: Level, E>(&self, mut flags: SendFlags, slots: &Producer<E>) -> Signal {
        // Only this bit, so that the compiler knows the others.
        flags |= self.forced & SendFlags::SIGNALED;
        let wanted = flags.contains(SendFlags::SIGNALED);
        let mut unreported = None;
        if L::HOLDS_BUFFERS && !wanted {
            let (number, run) = (slots.next(), &self.unreported);
            let first = if run.end == number { run.start } else { number };
            let after = number.wrapping_add(1);
            // Without a CQE, a queue full of unsignalled requests would never empty.
            match after.wrapping_sub(first) >= slots.depth() {
                true => flags |= SendFlags::SIGNALED,
                false => unreported = Some(first..after),
            }
        }
        Signal {
            flags,
            wanted,
            unreported,
        }
    }

    /// Notes that the request was staged.
    #[inline(always)]
    pub(super) fn note(&mut self, signal: Signal) {
        if let Some(run) = signal.unreported {
            self.unreported = run;
        }
    }

    pub(super) fn reset(&mut self) {
        self.unreported = 0..0;
    }
}
