//! What the kernel knows of an adapter model: its fixed facts, and its driver's checks.
//!
//! The uverbs core has already made its own checks, and owns numbers, handles, use counts, events
//! and QP state. A driver turns a command's private data into the rings of a queue.

use std::net::Ipv6Addr;
use std::sync::Arc;

use bitflags::bitflags;
pub(crate) use uverbs_abi::verbs::QpCap as Capacity;
use uverbs_abi::verbs::{QpType, read_extensible};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::dialect::Dialect;
use super::host::Host;
use crate::hca::{CompletionRing, Doorbell, SharedRing, Target, WorkRings};
use crate::memory::Mapping;
use crate::transport::{Service, srd};
use crate::{Config, Errno, Limits, Result};

/// Mellanox's PCI vendor id.
pub(crate) const MELLANOX: u16 = 0x15b3;

/// Makes the driver's state for a new context, from the private data of the command.
pub(crate) type Open = fn(&Config, &Host, &mut DriverData) -> Result<Box<dyn Driver>>;

/// The fixed facts of a model.
pub(crate) struct Profile {
    /// The kernel driver, as device names begin: `mlx5`.
    pub driver: &'static str,
    /// An `rdma_driver_id`.
    pub driver_id: u32,
    /// The version of the driver-private data.
    pub abi_version: u32,
    pub pci_vendor: u16,
    pub pci_device: u16,
    /// Major, minor and subminor.
    pub firmware: [u16; 3],
    pub max_mtu: u32,
    /// The speed of each of the port's four lanes, in InfiniBand's encoding.
    pub lane_speed: u8,
    pub limits: Limits,
    pub features: Features,
    pub dialect: Dialect,
    pub open: Open,
}

bitflags! {
    /// Verbs that not every driver has.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Features: u16 {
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
        const CQ_MODERATION = 1 << 8;
        /// There is a key whose writes are discarded.
        const NULL_KEY = 1 << 9;
        const PORT_SPEED = 1 << 10;
        /// The driver has a limit of its own for receive queues, above `max_qp_wr`.
        const DEEPER_RECEIVES = 1 << 11;
        const XRC = 1 << 12;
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
    pub is_xrc: bool,
}

/// A queue pair to be made. The driver changes the capacity to what it grants.
#[derive(Debug)]
pub(crate) struct QpRequest {
    pub number: u32,
    pub pd: u32,
    pub kind: QpType,
    pub service: Service,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// The number of its shared receive queue.
    pub srq: Option<u32>,
    pub send_cqe_size: usize,
    pub recv_cqe_size: usize,
    /// Set by a driver that counts the users of the doorbell register that it chose.
    pub register: Option<Arc<()>>,
    /// Set by EFA's driver, whose datagrams have a protocol of their own.
    pub srd: Option<srd::Options>,
}

/// An address handle to be made.
#[derive(Debug)]
pub(crate) struct AhRequest {
    pub pd: u32,
    pub gid: Ipv6Addr,
    /// The destination's, on RoCE.
    pub mac: Option<[u8; 6]>,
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

    /// What the context was told when it was made.
    fn describe(&self) -> Result<Vec<u8>> {
        Err(Errno::OPNOTSUPP)
    }

    /// Brings the page with the adapter's clock up to date.
    fn tick(&self) {}

    fn alloc_pd(&mut self, number: u32, data: &mut DriverData) -> Result<()>;

    fn reg_mr(&mut self, _data: &mut DriverData) -> Result<()> {
        Ok(())
    }

    fn alloc_mw(&mut self, _data: &mut DriverData) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }

    fn create_cq(
        &mut self,
        host: &Host,
        request: &CqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn CompletionRing>>;

    fn resize_cq(
        &mut self,
        host: &Host,
        ring: &mut dyn CompletionRing,
        entries: u32,
        data: &mut DriverData,
    ) -> Result<()>;

    fn create_srq(
        &mut self,
        host: &Host,
        request: &mut SrqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn SharedRing>>;

    fn create_qp(
        &mut self,
        host: &Host,
        request: &mut QpRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn WorkRings>>;

    /// The rings of a receiving XRC queue pair, which are empty.
    fn create_xrc_target(&mut self, _number: u32) -> Result<Box<dyn WorkRings>> {
        Err(Errno::OPNOTSUPP)
    }

    fn modify_qp(&mut self, _data: &mut DriverData) -> Result<()> {
        Ok(())
    }

    /// Returns the adapter's number for it, if it has any.
    fn create_ah(&mut self, _request: &AhRequest, _data: &mut DriverData) -> Result<u16> {
        Err(Errno::OPNOTSUPP)
    }

    fn destroy_ah(&mut self, _number: u16) {}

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

    /// Makes a doorbell of a store at an mmap offset. A store that means nothing is ignored.
    fn route(&self, offset: u64, value: u64) -> Option<(Target, Doorbell)>;
}
