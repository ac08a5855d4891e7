//! The adapter's free-running clock, and the page through which a process reads it.

use rustix::param::page_size;
use rustix::time::{ClockId, clock_gettime};

use crate::memory::Pinned;
use crate::{Mapping, Result};

/// Not one, so that a program that takes cycles for nanoseconds is found out.
pub(crate) const NANOSECONDS_PER_CYCLE: u64 = 4;
/// The clock's frequency.
pub const CLOCK_KHZ: u64 = 1_000_000 / NANOSECONDS_PER_CYCLE;
/// The bits of a timestamp that count.
pub const CLOCK_MASK: u64 = u64::MAX >> 1;
/// Where the big-endian counter lies in its page.
pub(crate) const COUNTER_OFFSET: usize = 0;

pub(crate) fn nanoseconds(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec as u64
}

/// The clock that stamps completions.
#[derive(Debug)]
pub struct Clock {
    pub(crate) counter_page: Mapping,
    counter: Pinned,
}

impl Clock {
    /// A clock with a page of its own.
    pub fn new() -> Result<Self> {
        let counter_page = Mapping::anonymous(page_size())?;
        Ok(Self {
            counter: Pinned::of(&counter_page),
            counter_page,
        })
    }

    /// The time in cycles. A page can't count by itself, so this brings it up to date.
    pub fn tick(&self) -> u64 {
        let cycles = nanoseconds(ClockId::Monotonic) / NANOSECONDS_PER_CYCLE;
        self.counter.write(COUNTER_OFFSET, &cycles.to_be_bytes());
        cycles
    }
}
