//! The adapter's cycle counter, and the kernel's factors that turn cycles into time.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering, fence};

use uverbs_abi::mlx5::command::{AllocContextResponse, ClockInfo, ContextFeatures};
use uverbs_abi::mlx5::mmap::Command;

use super::context::Device;
use crate::{Error, Pages, Protection, Result};

const NO_CLOCK: Error = Error::Unsupported("reading the adapter's clock");

/// The only layout of the page of factors.
const INFO_VERSION: u16 = 0;
/// How often to read that page before giving up on a kernel that is always updating it.
const ATTEMPTS: usize = 1 << 20;

/// Each page is mapped when it is first read, which most programs never do.
#[derive(Debug)]
pub(super) struct ClockPages {
    counter_offset: Option<u64>,
    has_info: bool,
    counter: OnceLock<Pages>,
    info: OnceLock<Pages>,
}

impl ClockPages {
    pub(super) fn new(response: &AllocContextResponse) -> Self {
        let has_counter = (response.comp_mask).contains(ContextFeatures::CORE_CLOCK_OFFSET);
        Self {
            counter_offset: has_counter.then_some(response.hca_core_clock_offset),
            has_info: response.clock_info_versions & 1 << INFO_VERSION != 0,
            counter: OnceLock::new(),
            info: OnceLock::new(),
        }
    }
}

impl Device {
    fn map_once<'a>(
        &self,
        page: &'a OnceLock<Pages>,
        what: Command,
        index: u16,
    ) -> Result<&'a Pages> {
        if let Some(page) = page.get() {
            return Ok(page);
        }
        let (host, size) = (&self.context.host, self.context.host.page_size());
        let mapped = host.map(what.offset(index, size), size, Protection::Read)?;
        Ok(page.get_or_init(|| mapped))
    }

    /// The counter's two big-endian halves, the high one first.
    pub fn clock_counter(&self) -> Result<NonNull<u32>> {
        let offset = self.clock.counter_offset.ok_or(NO_CLOCK)?;
        let page = self.map_once(&self.clock.counter, Command::CoreClock, 0)?;
        page.array(offset as usize % page.size(), 2)
            .ok_or(Error::Malformed {
                what: "the clock's offset",
                value: offset,
            })
    }

    pub(super) fn cycles(&self) -> Result<u64> {
        let halves = self.clock_counter()?;
        // SAFETY: both halves are aligned words of a readable mapping that `self` keeps.
        let read = |half| u32::from_be(unsafe { halves.add(half).read_volatile() });
        let (high, low, high_again) = (read(0), read(1), read(0));
        // If the low half wrapped meanwhile, it is now far from wrapping again.
        let low = if high == high_again { low } else { read(1) };
        Ok(u64::from(high_again) << u32::BITS | u64::from(low))
    }

    /// The factors, all from one update. The page begins with a sequence lock.
    pub fn clock_info(&self) -> Result<ClockInfo> {
        if !self.clock.has_info {
            return Err(NO_CLOCK);
        }
        let page = self.map_once(&self.clock.info, Command::ClockInfo, INFO_VERSION)?;
        let shared = page.array::<ClockInfo>(0, 1).ok_or(NO_CLOCK)?;
        // SAFETY: the mapping is readable and `self` keeps it. Any bytes are valid factors.
        let sequence = || unsafe { shared.cast::<u32>().read_volatile() };
        for _ in 0..ATTEMPTS {
            let before = sequence();
            fence(Ordering::Acquire);
            // SAFETY: as above.
            let info = unsafe { shared.read_volatile() };
            fence(Ordering::Acquire);
            if before.is_multiple_of(2) && sequence() == before {
                return Ok(info);
            }
            std::hint::spin_loop();
        }
        Err(Error::Malformed {
            what: "the sequence number of the clock's factors",
            value: sequence().into(),
        })
    }
}
