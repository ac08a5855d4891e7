//! The error of calls that consume their subject.

use std::{fmt, io};

use crate::Error;

/// An [`Error`], with the value that the failed call had taken. `?` drops the value.
pub struct Refused<T> {
    error: Error,
    value: Box<T>,
}

impl<T> Refused<T> {
    /// Runs `step` on `value`, which comes back whatever the outcome.
    pub(crate) fn unless(
        mut value: T,
        step: impl FnOnce(&mut T) -> Result<(), Error>,
    ) -> Result<T, Self> {
        match step(&mut value) {
            Ok(()) => Ok(value),
            Err(error) => Err(Self::new(error, value)),
        }
    }

    pub(crate) fn new(error: Error, value: T) -> Self {
        Self {
            error,
            value: Box::new(value),
        }
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The value, which is still usable.
    pub fn into_inner(self) -> T {
        *self.value
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for Refused<T> {}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl<T> From<Refused<T>> for io::Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error.into()
    }
}
