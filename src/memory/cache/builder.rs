//! A cache's settings, and what the environment has to say about them.

use super::MrCache;
use super::monitor::Monitor;
use super::state::State;
use crate::sys::env::Variable;
use crate::sys::memlock;
use crate::{Error, ErrorKind, ProtectionDomain, Result};

const DEFAULT_MAX_BYTES: usize = 1 << 30;
const DEFAULT_MAX_ENTRIES: u32 = 4096;

/// How a cache learns that memory it has registered is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Invalidation {
    /// From the kernel, through userfaultfd. A hit costs one system call.
    #[default]
    Monitored,
    /// From [`MrCache::invalidate`] alone. A hit costs no system call, and any kind of memory is
    /// cached; but after a call is forgotten, the adapter uses pages that the process has lost.
    Explicit,
}

/// Configures an [`MrCache`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MrCacheBuilder {
    pd: ProtectionDomain,
    max_bytes: usize,
    max_entries: u32,
    invalidation: Invalidation,
}

impl MrCacheBuilder {
    pub(super) fn new(pd: &ProtectionDomain) -> Self {
        let share = memlock::enforced_limit().and_then(|limit| usize::try_from(limit / 2).ok());
        Self {
            pd: pd.clone(),
            max_bytes: share.unwrap_or(usize::MAX).min(DEFAULT_MAX_BYTES),
            max_entries: DEFAULT_MAX_ENTRIES,
            invalidation: Invalidation::default(),
        }
    }

    /// The most bytes to keep registered. The default is 1 GiB, or half of the locked-memory limit
    /// if that is less.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// The most registrations to keep. The default is 4,096.
    pub fn max_entries(mut self, entries: u32) -> Self {
        self.max_entries = entries;
        self
    }

    /// How the cache learns that memory is gone.
    pub fn invalidation(mut self, invalidation: Invalidation) -> Self {
        self.invalidation = invalidation;
        self
    }

    /// Makes the cache. One that can't work is made all the same, [switched
    /// off](MrCache::disabled_reason). Fails only if `UVERBS_MR_CACHE` has a wrong value.
    pub fn build(self) -> Result<MrCache> {
        let monitor = match self.invalidation {
            _ if VARIABLE.read()? == Some(false) => Err(Error::new(
                ErrorKind::Unsupported,
                "UVERBS_MR_CACHE=0 switches the cache off",
            )),
            Invalidation::Monitored => Monitor::get().map(Some),
            Invalidation::Explicit => Ok(None),
        };
        let disabled = monitor.as_ref().err().cloned();
        let state = State::new(
            monitor.unwrap_or_default(),
            self.max_bytes,
            self.max_entries,
        );
        Ok(MrCache::assemble(
            self.pd,
            state,
            self.invalidation,
            disabled,
        ))
    }
}

const VARIABLE: Variable<bool> = Variable {
    name: "UVERBS_MR_CACHE",
    named: &[],
    on: true,
    off: false,
};
