//! Set-up: how a provider makes contexts, domains, queues and addresses.
//!
//! Each creating call gets a `submit` closure, which sends the generic command with the
//! provider's private data and returns the kernel's answer. If the provider fails after that, the
//! caller destroys the kernel object.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use crate::{
    AnyAddress, AnyCompletionRing, AnyRecvRing, AnySendRing, AnySharedRing, AnyView, Attribute,
    CqControl, DriverData, Error, Extensions, Ops, Pages, Result,
};

/// Sends a command with the provider's private data.
pub type Submit<'a, T> = &'a mut dyn FnMut(DriverData<'_>) -> Result<T>;

/// Memory that the adapter uses until the kernel has destroyed the object. If that fails, the
/// caller leaks it.
pub type Backing = Box<dyn Any + Send + Sync>;

/// An open device. The direct-verbs libraries downcast it.
pub trait Adapter: Any + Debug + Send + Sync {
    /// Makes a protection domain. `submit` returns its handle.
    fn alloc_pd(&self, submit: Submit<'_, u32>) -> Result<Box<dyn Domain>>;

    /// Makes a completion queue.
    fn create_cq(&self, request: &CqRequest, submit: SubmitCq<'_>) -> Result<NewCq>;

    /// The most of each size that a QP can have, if the device's attributes don't tell.
    fn largest_qp(&self) -> Option<QpSize> {
        None
    }

    /// Sets aside what the QPs of one thread will share, if the adapter has anything for that.
    fn alloc_td(&self) -> Result<Option<ThreadDomain>> {
        Ok(None)
    }

    /// An attribute of the driver's own that each CQ's creation must carry: its id and its value.
    fn create_cq_attribute(&self) -> Option<(u16, u32)> {
        None
    }

    /// Sends the command that registers a user's memory.
    fn reg_mr(&self, submit: Submit<'_, ()>) -> Result<()> {
        submit(DriverData::default())
    }

    /// The private input of the command that sets a shared receive queue's limit.
    fn modify_srq_input(&self) -> &[u8] {
        &[]
    }

    /// Sends the command that allocates a memory window.
    fn alloc_mw(&self, submit: Submit<'_, ()>) -> Result<()> {
        submit(DriverData::default())
    }

    /// Allocates `len` bytes of the adapter's own memory and maps them. `submit` sends the
    /// command with the driver's extra attributes.
    fn alloc_dm(
        &self,
        _len: usize,
        _submit: &mut dyn FnMut(&mut [Attribute<'_>]) -> Result<()>,
    ) -> Result<DeviceMemory> {
        Err(Error::Unsupported("device memory"))
    }

    /// The verbs that only some adapters have.
    fn extensions(&self) -> Result<&dyn Extensions> {
        Err(Error::Unsupported("this verb"))
    }

    /// Reads the clock that stamps completions.
    fn read_clock(&self) -> Result<u64> {
        Err(Error::Unsupported("reading the adapter's clock"))
    }
}

/// A protection domain. It is dropped before the kernel's domain is destroyed, and after
/// everything that was made in it.
pub trait Domain: Any + Debug + Send + Sync {
    /// Makes a queue pair.
    fn create_qp(&self, request: &QpRequest<'_>, submit: SubmitQp<'_>) -> Result<NewQp>;

    /// Makes a shared receive queue.
    fn create_srq(&self, size: SrqSize, submit: SubmitSrq<'_>) -> Result<NewSrq>;

    /// Makes a shared receive queue of an XRC domain.
    fn create_xrc_srq(&self, _size: SrqSize, _submit: SubmitSrq<'_>) -> Result<NewSrq> {
        Err(Error::Unsupported("XRC"))
    }

    /// Makes an address for datagrams. A provider that needs no kernel object skips `submit`.
    fn create_ah(&self, path: &Path, submit: Submit<'_, ()>) -> Result<AnyAddress>;
}

/// A mapping of device memory, which takes aligned 32-bit loads and stores.
#[derive(Debug)]
pub struct DeviceMemory {
    /// The mapped pages.
    pub pages: Pages,
    /// Where in them the allocation starts.
    pub offset: usize,
    /// Where it starts in the adapter's own memory.
    pub start: u64,
}

/// What a new CQ should be like.
#[derive(Clone, Copy, Debug)]
pub struct CqRequest {
    /// The completions that it must hold: at least one, and within the device's limit.
    pub entries: u32,
    /// Use 128-byte CQEs, which carry longer payloads.
    pub wide_entries: bool,
    /// It will raise events.
    pub has_channel: bool,
    /// Keep the GIDs of senders for which there is no address handle.
    pub source_gids: bool,
}

impl CqRequest {
    /// A plain CQ.
    pub const fn new(entries: u32) -> Self {
        Self {
            entries,
            wide_entries: false,
            has_channel: false,
            source_gids: false,
        }
    }
}

/// Creates the kernel's CQ with this many entries.
pub type SubmitCq<'a> = &'a mut dyn FnMut(u32, DriverData<'_>) -> Result<CqCreated>;

/// The kernel's answer for a new CQ.
#[derive(Clone, Copy, Debug)]
pub struct CqCreated {
    /// Its handle.
    pub handle: u32,
    /// Its capacity.
    pub entries: u32,
}

/// The parts of a new CQ.
#[derive(Debug)]
pub struct NewCq {
    /// The poller's.
    pub ring: AnyCompletionRing,
    /// Everybody's.
    pub control: Box<dyn CqControl>,
    /// The completions that it holds.
    pub capacity: u32,
}

/// A QP's service type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// The requester of an extended reliable connection. It has no receive queue.
    Xrc,
    /// The responder of one, which has no queues.
    XrcTarget,
    /// EFA's scalable reliable datagram.
    Srd,
}

/// The sizes of a QP's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpSize {
    /// Outstanding send requests.
    pub max_send_wr: u32,
    /// Outstanding receive requests; zero with a shared receive queue.
    pub max_recv_wr: u32,
    /// Segments in a send request.
    pub max_send_sge: u32,
    /// Segments in a receive request.
    pub max_recv_sge: u32,
    /// Bytes of inline data.
    pub max_inline: u32,
}

/// What a new QP should be like.
#[derive(Clone, Copy, Debug)]
pub struct QpRequest<'a> {
    /// Its service type.
    pub service: Service,
    /// The least that will do. Depths and segment counts are within the device's limits; too much
    /// inline data gives [`Error::Limit`] with [`INLINE_DATA`] and the most that would fit.
    pub size: QpSize,
    /// The operations that its WQEs must have room for. Others may be refused if they don't fit.
    pub ops: Ops,
    /// Grant all that the stock provider does, even if the very largest requests are then refused.
    pub as_stock: bool,
    /// The device's limit on segments, which hints at the largest WQE that it takes.
    pub device_max_sge: u32,
    /// The view of its shared receive queue, if it has one.
    pub srq: Option<&'a AnyView>,
    /// Let small payloads arrive inside CQEs, if the adapter can.
    pub scatter_to_cqe: bool,
    /// That includes the answers to reads and atomics, even if some requests are unsignalled.
    pub scatter_answers: bool,
    /// The thread domain that it is made in.
    pub thread: Option<&'a ThreadDomain>,
}

/// What a provider keeps for QPs to which no two threads ever post at once. A false promise garbles
/// doorbells, but touches no memory of the process.
#[derive(Clone, Debug)]
pub struct ThreadDomain(pub(crate) Arc<dyn Any + Send + Sync>);

/// The `what` of an [`Error::Limit`] on inline data.
pub const INLINE_DATA: &str = "the size of inline data";

/// Creates the kernel's QP with these sizes.
pub type SubmitQp<'a> = &'a mut dyn FnMut(QpSize, DriverData<'_>) -> Result<QpCreated>;

/// The kernel's answer for a new QP.
#[derive(Clone, Copy, Debug)]
pub struct QpCreated {
    /// Its handle.
    pub handle: u32,
    /// Its number.
    pub number: u32,
    /// The sizes that the kernel granted.
    pub size: QpSize,
}

/// The parts of a new QP.
#[derive(Debug)]
pub struct NewQp {
    /// The send queue. With a granted depth of zero, nothing is ever staged on it.
    pub send: AnySendRing,
    /// The receive queue, likewise.
    pub recv: AnyRecvRing,
    /// What a poller needs to make sense of its CQEs.
    pub view: AnyView,
    /// Its rings, doorbell records and registers.
    pub backing: Backing,
    /// The sizes granted: the rings hold this many of the largest requests.
    pub size: QpSize,
    /// The operations that the adapter has for this service type.
    pub ops: Ops,
}

/// The sizes of a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqSize {
    /// Outstanding requests.
    pub max_wr: u32,
    /// Segments in a request.
    pub max_sge: u32,
}

/// Creates the kernel's SRQ with these sizes, and returns those that it granted.
pub type SubmitSrq<'a> = &'a mut dyn FnMut(SrqSize, DriverData<'_>) -> Result<SrqSize>;

/// The parts of a new shared receive queue.
#[derive(Debug)]
pub struct NewSrq {
    /// The poster's.
    pub ring: AnySharedRing,
    /// For the QPs that use it.
    pub view: AnyView,
    /// Its ring and doorbell record.
    pub backing: Backing,
    /// The sizes granted.
    pub size: SrqSize,
}

/// The way to a peer, with what the local port and its GID table say about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// The local port.
    pub port: u8,
    /// Whether that port is Ethernet, and not InfiniBand.
    pub ethernet: bool,
    /// The peer's LID.
    pub lid: u16,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the local LID.
    pub path_bits: u8,
    /// The rate limit, as the kernel's `ib_rate`.
    pub static_rate: u8,
    /// The global route, if packets carry one.
    pub global: Option<GlobalPath>,
}

/// The routable part of a [`Path`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GlobalPath {
    /// The peer's GID.
    pub gid: [u8; 16],
    /// The local GID.
    pub source_gid: [u8; 16],
    /// Its index in the port's table.
    pub source_gid_index: u8,
    /// Whether that entry is RoCE v2.
    pub roce_v2: bool,
    /// The flow label.
    pub flow_label: u32,
    /// The hop limit.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}
