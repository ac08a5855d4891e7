//! What an adapter model provides: its driver's checks, and the formats of its rings.
//!
//! The front end has already made the checks of the uverbs core, and owns numbers, handles, use
//! counts, events and QP state. A model's objects clean up by being dropped.

use bitflags::bitflags;
use uverbs_abi::mlx5::cqe::Syndrome;
pub(crate) use uverbs_abi::verbs::QpCap as Capacity;
use uverbs_abi::verbs::read_extensible;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::memory::{Mapping, Memory};
use crate::transport::{
    Overrun, RecvCompletion, RecvWork, SendCompletion, SendWork, Service, Status,
};
use crate::{Config, Errno, Limits, Result};

/// Mellanox, the maker of every model.
pub(crate) const PCI_VENDOR: u16 = 0x15b3;

/// Makes the driver's state for a new context, from the private data of the command.
pub(crate) type Open = fn(&Config, &Memory, &mut DriverData) -> Result<Box<dyn Driver>>;

/// The fixed facts of a model.
pub(crate) struct Profile {
    /// The kernel driver, as device names begin: `mlx5`.
    pub driver: &'static str,
    /// An `rdma_driver_id`.
    pub driver_id: u32,
    /// The version of the driver-private data.
    pub abi_version: u32,
    pub pci_device: u16,
    /// Major, minor and subminor.
    pub firmware: [u16; 3],
    pub max_mtu: u32,
    /// The speed of each of the port's four lanes, in InfiniBand's encoding.
    pub lane_speed: u8,
    pub limits: Limits,
    pub features: Features,
    pub open: Open,
}

bitflags! {
    /// Verbs that not every driver has.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Features: u8 {
        const WINDOWS = 1 << 0;
        const REREGISTRATION = 1 << 1;
        const ON_DEMAND_PAGING = 1 << 2;
        const DMA_BUF = 1 << 3;
        const TIMESTAMPS = 1 << 4;
        /// Address handles are made by a command, not by the provider alone.
        const ADDRESS_HANDLES = 1 << 5;
        /// Queue pairs and completion queues take creation flags.
        const CREATION_FLAGS = 1 << 6;
        /// The driver refuses a static rate that it doesn't know.
        const RATE_CHECK = 1 << 7;
    }
}

/// The driver-private bytes of a command, in and out.
#[derive(Debug, Default)]
pub(crate) struct DriverData {
    pub input: Vec<u8>,
    /// How many bytes of reply the caller has room for.
    pub room: usize,
    pub output: Vec<u8>,
}

impl DriverData {
    /// The input, which must be at least as long as `T`.
    pub(crate) fn read<T: FromBytes>(&self) -> Result<T> {
        let (value, _) = T::read_from_prefix(&self.input).map_err(|_| Errno::FAULT)?;
        Ok(value)
    }

    /// The input, of which an older provider sends only the beginning.
    pub(crate) fn read_padded<T: FromBytes + IntoBytes>(&self) -> T {
        read_extensible(&self.input)
    }

    /// Whether the input is all zero from byte `offset` on.
    pub(crate) fn is_clear_from(&self, offset: usize) -> bool {
        self.input.iter().skip(offset).all(|&byte| byte == 0)
    }

    /// Replies with `value`, for which there must be room.
    pub(crate) fn reply<T: IntoBytes + Immutable>(&mut self, value: &T) -> Result<()> {
        if self.room < size_of::<T>() {
            return Err(Errno::FAULT);
        }
        self.reply_truncated(value);
        Ok(())
    }

    /// Replies with as much of `value` as there is room for.
    pub(crate) fn reply_truncated<T: IntoBytes + Immutable>(&mut self, value: &T) {
        self.output = value.as_bytes()[..size_of::<T>().min(self.room)].to_vec();
    }
}

/// A completion queue to be made.
#[derive(Debug)]
pub(crate) struct CqRequest {
    pub number: u32,
    /// As the caller asked: the ring has the next power of two above it.
    pub entries: u32,
    pub ignore_overrun: bool,
}

/// A shared receive queue to be made. The driver changes the sizes to those that it grants.
#[derive(Debug)]
pub(crate) struct SrqRequest {
    pub number: u32,
    pub pd: u32,
    pub max_wr: u32,
    pub max_sge: u32,
}

/// A queue pair to be made. The driver changes the capacity to what it grants.
#[derive(Debug)]
pub(crate) struct QpRequest {
    pub number: u32,
    pub pd: u32,
    pub service: Service,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// The number of its shared receive queue.
    pub srq: Option<u32>,
    pub send_cqe_size: usize,
    pub recv_cqe_size: usize,
}

/// The ring that a doorbell is meant for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// A queue pair or a shared receive queue: they never share a number.
    Work(u32),
    Completion(u32),
}

/// A store to a doorbell register.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Doorbell {
    /// The mmap offset of the page, plus the register's offset in it.
    pub offset: u64,
    /// The bytes stored, read as a big-endian number.
    pub value: u64,
}

/// A UAR that a context allocated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Uar {
    pub id: u32,
    pub mmap_offset: u64,
}

/// The kernel driver's state for one context.
pub(crate) trait Driver: Send {
    fn query_device(&self, _data: &mut DriverData) -> Result<()> {
        Ok(())
    }

    fn alloc_pd(&mut self, number: u32, data: &mut DriverData) -> Result<()>;

    fn reg_mr(&mut self, _data: &mut DriverData) -> Result<()> {
        Ok(())
    }

    fn alloc_mw(&mut self, _data: &mut DriverData) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }

    fn create_cq(
        &mut self,
        memory: &mut Memory,
        request: &CqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn CompletionRing>>;

    fn create_srq(
        &mut self,
        memory: &mut Memory,
        request: &mut SrqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn SharedRing>>;

    fn create_qp(
        &mut self,
        memory: &mut Memory,
        request: &mut QpRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn WorkRings>>;

    fn modify_qp(&mut self, _data: &mut DriverData) -> Result<()> {
        Ok(())
    }

    /// `mac` is the destination's, on RoCE.
    fn create_ah(&mut self, _mac: Option<[u8; 6]>, _data: &mut DriverData) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }

    fn alloc_uar(&mut self, _blue_flame: bool) -> Result<Uar> {
        Err(Errno::PROTONOSUPPORT)
    }

    fn free_uar(&mut self, _id: u32) {}

    /// Offers device memory for mapping, and returns the page index that names it.
    fn expose(&mut self, _memory: Mapping) -> Result<u16> {
        Err(Errno::OPNOTSUPP)
    }

    fn withdraw(&mut self, _page_index: u16) {}

    fn mmap(&mut self, offset: u64, length: usize) -> Result<Mapping>;

    /// Finds the ring that a doorbell names. A store that means nothing is ignored.
    fn route(&self, doorbell: Doorbell) -> Option<Target>;
}

/// An encoded completion, on its way from a queue pair's rings to a completion ring.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry(pub [u8; 128]);

/// A failure's code in an entry, which is the same on every model.
pub(crate) fn syndrome(status: Status) -> Syndrome {
    match status {
        Status::LocalLength => Syndrome::LocalLength,
        Status::LocalQpOperation => Syndrome::LocalQpOperation,
        Status::LocalProtection => Syndrome::LocalProtection,
        Status::Flushed => Syndrome::Flushed,
        Status::WindowBind => Syndrome::WindowBind,
        Status::BadResponse => Syndrome::BadResponse,
        Status::LocalAccess => Syndrome::LocalAccess,
        Status::RemoteInvalidRequest => Syndrome::RemoteInvalidRequest,
        Status::RemoteAccess => Syndrome::RemoteAccess,
        Status::RemoteOperation => Syndrome::RemoteOperation,
        Status::RetryExceeded => Syndrome::RetryExceeded,
        Status::RnrRetryExceeded => Syndrome::RnrRetryExceeded,
    }
}

/// A request for a completion event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arm {
    pub solicited_only: bool,
    /// How many entries lie beyond the consumer index that came with it. They count as new.
    pub unseen: u32,
    /// A request is void if an event has already answered its sequence number.
    pub sequence: Option<u8>,
}

/// The ring of a completion queue.
pub(crate) trait CompletionRing: Send {
    /// How many completions it holds.
    fn capacity(&self) -> u32;

    fn entry_size(&self) -> usize;

    /// Writes an entry, and hands it to software last of all.
    fn push(&mut self, memory: &mut Memory, entry: &Entry) -> Result<(), Overrun>;

    fn resize(&mut self, memory: &mut Memory, entries: u32, data: &mut DriverData) -> Result<()>;

    fn doorbell(&mut self, memory: &mut Memory, doorbell: Doorbell) -> Option<Arm>;
}

/// The ring of a shared receive queue.
pub(crate) trait SharedRing: Send {
    fn doorbell(&mut self, _memory: &mut Memory, _doorbell: Doorbell) {}

    fn fetch(&mut self, memory: &mut Memory) -> Option<RecvWork>;

    /// How many requests wait to be fetched.
    fn posted(&mut self, memory: &mut Memory) -> u32;
}

/// The send and receive rings of a queue pair.
pub(crate) trait WorkRings: Send {
    /// Notes new work. The transport then fetches it.
    fn doorbell(&mut self, memory: &mut Memory, doorbell: Doorbell);

    fn fetch_send(&mut self, memory: &mut Memory) -> Option<SendWork>;

    /// Not called on a queue pair that has a shared receive queue.
    fn fetch_recv(&mut self, memory: &mut Memory) -> Option<RecvWork>;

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

    /// Starts again from the first slot, as the queue pair enters the reset state.
    fn reset(&mut self, memory: &mut Memory);
}
