//! Work requests, completions and events, in a form that no adapter's layout shows through.

use uverbs_abi::roce::{Atomic, Extra, Remote, Span};

use crate::link::Path;

/// What a send request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A send.
    Send(Extra),
    /// An RDMA write, with immediate data or without.
    Write(Remote, Option<u32>),
    /// An RDMA read.
    Read(Remote),
    /// An atomic. The old value is scattered in host order.
    Atomic(Remote, Atomic),
    /// Work that sends nothing (bind, local invalidate, no-op): see
    /// [`Adapter::execute_local`](super::Adapter::execute_local).
    Local,
    /// A malformed request, which fails with this status once those before it have completed.
    Invalid(Status),
}

/// The local side of a send request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    /// Bytes that came inside the request.
    Inline(Vec<u8>),
    /// A scatter/gather list.
    Spans(Vec<Span>),
    /// The one and then the other, as UCX sends a header and its payload on mlx5.
    Mixed(Vec<u8>, Vec<Span>),
}

impl Data {
    /// The inline bytes, and the list that follows them.
    pub(super) fn parts(&self) -> (&[u8], &[Span]) {
        match self {
            Self::Inline(bytes) => (bytes, &[]),
            Self::Spans(spans) => (&[], spans),
            Self::Mixed(bytes, spans) => (bytes, spans),
        }
    }
}

/// The destination of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    /// The way to the port or the multicast group.
    pub path: Path,
    /// The queue pair there.
    pub qp: u32,
    /// Its Q_Key. With the top bit set, the sender's own is used.
    pub qkey: u32,
}

/// A request from a send queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendWork {
    /// The adapter's name for the request, handed back with its completion.
    pub ticket: u64,
    /// What to do.
    pub operation: Operation,
    /// With what.
    pub data: Data,
    /// Where to, on a UD queue pair.
    pub datagram: Option<Datagram>,
    /// The peer's shared receive queue, on an XRC queue pair.
    pub remote_srq: u32,
    /// Whether success is to be reported.
    pub signalled: bool,
    /// Whether the receiver's completion is a solicited one.
    pub solicited: bool,
    /// Whether to wait for earlier reads and atomics.
    pub fence: bool,
    /// A response of up to this many bytes goes into the completion, not to memory.
    pub inline_response: u32,
}

/// A request from a receive queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecvWork {
    /// The adapter's name for the request, handed back with its completion.
    pub ticket: u64,
    /// Where the message goes.
    pub spans: Vec<Span>,
    /// An RC or UC message of up to this many bytes goes into the completion, not to memory.
    pub inline_response: u32,
}

/// Why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The message doesn't fit its buffer, the MTU or the largest message size.
    LocalLength,
    /// The request makes no sense on this queue pair.
    LocalQpOperation,
    /// An lkey doesn't allow the access.
    LocalProtection,
    /// The queue pair was in the error state.
    Flushed,
    /// A memory window could not be bound.
    WindowBind,
    /// The peer answered with the wrong kind of packet.
    BadResponse,
    /// The rkey of an incoming write with immediate data doesn't allow it.
    LocalAccess,
    /// The peer found the request invalid.
    RemoteInvalidRequest,
    /// The rkey doesn't allow the access.
    RemoteAccess,
    /// The peer failed on its own side.
    RemoteOperation,
    /// The peer didn't answer.
    RetryExceeded,
    /// The peer posted no receive.
    RnrRetryExceeded,
    /// EFA: the request names no address handle of its domain.
    InvalidAddress,
    /// EFA: the peer has no such queue pair.
    NoSuchQueuePair,
    /// EFA: the peer has no address handle for the sender of a read or a write.
    UnknownPeer,
    /// EFA: the peer has never answered.
    Unreachable,
}

/// The outcome of a send request.
#[derive(Clone, Copy, Debug)]
pub struct SendCompletion<'a> {
    /// The request. An error is to be reported even if it is unsignalled.
    pub work: &'a SendWork,
    /// The bytes moved, or the reason for failing.
    pub result: Result<u32, Status>,
    /// The response, if it was not written to memory. Only signalled requests have one.
    pub inline: Option<&'a [u8]>,
}

/// The outcome of a receive request.
#[derive(Clone, Copy, Debug)]
pub struct RecvCompletion<'a> {
    /// The request's ticket.
    pub ticket: u64,
    /// What arrived, or the reason for failing.
    pub result: Result<Received<'a>, Status>,
}

/// A message that consumed a receive request.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    /// Its length, which for a datagram includes the 40 bytes reserved for the GRH.
    pub length: u32,
    /// Whether it was an RDMA write with immediate data, and not a send.
    pub written: bool,
    /// Its immediate data, or the rkey that it invalidated.
    pub extra: Extra,
    /// Whether the sender asked for a solicited event.
    pub solicited: bool,
    /// The sender's queue pair.
    pub source_qp: u32,
    /// The way back to the sender. A datagram's GRH is valid if this has a route.
    pub source: Path,
    /// The message, if it was not written to memory.
    pub inline: Option<&'a [u8]>,
}

/// An asynchronous event of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first packet arrived in the ready-to-receive state.
    Established,
    /// The send queue has drained. Always reported: the adapter knows whether it was asked for.
    Drained,
    /// A peer's invalid request stopped the queue pair.
    InvalidRequest,
    /// A peer's access violation stopped the queue pair.
    AccessViolation,
    /// The queue pair is in the error state, and takes no more from its shared receive queue.
    LastWqeReached,
}
