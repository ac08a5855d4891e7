//! What rxe adds to the generic commands: mostly where to map the rings that it allocated.

use core::ops::RangeInclusive;

/// The versions of the driver's ABI with these layouts. They differ only on 32-bit machines.
pub const ABI_VERSIONS: RangeInclusive<u32> = if usize::BITS == 64 { 1..=2 } else { 2..=2 };

/// The most inline data that the driver grants. No query reports it.
pub const MAX_INLINE_DATA: u32 = 512;

c_struct! {
    /// Where to map a ring. It is the whole answer to creating or resizing a CQ.
    struct MapInfo = "mminfo" {
        offset: u64,
        size: u32,
        pad: u32,
    }

    /// The answer to creating a QP.
    struct CreateQpResponse = "rxe_create_qp_resp" {
        /// Unset if the QP has a shared receive queue.
        rq_mi: MapInfo,
        sq_mi: MapInfo,
    }

    /// The answer to creating a shared receive queue.
    struct CreateSrqResponse = "rxe_create_srq_resp" {
        mi: MapInfo,
        srq_num: u32,
        reserved: u32,
    }

    /// Goes with every change to a shared receive queue.
    struct ModifySrq = "rxe_modify_srq_cmd" {
        /// Where a resize writes the new ring's [`MapInfo`].
        mmap_info_addr: u64,
    }

    /// The answer to creating an address handle.
    struct CreateAhResponse = "rxe_create_ah_resp" {
        /// Left at zero by kernels before 5.16, which want the whole address in each WQE.
        ah_num: u32,
        reserved: u32,
    }
}
