//! Waiting for a descriptor in a tokio runtime.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::{io, mem};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime;
use tokio::task::coop;

use super::{Epoch, lock};
use crate::{Error, ErrorKind, Result};

pub(crate) type Watched = Arc<AsyncFd<OwnedFd>>;

/// One descriptor's entry in the reactor of the runtime that awaited it last. Clones share it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Registration(Arc<Mutex<Option<Entry>>>);

#[derive(Debug)]
struct Entry {
    fd: Watched,
    runtime: runtime::Id,
    epoch: Epoch,
}

impl Registration {
    /// Registers a duplicate of `source`, unless the current runtime has one.
    pub(crate) fn get(&self, source: &impl AsFd) -> Result<Watched> {
        let runtime = runtime::Handle::try_current()
            .map_err(|cause| Error::new(ErrorKind::InvalidState, cause.to_string()))?
            .id();
        let mut entry = lock(&self.0);
        if let Some(entry) = entry.as_ref().filter(|entry| entry.runtime == runtime) {
            return Ok(Arc::clone(&entry.fd));
        }
        let fd = source.as_fd().try_clone_to_owned().map_err(failed)?;
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
        let fd = Arc::new(fd.map_err(|cause| failed(cause.into()))?);
        *entry = Some(Entry {
            fd: Arc::clone(&fd),
            runtime,
            epoch: Epoch::current(),
        });
        Ok(fd)
    }

    /// Repeats `attempt` whenever `source` is readable, until it gives something. What an attempt
    /// gives is returned at once, so dropping the future loses nothing.
    pub(crate) async fn until<S: AsFd, T>(
        self,
        source: &mut S,
        mut attempt: impl FnMut(&mut S) -> Result<Option<T>>,
    ) -> Result<T> {
        // A source that is always ready must not keep other tasks and timers from running.
        coop::consume_budget().await;
        if let Some(value) = attempt(source)? {
            return Ok(value);
        }
        let fd = self.get(source)?;
        loop {
            let mut readiness = fd.readable().await.map_err(failed)?;
            match attempt(source)? {
                // It stays ready, for other tasks that wait.
                Some(value) => return Ok(value),
                None => readiness.clear_ready(),
            }
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if !self.epoch.is_current() {
            // A forked child shares the parent's epoll instance, and must not deregister from it.
            mem::forget(Arc::clone(&self.fd));
        }
    }
}

pub(crate) fn failed(cause: io::Error) -> Error {
    Error::os(
        "cannot wait in the tokio runtime",
        cause.raw_os_error().unwrap_or(libc::ECANCELED),
    )
}
