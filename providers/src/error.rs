//! Why a provider could not do what it was asked.

/// An error of the [`Host`](crate::Host) or of a `submit` closure, passed through untouched.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a set-up call.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed set-up call.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A command, mapping or allocation failed.
    #[error(transparent)]
    Host(#[from] HostError),
    /// The adapter lacks the named feature.
    #[error("{0} is not supported on this device")]
    Unsupported(&'static str),
    /// A size is past what the adapter can do.
    #[error("{what} is {asked}, but the device's limit is {limit}")]
    Limit {
        /// The quantity, such as "the send queue's depth".
        what: &'static str,
        /// What the caller asked for.
        asked: u64,
        /// The most that would do.
        limit: u64,
    },
    /// The caller's arguments make no sense to this adapter.
    #[error("{0}")]
    Invalid(&'static str),
    /// The kernel or the adapter answered with something impossible.
    #[error("the kernel's answer makes no sense: {what} is {value}")]
    Malformed {
        /// The field.
        what: &'static str,
        /// Its value.
        value: u64,
    },
}

/// Why a ring turned a request down. Nothing was staged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// As wide as a tag, so that a result with either travels in two registers.
#[repr(u32)]
pub enum Refusal {
    /// The adapter has no such operation, or not in this form.
    Unsupported,
    /// The adapter lacks one of its flags.
    Flag,
    /// A datagram has no address, or one of another adapter.
    Address,
    /// The request does not fit the adapter's WQE format.
    Malformed,
}
