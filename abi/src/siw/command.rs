//! What siw adds to the generic commands: mostly where to map the rings that it allocated.

use crate::DriverId;

/// The kernel's number for the driver.
pub const DRIVER: DriverId = DriverId(18);

/// The version of the driver's ABI with these layouts.
pub const ABI_VERSION: u32 = 1;

c_struct! {
    /// The answer to creating a context.
    struct AllocContextResponse = "siw_uresp_alloc_ctx" {
        dev_id: u32,
        pad: u32,
    }

    /// Goes with registering memory.
    struct RegMr = "siw_ureq_reg_mr" {
        /// The low byte of the region's keys.
        stag_key: u8,
        reserved: [u8; 3],
        pad: u32,
    }

    /// The answer to registering memory.
    struct RegMrResponse = "siw_uresp_reg_mr" {
        stag: u32,
        pad: u32,
    }

    /// The answer to creating a CQ. Here and below, a key is the offset at which to map a ring.
    struct CreateCqResponse = "siw_uresp_create_cq" {
        cq_id: u32,
        num_cqe: u32,
        cq_key: u64,
    }

    /// The answer to creating a QP.
    struct CreateQpResponse = "siw_uresp_create_qp" {
        qp_id: u32,
        num_sqe: u32,
        num_rqe: u32,
        pad: u32,
        sq_key: u64,
        /// Unset if the QP has a shared receive queue, or a receive depth of zero.
        rq_key: u64,
    }

    /// The answer to creating a shared receive queue.
    struct CreateSrqResponse = "siw_uresp_create_srq" {
        num_rqe: u32,
        pad: u32,
        srq_key: u64,
    }
}
