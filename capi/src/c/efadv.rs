//! The structures of `<infiniband/efadv.h>`. Most grow at their end, and are passed with a size.

use std::ffi::c_int;
use std::ptr::NonNull;

use zerocopy::{FromBytes, IntoBytes};

use super::Out;

structures! {
    struct DeviceAttr = efadv_device_attr {
        comp_mask: u64,
        max_sq_wr: u32,
        max_rq_wr: u32,
        max_sq_sge: u16,
        max_rq_sge: u16,
        inline_buf_size: u16,
        #[newer] inline_buf_size_ex: u16,
        device_caps: u32,
        max_rdma_size: u32,
    }

    struct AhAttr = efadv_ah_attr {
        comp_mask: u64,
        ahn: u16,
        reserved: [u8; 6],
    }

    struct MrAttr = efadv_mr_attr {
        #[newer] comp_mask: u64,
        #[newer] ic_id_validity: u16,
        #[newer] recv_ic_id: u16,
        #[newer] rdma_read_ic_id: u16,
        #[newer] rdma_recv_ic_id: u16,
    }

    #[derive(FromBytes, IntoBytes)]
    struct SqDepthAttr = efadv_sq_depth_attr {
        #[newer] comp_mask: u64,
        #[newer] flags: u32,
        #[newer] max_send_sge: u32,
        #[newer] max_rdma_sge: u32,
        #[newer] max_inline_data: u32,
    }

    /// C's has four bytes of padding after these.
    #[derive(FromBytes, IntoBytes)]
    struct RqDepthAttr = efadv_rq_depth_attr {
        #[newer] comp_mask: u64,
        #[newer] max_recv_sge: u32,
        #[newer] padding: u32,
    }

    #[derive(FromBytes, IntoBytes)]
    struct QpInitAttr = efadv_qp_init_attr {
        comp_mask: u64,
        driver_qp_type: u32,
        #[newer] flags: u16,
        #[newer] sl: u8,
        #[newer] unused: u8,
        #[newer] wr_flags: u64,
    }

    struct WqAttr = efadv_wq_attr {
        #[newer] comp_mask: u64,
        #[newer] buffer: NonNull<u8>,
        #[newer] entry_size: u32,
        #[newer] num_entries: u32,
        #[newer] doorbell: Option<NonNull<u32>>,
        #[newer] max_batch: u32,
        #[newer] caps: u16,
        #[newer] reserved: [u8; 2],
    }

    #[derive(FromBytes, IntoBytes)]
    struct CqInitAttr = efadv_cq_init_attr {
        comp_mask: u64,
        wc_flags: u64,
        #[newer] flags: u64,
        #[newer] ext_mem_dmabuf: [u64; 4],
    }

    struct CqAttr = efadv_cq_attr {
        #[newer] comp_mask: u64,
        #[newer] buffer: NonNull<u8>,
        #[newer] entry_size: u32,
        #[newer] num_entries: u32,
        #[newer] doorbell: Option<NonNull<u32>>,
    }

    struct Cq = efadv_cq {
        comp_mask: u64,
        wc_read_sgid: unsafe extern "C" fn(*const Cq, Out<[u8; 16]>) -> c_int,
        #[newer] wc_is_unsolicited: extern "C" fn(*const Cq) -> bool,
    }
}
