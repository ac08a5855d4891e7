//! What `ib_mthca` adds to the uverbs commands: `<rdma/mthca-abi.h>`.
//!
//! The kernel never sees a ring's address. Software registers the ring as a memory region at
//! iova 0 and passes its key. The `db` fields name Arbel's doorbell records, and are zero on Tavor.

use bitflags::bitflags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The newest version of the driver's ABI.
pub const ABI_VERSION: u32 = 1;

bitflags! {
    /// How the adapter treats a memory region.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MrAttributes: u32 {
        /// A write to the region waits for all earlier DMA, as a CQE must for its payload.
        const DMA_SYNC = 1;
    }
}

/// `mthca_alloc_ucontext_resp`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct AllocContextResponse {
    /// How many QPs the adapter has.
    pub qp_tab_size: u32,
    /// Bytes of doorbell records that the context may use.
    pub uarc_size: u32,
}

/// `mthca_alloc_pd_resp`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct AllocPdResponse {
    /// The adapter's number for the domain.
    pub pdn: u32,
    /// Zero.
    pub reserved: u32,
}

/// `mthca_reg_mr`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct RegMr {
    /// [`MrAttributes`].
    pub mr_attrs: u32,
    /// Zero.
    pub reserved: u32,
}

/// `mthca_create_cq`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct CreateCq {
    /// The key of the ring's region.
    pub lkey: u32,
    /// The domain of that region.
    pub pdn: u32,
    /// The page that holds the arming record.
    pub arm_db_page: u64,
    /// The page that holds the consumer index.
    pub set_db_page: u64,
    /// The arming record's index in the context.
    pub arm_db_index: u32,
    /// The consumer record's index in the context.
    pub set_db_index: u32,
}

/// `mthca_create_cq_resp`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct CreateCqResponse {
    /// The adapter's number for the CQ.
    pub cqn: u32,
    /// Zero.
    pub reserved: u32,
}

/// `mthca_resize_cq`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct ResizeCq {
    /// The key of the new ring's region.
    pub lkey: u32,
    /// Zero.
    pub reserved: u32,
}

/// `mthca_create_srq`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct CreateSrq {
    /// The key of the ring's region.
    pub lkey: u32,
    /// The record's index in the context.
    pub db_index: u32,
    /// The page that holds the record.
    pub db_page: u64,
}

/// `mthca_create_srq_resp`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct CreateSrqResponse {
    /// The adapter's number for the SRQ.
    pub srqn: u32,
    /// Zero.
    pub reserved: u32,
}

/// `mthca_create_qp`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct CreateQp {
    /// The key of the region that holds both rings.
    pub lkey: u32,
    /// Zero.
    pub reserved: u32,
    /// The page that holds the send record.
    pub sq_db_page: u64,
    /// The page that holds the receive record.
    pub rq_db_page: u64,
    /// The send record's index in the context.
    pub sq_db_index: u32,
    /// The receive record's index in the context.
    pub rq_db_index: u32,
}
