//! The verbs that only some adapters have.

use std::fmt::Debug;
use std::sync::Arc;

use crate::{AnyView, CqRequest, DeviceMemory, Domain, NewCq, Pages, Result, Submit, SubmitCq};

/// What an [`Adapter`](crate::Adapter) may offer besides. A QP is named by its view.
pub trait Extensions {
    /// The local key that reads as zeros and discards what is written.
    fn null_key(&self) -> Result<u32>;

    /// What the kernel's generic answer leaves out. `query_device` sends that command again.
    fn capabilities(&self, query_device: Submit<'_, ()>) -> Result<ExtraCapabilities>;

    /// Turns a completion's timestamp into nanoseconds since 1970.
    fn time_of_day(&self, timestamp: u64) -> Result<u64>;

    /// Takes up a protection domain that another context of the same open file made.
    fn import_pd(&self, handle: u32) -> Result<Box<dyn Domain>>;

    /// Maps such a context's device memory, and tells its length.
    fn import_dm(&self, handle: u32) -> Result<(DeviceMemory, usize)>;

    /// The same domain, with the rings of its queues in memory from `allocator`.
    fn lend_to_domain(
        &self,
        domain: &dyn Domain,
        allocator: Arc<dyn RingAllocator>,
    ) -> Result<Box<dyn Domain>>;

    /// Makes a CQ in memory from `allocator`.
    fn create_lent_cq(
        &self,
        request: &CqRequest,
        allocator: Arc<dyn RingAllocator>,
        submit: SubmitCq<'_>,
    ) -> Result<NewCq>;

    /// The options that a QP supports or, once it has taken an offer, those that it uses.
    fn ece(&self, qp: &AnyView) -> Result<Ece>;

    /// Offers a QP the options of its peer, for its next change.
    fn offer_ece(&self, qp: &AnyView, ece: Ece) -> Result<()>;

    /// Whether such an offer is waiting, which takes [`modify_qp`](Self::modify_qp).
    fn has_ece_offer(&self, qp: &AnyView) -> bool;

    /// Sends the extended command that changes a QP.
    fn modify_qp(&self, qp: &AnyView, limit: RateLimit, submit: Submit<'_, ()>) -> Result<()>;
}

/// Enhanced connection establishment: a vendor's options, on which the ends of a connection agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ece {
    /// The vendor's PCI id.
    pub vendor: u32,
    /// Its options.
    pub options: u32,
}

/// How fast a QP may send. Zero leaves each to the adapter.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimit {
    /// In kb/s.
    pub rate: u32,
    /// The most bytes that are sent back to back.
    pub burst: u32,
    /// The usual size of a packet.
    pub packet_size: u16,
}

/// Capabilities that the driver reports in its own way.
#[derive(Clone, Copy, Debug, Default)]
pub struct ExtraCapabilities {
    /// The lowest and the highest [`RateLimit::rate`].
    pub rates: [u32; 2],
    /// A bit for each type of QP that can have one.
    pub paced_transports: u32,
    /// Whether its bursts can be sized.
    pub sizes_bursts: bool,
    /// For fetch-and-add, swap and compare-and-swap, the operands that are atomic on the PCI bus:
    /// a bit each for 4, 8 and 16 bytes.
    pub pci_atomics: [u16; 3],
}

/// A program's own source of the memory that it shares with the adapter.
pub trait RingAllocator: Debug + Send + Sync {
    /// `len` bytes of any content, or `None` to leave it to the provider. `purpose` is the
    /// driver's id in the high half, and its own code for the resource in the low one.
    fn allocate(&self, len: usize, alignment: usize, purpose: u64) -> Result<Option<Pages>>;
}
