//! The adapter's free-running clock, and the pages through which a process reads it.

use rustix::param::page_size;
use rustix::time::{ClockId, clock_gettime};
use uverbs_abi::mlx5::command::ClockInfo;
use zerocopy::IntoBytes;

use crate::memory::Pinned;
use crate::{Mapping, Result};

/// Not one, so that a program that takes cycles for nanoseconds is found out.
const NANOSECONDS_PER_CYCLE: u64 = 4;
pub(crate) const CLOCK_KHZ: u64 = 1_000_000 / NANOSECONDS_PER_CYCLE;
pub(crate) const CLOCK_MASK: u64 = u64::MAX >> 1;
/// Where the big-endian counter lies in its page.
pub(super) const COUNTER_OFFSET: usize = 0;

fn nanoseconds(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec as u64
}

#[derive(Debug)]
pub(super) struct Clock {
    pub counter_page: Mapping,
    pub info_page: Mapping,
    counter: Pinned,
}

impl Clock {
    pub(super) fn new() -> Result<Self> {
        let counter_page = Mapping::anonymous(page_size())?;
        let clock = Self {
            counter: Pinned::of(&counter_page),
            counter_page,
            info_page: Mapping::anonymous(page_size())?,
        };
        let info = ClockInfo {
            cycles: clock.tick(),
            nsec: nanoseconds(ClockId::Realtime),
            mult: NANOSECONDS_PER_CYCLE as u32,
            mask: CLOCK_MASK,
            ..ClockInfo::default()
        };
        Pinned::of(&clock.info_page).write(0, info.as_bytes());
        Ok(clock)
    }

    /// The time in cycles. A page can't count by itself, so this brings it up to date.
    pub(super) fn tick(&self) -> u64 {
        let cycles = nanoseconds(ClockId::Monotonic) / NANOSECONDS_PER_CYCLE;
        self.counter.write(COUNTER_OFFSET, &cycles.to_be_bytes());
        cycles
    }
}
