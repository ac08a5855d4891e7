//! How a request ended, and what to check when it failed.

use std::fmt;

use crate::Error;

macro_rules! statuses {
    ($($(#[doc = $doc:literal])+ $name:ident = $code:literal, $advice:literal;)+) => {
        /// How a request ended. Its `Display` says what to check.
        #[doc(alias = "ibv_wc_status")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Status {
            $($(#[doc = $doc])+ $name = $code,)+
        }

        impl Status {
            fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)+
                    _ => None,
                }
            }
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $advice,)+
                })
            }
        }
    };
}

// The codes below `Cancelled` are the kernel's.
statuses! {
    /// It was carried out.
    Success = 0, "success";
    /// The message did not fit the receive buffer, or was too long to send.
    LocalLength = 1, "the message is longer than the receive buffer, or than the port allows";
    /// The adapter could not make sense of the request.
    LocalQpOperation = 2, "the adapter refused the request as inconsistent with its queue pair";
    /// A local buffer was not registered as the request needs.
    LocalProtection = 4, "a local buffer is outside its registration, or lacks the rights: \
        check its key, bounds and protection domain";
    /// The queue pair failed or was aborted first. It may have been carried out even so.
    Flushed = 5, "the request was flushed, since its queue pair failed or was aborted: \
        if no other completion has the cause, check the context's events and whether the peer \
        disconnected";
    /// A memory window could not be bound.
    WindowBind = 6, "the memory window could not be bound: \
        check the region's bounds and its MW_BIND right";
    /// The peer's answer made no sense.
    BadResponse = 7, "the peer's answer does not match the request";
    /// The peer wrote, with immediate data, to memory that it may not write.
    LocalAccess = 8, "the peer tried to write to local memory without the right to";
    /// The peer found the request invalid.
    RemoteInvalidRequest = 9, "the peer found the request invalid: check that its receive buffer \
        is long enough, and that its queue pair allows the operation";
    /// The peer refused access to its memory.
    RemoteAccess = 10, "the peer refused access: \
        check the key, the bounds and the rights of its registration";
    /// The peer could not carry out the request.
    RemoteOperation = 11, "the peer could not carry out the request: \
        check the registration of its receive buffer, and on SRD that it has an address handle \
        for this side";
    /// The peer did not answer.
    RetryExceeded = 12, "retry exceeded: the peer didn't answer; check that it is alive and \
        connected, and that both ends agree on GIDs, MTU and QP numbers";
    /// The peer had no receive posted.
    RnrRetryExceeded = 13, "receiver not ready: the peer posted no receive; \
        post receives before it is sent to, or raise rnr_retry";
    /// The peer has no such SRD queue pair.
    NoSuchQueuePair = 15, "the peer has no such queue pair: check its number, its Q_Key, and that \
        it is ready";
    /// The peer aborted the operation.
    RemoteAborted = 16, "the peer aborted the operation";
    /// The adapter failed.
    Fatal = 19, "the adapter failed: check the kernel's log";
    /// An answer took too long.
    ResponseTimeout = 20, "the answer timed out";
    /// Some other failure.
    General = 21, "the adapter reported a general error";
    /// The queue pair was reset or closed before the completion was polled, so the outcome is
    /// unknown. Its number may belong to another queue pair by now. Safe level only.
    Cancelled = 254, "the queue pair was reset or closed before the request's completion was polled";
    /// The adapter reported a completion for no outstanding request. The cookie is zero.
    Unmatched = 255, "the adapter reported a completion that matches no outstanding request";
}

impl Status {
    /// The status of a failed CQE.
    #[cold]
    pub(super) fn of_failure(code: u8) -> Self {
        match Self::from_code(code) {
            None | Some(Self::Success | Self::Cancelled | Self::Unmatched) => Self::General,
            Some(status) => status,
        }
    }
}

impl Error {
    /// How the request ended, if this came from [`Completion::check`](crate::Completion::check).
    ///
    /// ```
    /// # let (pool, mut a, _b) = uverbs::doctest::pair()?;
    /// a.qp.post_recv(1, pool.get().unwrap())?;
    /// a.qp.abort()?;
    /// let error = a.cq.wait(None)?.check().unwrap_err();
    /// assert_eq!(error.status(), Some(uverbs::Status::Flushed));
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    pub fn status(&self) -> Option<Status> {
        Status::from_code(self.status_code()?)
    }
}
