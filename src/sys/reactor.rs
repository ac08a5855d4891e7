//! Waiting for a descriptor in a tokio runtime.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::{Error, Result};

/// Registers a duplicate of `source`, so that any number of tasks can each have their own.
pub(crate) fn register(source: &impl AsFd) -> Result<AsyncFd<OwnedFd>> {
    let fd = source.as_fd().try_clone_to_owned().map_err(failed)?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }
        .map_err(|cause| failed(cause.into()))
}

/// Repeats `attempt` whenever `source` is readable, until it gives something. What an attempt
/// gives is returned at once, so dropping the future loses nothing.
pub(crate) async fn until<S: AsFd, T>(
    source: &mut S,
    mut attempt: impl FnMut(&mut S) -> Result<Option<T>>,
) -> Result<T> {
    let fd = register(source)?;
    loop {
        if let Some(value) = attempt(source)? {
            return Ok(value);
        }
        fd.readable().await.map_err(failed)?.clear_ready();
    }
}

fn failed(cause: io::Error) -> Error {
    Error::os(
        "cannot wait in the tokio runtime",
        cause.raw_os_error().unwrap_or(libc::ECANCELED),
    )
}
