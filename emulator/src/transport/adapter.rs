//! What the transport asks of the adapter around it: work, memory, and a place for results.

use std::net::Ipv6Addr;
use std::time::Instant;

use uverbs_abi::roce::{Atomic, Span};

use super::work::{Event, RecvCompletion, RecvWork, SendCompletion, SendWork, Status};

/// Why the transport touches memory, which decides the kind of key and the right it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Gathering for a send or a write, by lkey.
    LocalRead,
    /// Scattering a message or a response, by lkey.
    LocalWrite,
    /// A peer's read, by rkey.
    RemoteRead,
    /// A peer's write, by rkey.
    RemoteWrite,
}

/// The key, its protection domain, bounds or rights don't allow the access, or the memory is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied;

/// The completion queue had no room. The transport moves the queue pair to the error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun;

/// The rings, keys and memory of one device.
///
/// Every method is called with the device's lock held, from any thread, and must not block. `qp`
/// is always the number of a live queue pair, and no [`Span`] is empty.
pub trait Adapter: Send + 'static {
    /// Takes the next send request for which the doorbell has rung.
    fn fetch_send(&mut self, qp: u32) -> Option<SendWork>;

    /// Takes the next receive request of the queue pair, or of its shared receive queue.
    fn fetch_recv(&mut self, qp: u32) -> Option<RecvWork>;

    /// XRC: takes receives, rights and the CQ from this shared receive queue until the next call.
    /// Fails unless it belongs to the queue pair's domain.
    fn select_srq(&mut self, _qp: u32, _srq: u32) -> Result<(), Denied> {
        Err(Denied)
    }

    /// Whether the queue pair's receive CQ holds completions that the program has yet to poll.
    fn has_unpolled(&mut self, _qp: u32) -> bool {
        false
    }

    /// How many completion events new completions have raised.
    fn completion_events(&self) -> u64 {
        0
    }

    /// Whether the queue pair's domain has an address handle for `gid`, as SRD's RDMA requires.
    fn has_address_of(&self, _qp: u32, _gid: Ipv6Addr) -> bool {
        false
    }

    /// Checks an access without making it.
    fn check(&mut self, qp: u32, access: Access, span: Span) -> Result<(), Denied>;

    /// Checks the access and copies `span` to `into`, which has its length.
    fn read(&mut self, qp: u32, access: Access, span: Span, into: &mut [u8]) -> Result<(), Denied>;

    /// Checks the access and copies `from`, which has its length, to `span`.
    fn write(&mut self, qp: u32, access: Access, span: Span, from: &[u8]) -> Result<(), Denied>;

    /// Whether the access that has just been denied lacks only pages, which the adapter has then
    /// asked for. It rings the queue pair when they have come. `send` is the ticket of the send
    /// request that the access was for.
    fn awaits_pages(&mut self, _qp: u32, _send: Option<u64>) -> bool {
        false
    }

    /// Applies a peer's atomic to an aligned, native-endian word, and returns its old value.
    fn atomic(&mut self, qp: u32, span: Span, atomic: Atomic) -> Result<u64, Denied>;

    /// Invalidates `rkey` for a peer's send with invalidate.
    fn invalidate(&mut self, qp: u32, rkey: u32) -> Result<(), Denied>;

    /// Carries out the [local request](super::Operation::Local) `ticket`, whose turn has come.
    fn execute_local(&mut self, qp: u32, ticket: u64) -> Result<(), Status>;

    /// Retires a send request. Called for each one, signalled or not, in the order of fetching.
    fn complete_send(&mut self, qp: u32, completion: SendCompletion<'_>) -> Result<(), Overrun>;

    /// Retires a receive request.
    fn complete_recv(&mut self, qp: u32, completion: RecvCompletion<'_>) -> Result<(), Overrun>;

    /// Raises an asynchronous event on a queue pair.
    fn report(&mut self, qp: u32, event: Event);

    /// When [`expire`](Self::expire) must be called, for a timer of the adapter's own.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Acts on the adapter's timers that have run out by `now`.
    fn expire(&mut self, _now: Instant) {}
}
