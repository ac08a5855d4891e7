//! Why a request was not posted. These errors are cheap, since a full queue is routine.

use std::{fmt, io};

use uverbs_providers::Refusal;

use crate::slots::Producer;
use crate::{Error, ErrorKind, Level, Payload};

/// A request that was not posted, with what it carried. The queue is as it was before.
pub struct PostError<P> {
    kind: PostErrorKind,
    payload: P,
}

impl<P> PostError<P> {
    #[inline(always)]
    pub(crate) fn new(kind: PostErrorKind, payload: P) -> Self {
        Self { kind, payload }
    }

    /// The error of a queue whose `slots` have no vacancy.
    #[inline(always)]
    pub(crate) fn no_vacancy<E>(slots: &Producer<E>, payload: P) -> Self {
        let depth = slots.depth();
        let kind = match (depth, slots.is_open()) {
            (0, _) => PostErrorKind::NoSlots,
            (_, true) => PostErrorKind::Full { depth },
            (_, false) => PostErrorKind::NotReady,
        };
        Self::new(kind, payload)
    }

    /// Lets go of what was only borrowed, so that the error can outlive it.
    #[inline(always)]
    pub(crate) fn returned<L: Level>(self) -> PostError<P::Returned>
    where
        P: Payload<L>,
    {
        PostError::new(self.kind, P::give_back(self.payload))
    }

    /// Why.
    #[inline]
    pub fn kind(&self) -> PostErrorKind {
        self.kind
    }

    /// Whether the queue was full: poll its CQ, and post again.
    #[inline]
    pub fn is_full(&self) -> bool {
        matches!(self.kind, PostErrorKind::Full { .. })
    }

    /// The request's buffers, untouched.
    #[inline]
    pub fn into_payload(self) -> P {
        self.payload
    }
}

/// Why a request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PostErrorKind {
    /// Every slot of the queue is taken.
    #[error("the queue is full: all {depth} slots are taken until their completions are polled")]
    Full {
        /// The slots that were granted.
        depth: u32,
    },
    /// The queue pair is not connected yet, or was aborted.
    #[error("the queue pair takes no such requests now: it is not connected yet, or was aborted")]
    NotReady,
    /// The request has more buffers or entries than the queue allows.
    #[error("the request has {count} scatter/gather entries, but the queue allows {limit}")]
    TooManyEntries {
        /// The request's.
        count: usize,
        /// The number that was granted.
        limit: u32,
    },
    /// The request has more inline data than the queue allows.
    #[error("the request has {len} bytes of inline data, but the queue allows {limit}")]
    TooMuchInline {
        /// The request's.
        len: u64,
        /// The bytes that were granted.
        limit: u32,
    },
    /// The message is longer than 2 GiB, or than the buffer that it is meant for.
    #[error("the message has {len} bytes, but only {limit} fit")]
    TooLong {
        /// The message's length.
        len: u64,
        /// The room for it.
        limit: u64,
    },
    /// A buffer is not registered on the queue's protection domain.
    #[error("the buffer is not registered on the queue's protection domain: call reg_mr")]
    Unregistered,
    /// The adapter would have to write to a shared, read-only buffer.
    #[error("the adapter would have to write to a read-only buffer")]
    ReadOnly,
    /// The address handle or memory window belongs to another protection domain.
    #[error("the address handle or window is missing, or belongs to another protection domain")]
    WrongDomain,
    /// The device lacks the operation on this transport.
    #[error("the operation is not supported on this device and transport")]
    Unsupported,
    /// The request does not fit the operation, or the adapter's format for it.
    #[error("the adapter cannot express this request: check its lengths, alignment and flags")]
    Malformed,
    /// The queue never takes a request: its queue pair receives through an SRQ, or its depth is 0.
    #[error(
        "the queue has no slots: post receives on the queue pair's shared receive queue (SRQ) if \
         it has one, or else give the queue a depth"
    )]
    NoSlots,
    /// A request on an XRC queue pair names no shared receive queue.
    #[error("an XRC request needs `to_srq`, with the 24-bit number of a queue of the peer's")]
    NoSrqNumber,
    /// The request is unsignalled, solicited or fenced, none of which an EFA has.
    #[error("this device has no unsignalled, solicited or fenced requests")]
    UnsupportedFlag,
}

impl PostErrorKind {
    #[inline]
    pub(crate) fn of_refusal(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unsupported => Self::Unsupported,
            Refusal::Flag => Self::UnsupportedFlag,
            Refusal::Address => Self::WrongDomain,
            Refusal::Malformed => Self::Malformed,
        }
    }
}

impl<P> fmt::Debug for PostError<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.kind, self.kind)
    }
}

impl<P> fmt::Display for PostError<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}

impl<P> std::error::Error for PostError<P> {}

impl<P> From<PostError<P>> for Error {
    /// Drops the payload, which returns pooled buffers to their pool.
    fn from(error: PostError<P>) -> Self {
        let kind = match error.kind {
            PostErrorKind::Full { .. } => ErrorKind::QueueFull,
            PostErrorKind::NotReady => ErrorKind::InvalidState,
            PostErrorKind::TooManyEntries { .. }
            | PostErrorKind::TooMuchInline { .. }
            | PostErrorKind::TooLong { .. } => ErrorKind::LimitExceeded,
            PostErrorKind::Unsupported | PostErrorKind::UnsupportedFlag => ErrorKind::Unsupported,
            PostErrorKind::Unregistered
            | PostErrorKind::ReadOnly
            | PostErrorKind::WrongDomain
            | PostErrorKind::NoSlots
            | PostErrorKind::NoSrqNumber
            | PostErrorKind::Malformed => ErrorKind::InvalidInput,
        };
        Self::new(kind, error.kind.to_string())
    }
}

impl<P> From<PostError<P>> for io::Error {
    /// Drops the payload too. A full queue becomes [`WouldBlock`](io::ErrorKind::WouldBlock).
    fn from(error: PostError<P>) -> Self {
        Error::from(error).into()
    }
}
