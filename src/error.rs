//! The one error type of set-up calls.

use std::fmt;
use std::io;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. Its message is one line that names the cause and, where there is one, the cure.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let context = Emulator::new(Model::Mlx5)?.open()?;
/// let error = context.query_port(9).unwrap_err();
/// assert_eq!(error.kind(), uverbs::ErrorKind::NotFound);
/// assert!(error.to_string().ends_with("has no port 9; its only port is 1"));
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    errno: Option<i32>,
    /// The code of a failed completion's status.
    status: Option<u8>,
    message: String,
}

/// The broad cause of an [`Error`], for code that acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such device, port or table entry.
    NotFound,
    /// The process may not do this.
    PermissionDenied,
    /// The device or the kernel lacks the feature.
    Unsupported,
    /// An argument is wrong.
    InvalidInput,
    /// The object is in no state for this, such as a port that is down.
    InvalidState,
    /// A size is past the device's or the queue's limit.
    LimitExceeded,
    /// Memory, the locked-memory limit or the device's resources ran out.
    OutOfResources,
    /// A work queue has no free slot.
    QueueFull,
    /// The object is still in use.
    Busy,
    /// The time allowed ran out.
    TimedOut,
    /// The peer refused the connection.
    Rejected,
    /// The peer cannot be reached, or has gone.
    Unreachable,
    /// A work request completed with an error, which [`Error::status`] tells.
    WorkFailed,
    /// The kernel, the adapter or a peer sent something that makes no sense.
    InvalidData,
    /// The device was removed.
    DeviceGone,
    /// Anything else.
    Other,
    /// A wait was ended by [`CqHandle::wake`](crate::CqHandle::wake).
    Interrupted,
}

impl ErrorKind {
    /// The kind that an errno most often means.
    pub(crate) fn of_errno(errno: i32) -> Self {
        match errno {
            libc::ENOENT | libc::ENODEV | libc::ENODATA => Self::NotFound,
            libc::EPERM | libc::EACCES => Self::PermissionDenied,
            libc::EOPNOTSUPP | libc::EPROTONOSUPPORT | libc::ENOSYS | libc::ENOTTY => {
                Self::Unsupported
            }
            libc::EINVAL | libc::EFAULT => Self::InvalidInput,
            libc::ENOMEM | libc::ENOSPC | libc::EMFILE | libc::ENFILE => Self::OutOfResources,
            libc::EBUSY | libc::EADDRINUSE => Self::Busy,
            libc::ETIMEDOUT => Self::TimedOut,
            libc::ECONNREFUSED => Self::Rejected,
            libc::EHOSTUNREACH | libc::ENETUNREACH | libc::ECONNRESET => Self::Unreachable,
            libc::EIO => Self::DeviceGone,
            _ => Self::Other,
        }
    }
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            errno: None,
            status: None,
            message: message.into(),
        }))
    }

    /// A failed system call: "`doing`: what the errno means".
    #[cold]
    pub(crate) fn os(doing: impl fmt::Display, errno: i32) -> Self {
        let cause = io::Error::from_raw_os_error(errno);
        Self::new(ErrorKind::of_errno(errno), format!("{doing}: {cause}")).with_errno(errno)
    }

    /// The same, for a call of the standard library.
    pub(crate) fn io(doing: impl fmt::Display, cause: &io::Error) -> Self {
        Self::os(doing, cause.raw_os_error().unwrap_or(libc::EINVAL))
    }

    /// A feature that the device lacks.
    pub(crate) fn unsupported(what: &'static str) -> Self {
        uverbs_providers::Error::Unsupported(what).into()
    }

    /// An object that cannot be closed while `users` are left.
    pub(crate) fn in_use(what: &str, users: &str) -> Self {
        Self::new(
            ErrorKind::Busy,
            format!("{what} is still in use by {users}"),
        )
    }

    /// A wait that ended before any `awaited` thing came.
    pub(crate) fn timed_out(awaited: &str) -> Self {
        Self::new(ErrorKind::TimedOut, format!("no {awaited} came in time"))
    }

    /// A provider that reported success without sending the command.
    pub(crate) fn not_submitted() -> Self {
        Self::new(ErrorKind::Other, "the provider did not create the object")
    }

    /// Refuses `asked` if it is past the device's `limit`.
    pub(crate) fn check_limit(
        what: &'static str,
        asked: impl Into<u64>,
        limit: impl Into<u64>,
    ) -> Result<()> {
        let (asked, limit) = (asked.into(), limit.into());
        if asked > limit {
            return Err(uverbs_providers::Error::Limit { what, asked, limit }.into());
        }
        Ok(())
    }

    pub(crate) fn with_errno(mut self, errno: i32) -> Self {
        self.0.errno = Some(errno);
        self
    }

    pub(crate) fn with_status_code(mut self, code: u8) -> Self {
        self.0.status = Some(code);
        self
    }

    pub(crate) fn status_code(&self) -> Option<u8> {
        self.0.status
    }

    /// Adds what to check or do to the message.
    pub(crate) fn with_advice(mut self, advice: impl fmt::Display) -> Self {
        self.0.message = format!("{}; {advice}", self.0.message);
        self
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The errno that the kernel gave, if the error came from it.
    #[doc(alias = "errno")]
    pub fn raw_os_error(&self) -> Option<i32> {
        self.0.errno
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    // `main` and `unwrap` print this form, so the message comes first.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.0.message, self.0.kind)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::InvalidInput | ErrorKind::LimitExceeded => io::ErrorKind::InvalidInput,
            ErrorKind::OutOfResources => io::ErrorKind::OutOfMemory,
            ErrorKind::QueueFull => io::ErrorKind::WouldBlock,
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::InvalidData => io::ErrorKind::InvalidData,
            ErrorKind::Interrupted => io::ErrorKind::Interrupted,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

#[doc(hidden)]
impl From<uverbs_providers::Error> for Error {
    fn from(error: uverbs_providers::Error) -> Self {
        use uverbs_providers::Error as Provider;
        let kind = match error {
            Provider::Host(cause) => {
                return match cause.downcast::<Self>() {
                    Ok(ours) => *ours,
                    Err(other) => Self::new(ErrorKind::Other, other.to_string()),
                };
            }
            Provider::Unsupported(_) => ErrorKind::Unsupported,
            Provider::Limit { .. } => ErrorKind::LimitExceeded,
            Provider::Invalid(_) => ErrorKind::InvalidInput,
            Provider::Malformed { .. } => ErrorKind::InvalidData,
        };
        Self::new(kind, error.to_string())
    }
}

#[doc(hidden)]
impl From<Error> for uverbs_providers::Error {
    fn from(error: Error) -> Self {
        Self::Host(Box::new(error))
    }
}
