//! A command's driver-private data, and checks of what comes back.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{DriverData, Error, Result};

/// Sends `command` as driver-private data, and returns the generic and the private answer.
pub(crate) fn exchange<T, Response: Default + FromBytes + IntoBytes>(
    command: &(impl IntoBytes + Immutable),
    submit: impl FnOnce(DriverData<'_>) -> Result<T>,
) -> Result<(T, Response)> {
    let mut response = Response::default();
    let answer = submit(DriverData {
        input: command.as_bytes(),
        output: response.as_mut_bytes(),
    })?;
    Ok((answer, response))
}

/// Passes on a number from the kernel if it is `plausible`.
pub(crate) fn check<T: Copy + Into<u64>>(
    what: &'static str,
    value: T,
    plausible: impl FnOnce(T) -> bool,
) -> Result<T> {
    if plausible(value) {
        Ok(value)
    } else {
        Err(Error::Malformed {
            what,
            value: value.into(),
        })
    }
}
