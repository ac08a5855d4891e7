//! Why a connection was not made.

use std::{fmt, io};

use crate::{Error, ErrorKind};

/// A failed handshake, with what the peer said if it rejected the request.
///
/// It converts to an [`Error`], so `?` passes it on.
#[derive(Clone, Debug)]
pub struct ConnectError {
    error: Error,
    private_data: Option<Vec<u8>>,
}

impl ConnectError {
    pub(super) fn rejected(private_data: &[u8]) -> Self {
        let error = Error::new(ErrorKind::Rejected, "the peer rejected the request");
        Self {
            error: error.with_errno(libc::ECONNREFUSED),
            private_data: Some(private_data.to_vec()),
        }
    }

    pub(super) fn within(self, doing: impl fmt::Display) -> Self {
        Self {
            error: within(doing, &self.error),
            ..self
        }
    }

    /// Whether another address of the same name may still lead to a listener.
    pub(super) fn found_no_listener(&self) -> bool {
        self.kind() == ErrorKind::Rejected && self.private_data.is_none()
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// The errno that goes with the cause, if one does.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.error.raw_os_error()
    }

    /// What the peer gave to [`reject`](super::Incoming::reject), padded with zeros to 148 bytes.
    /// `None` unless it was the peer's program that refused.
    pub fn private_data(&self) -> Option<&[u8]> {
        self.private_data.as_deref()
    }
}

impl From<Error> for ConnectError {
    fn from(error: Error) -> Self {
        Self {
            error,
            private_data: None,
        }
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        error.error
    }
}

impl From<ConnectError> for io::Error {
    fn from(error: ConnectError) -> Self {
        error.error.into()
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for ConnectError {}

/// Puts what was being done before an error's message.
pub(super) fn within(doing: impl fmt::Display, cause: &Error) -> Error {
    let error = Error::new(cause.kind(), format!("{doing}: {cause}"));
    match cause.raw_os_error() {
        Some(errno) => error.with_errno(errno),
        None => error,
    }
}

/// A failed call of the standard library or the system.
pub(super) fn from_io(cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    let errno = cause.raw_os_error().unwrap_or(match cause.kind() {
        io::ErrorKind::TimedOut => libc::ETIMEDOUT,
        _ => libc::EINVAL,
    });
    Error::new(ErrorKind::of_errno(errno), cause.to_string()).with_errno(errno)
}

pub(super) fn nobody_listens() -> Error {
    Error::new(ErrorKind::Rejected, "nothing listens there").with_errno(libc::ECONNREFUSED)
}

pub(super) fn peer_gave_up() -> Error {
    Error::new(ErrorKind::Unreachable, "the peer gave up").with_errno(libc::ECONNRESET)
}
