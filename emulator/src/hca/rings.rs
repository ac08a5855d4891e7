//! What an adapter model provides: the formats of its rings. They clean up by being dropped.

use std::any::Any;
use std::net::Ipv6Addr;

use uverbs_abi::mlx5::cqe::Syndrome;

use crate::memory::Memory;
use crate::transport::{Overrun, RecvCompletion, RecvWork, SendCompletion, SendWork, Status};

/// The queue that a doorbell is meant for.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// A queue pair or a shared receive queue: they never share a number.
    Work(u32),
    /// A completion queue.
    Completion(u32),
}

/// A store to a doorbell register.
#[derive(Clone, Copy, Debug)]
pub struct Doorbell {
    /// The page of registers, by the number that queue contexts use for it.
    pub uar: u32,
    /// The register's offset in that page.
    pub register: usize,
    /// The first eight bytes stored, read as a big-endian number.
    pub value: u64,
}

/// An encoded completion, on its way from a queue pair's rings to a completion ring.
#[derive(Clone, Copy, Debug)]
pub struct Entry(pub [u8; 128]);

/// A failure's code in an entry, which is the same on every model.
pub(crate) fn syndrome(status: Status) -> Syndrome {
    match status {
        Status::LocalLength => Syndrome::LocalLength,
        Status::LocalQpOperation | Status::InvalidAddress => Syndrome::LocalQpOperation,
        Status::LocalProtection => Syndrome::LocalProtection,
        Status::Flushed => Syndrome::Flushed,
        Status::WindowBind => Syndrome::WindowBind,
        Status::BadResponse => Syndrome::BadResponse,
        Status::LocalAccess => Syndrome::LocalAccess,
        Status::RemoteInvalidRequest => Syndrome::RemoteInvalidRequest,
        Status::RemoteAccess => Syndrome::RemoteAccess,
        Status::RemoteOperation | Status::NoSuchQueuePair | Status::UnknownPeer => {
            Syndrome::RemoteOperation
        }
        Status::RetryExceeded | Status::Unreachable => Syndrome::RetryExceeded,
        Status::RnrRetryExceeded => Syndrome::RnrRetryExceeded,
    }
}

/// A request for a completion event.
#[derive(Clone, Copy, Debug)]
pub struct Arm {
    /// Whether only solicited and failed completions count.
    pub solicited_only: bool,
    /// How many entries lie beyond the consumer index that came with it.
    pub unseen: u32,
    /// A request is void if an event has already answered its sequence number.
    pub sequence: Option<u8>,
}

/// The ring of a completion queue.
pub trait CompletionRing: Any + Send {
    /// How many completions it holds.
    fn capacity(&self) -> u32;

    /// The size of an entry in bytes.
    fn entry_size(&self) -> usize;

    /// How many entries software has yet to hand back, if the adapter can tell.
    fn unpolled(&self) -> u32 {
        0
    }

    /// Writes an entry, and hands it to software last of all.
    fn push(&mut self, memory: &mut Memory, entry: &Entry) -> Result<(), Overrun>;

    /// Takes a doorbell, which may be a request for an event.
    fn doorbell(&mut self, memory: &mut Memory, doorbell: Doorbell) -> Option<Arm>;
}

impl dyn CompletionRing {
    /// The ring as its model's own type, for what only that model can do.
    pub fn downcast<T: CompletionRing>(&mut self) -> Option<&mut T> {
        (self as &mut dyn Any).downcast_mut()
    }
}

/// The ring of a shared receive queue.
pub trait SharedRing: Send {
    /// Notes new requests, on a model that announces them.
    fn doorbell(&mut self, _memory: &mut Memory, _doorbell: Doorbell) {}

    /// Takes the next request.
    fn fetch(&mut self, memory: &mut Memory) -> Option<RecvWork>;

    /// How many requests wait to be fetched.
    fn posted(&mut self, memory: &mut Memory) -> u32;

    /// Makes a receive's entry name this queue, as those of an XRC queue do.
    fn label(&self, _entry: &mut Entry) {}
}

/// The send and receive rings of a queue pair.
pub trait WorkRings: Send {
    /// Notes new work. The transport then fetches it.
    fn doorbell(&mut self, memory: &mut Memory, doorbell: Doorbell);

    /// Takes the copy of a WQE that came with the last doorbell, which is empty if none did.
    fn push(&mut self, _doorbell: Doorbell, _wqe: &[u8]) {}

    /// Takes the next send request that a doorbell has announced.
    fn fetch_send(&mut self, memory: &mut Memory) -> Option<SendWork>;

    /// Not called on a queue pair that has a shared receive queue.
    fn fetch_recv(&mut self, memory: &mut Memory) -> Option<RecvWork>;

    /// Whether the queue pair's domain has an address handle for `gid`. Only EFA keeps them.
    fn has_address_of(&self, _gid: Ipv6Addr) -> bool {
        false
    }

    /// How long a received message may be to arrive inside its completion.
    fn inline_receive(&self) -> u32 {
        0
    }

    /// Carries out a request that sends nothing.
    fn execute_local(&mut self, _memory: &mut Memory, _ticket: u64) -> Result<(), Status> {
        Ok(())
    }

    /// Retires a send request, with an entry if it is to have one.
    fn complete_send(&mut self, memory: &mut Memory, done: &SendCompletion<'_>) -> Option<Entry>;

    /// Retires a receive request, its own or its shared queue's.
    fn complete_recv(&mut self, memory: &mut Memory, done: &RecvCompletion<'_>) -> Option<Entry>;

    /// The entry that hands back a shared receive request whose pages were absent.
    fn abort_recv(&mut self, _ticket: u64) -> Option<Entry> {
        None
    }

    /// Starts again from the first slot, as the queue pair enters the reset state.
    fn reset(&mut self, memory: &mut Memory);
}
