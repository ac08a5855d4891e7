//! The locked-memory limit, which is what most first registrations run into.

use std::cell::Cell;
use std::fs;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::{Error, ErrorKind};

/// `RLIMIT_MEMLOCK`, unless it is infinite or the process is exempt.
pub(crate) fn enforced_limit() -> Option<u64> {
    let exempt =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !exempt)
}

/// Names the limit and its cures, if it can be why pinning `needed` bytes failed with `error`.
///
/// Capabilities are no guide here: root in a user namespace has them, and is limited all the same.
pub(crate) fn explain(error: Error, needed: usize) -> Error {
    let (Some(errno), Some(limit)) = (error.raw_os_error(), getrlimit(Resource::Memlock).current)
    else {
        return error;
    };
    if !(errno == libc::ENOMEM || errno == libc::EPERM && limit == 0) {
        return error;
    }
    let pinned = pinned_bytes().map_or_else(String::new, |bytes| {
        format!(", with {bytes} pinned already")
    });
    Error::new(
        ErrorKind::OutOfResources,
        format!(
            "{error}; {needed} bytes must be pinned, and the locked-memory limit (memlock) is \
             {limit} bytes{pinned}: raise it with `ulimit -l unlimited`, Docker's \
             `--ulimit memlock=-1` or systemd's `LimitMEMLOCK=infinity`"
        ),
    )
    .with_errno(errno)
}

thread_local! {
    /// The ring memory that providers have asked for on this thread.
    static RING_BYTES: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn count_ring(len: usize) {
    RING_BYTES.set(RING_BYTES.get().saturating_add(len));
}

/// Runs a provider's `make`, and [`explain`]s its failure by the rings that it had allocated.
pub(crate) fn pinning_rings<T>(
    make: impl FnOnce() -> uverbs_providers::Result<T>,
) -> uverbs_providers::Result<T> {
    RING_BYTES.set(0);
    make().map_err(|error| match (error, RING_BYTES.get()) {
        (error @ uverbs_providers::Error::Host(_), needed @ 1..) => {
            explain(error.into(), needed).into()
        }
        (error, _) => error,
    })
}

fn pinned_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmPin:"))?;
    let kibibytes: u64 = line.strip_suffix("kB")?.trim().parse().ok()?;
    kibibytes.checked_mul(1024)
}
