//! What a program passes to create, modify and query objects.

use std::ffi::{c_int, c_void};

use uverbs_abi::verbs as kernel;

use super::{Gid, Link};
use crate::{cq::Cq, domain::Pd, domain::Td, event::Channel, memory::Buf, srq::Srq};

/// A parent domain's allocator. It takes the domain, its context, a size, an alignment and a type.
pub(crate) type AllocFn = unsafe extern "C" fn(usize, usize, usize, usize, u64) -> *mut u8;
/// Takes the domain, its context, the memory and its type.
pub(crate) type FreeFn = unsafe extern "C" fn(usize, usize, usize, u64);

structures! {
    #[derive(Clone, Copy, Default)]
    struct GlobalRoute = ibv_global_route {
        dgid: Gid,
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }

    #[derive(Clone, Copy, Default)]
    struct AhAttr = ibv_ah_attr {
        grh: GlobalRoute,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }

    struct ParentDomainInitAttr<'a> = ibv_parent_domain_init_attr {
        pd: Option<&'a Pd>,
        td: Option<&'a Td>,
        comp_mask: u32,
        alloc: Option<AllocFn>,
        free: Option<FreeFn>,
        pd_context: usize,
    }

    struct MrInitAttr = ibv_mr_init_attr {
        #[newer] length: usize,
        #[newer] access: u32,
        #[newer] comp_mask: u64,
        #[newer] iova: u64,
        #[newer] addr: *mut u8,
        #[newer] fd: c_int,
        #[newer] fd_offset: u64,
        #[newer] dmah: usize,
        #[newer] buf: *const Buf,
    }

    struct AllocDmAttr = ibv_alloc_dm_attr {
        length: usize,
        log_align_req: u32,
        comp_mask: u32,
    }

    struct CqInitAttrEx<'a> = ibv_cq_init_attr_ex {
        cqe: u32,
        cq_context: *const c_void,
        channel: Option<&'a Channel>,
        comp_vector: u32,
        wc_flags: u64,
        comp_mask: u32,
        flags: u32,
        parent_domain: *const Pd,
    }

    struct ModifyCqAttr = ibv_modify_cq_attr {
        attr_mask: u32,
        moderate: [u16; 2],
    }

    struct ValuesEx = ibv_values_ex {
        comp_mask: u32,
        raw_clock: libc::timespec,
    }

    struct Ece = ibv_ece {
        vendor_id: u32,
        options: u32,
        comp_mask: u32,
    }

    struct QpRateLimitAttr = ibv_qp_rate_limit_attr {
        rate_limit: u32,
        max_burst_sz: u32,
        typical_pkt_sz: u16,
        comp_mask: u32,
    }

    #[derive(Default)]
    struct WcTmInfo = ibv_wc_tm_info {
        tag: u64,
        r#priv: u32,
    }

    struct SrqAttr = ibv_srq_attr {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
    }

    struct SrqInitAttr = ibv_srq_init_attr {
        srq_context: Link<c_void>,
        attr: SrqAttr,
    }

    #[derive(Clone, Copy, Default)]
    struct QpCap = ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    struct QpInitAttr<'a> = ibv_qp_init_attr {
        qp_context: *const c_void,
        send_cq: Option<&'a Cq>,
        recv_cq: Option<&'a Cq>,
        srq: Option<&'a Srq>,
        cap: QpCap,
        qp_type: u32,
        sq_sig_all: c_int,
    }

    struct QpInitAttrEx<'a> = ibv_qp_init_attr_ex {
        qp_context: *const c_void,
        send_cq: Option<&'a Cq>,
        recv_cq: Option<&'a Cq>,
        srq: Option<&'a Srq>,
        cap: QpCap,
        qp_type: u32,
        sq_sig_all: c_int,
        comp_mask: u32,
        pd: Option<&'a Pd>,
        xrcd: Option<&'a crate::xrc::Xrcd>,
        create_flags: u32,
        max_tso_header: u16,
        rwq_ind_tbl: usize,
        rx_hash_conf: [u64; 3],
        source_qpn: u32,
        send_ops_flags: u64,
    }

    #[derive(Default)]
    struct QpAttr = ibv_qp_attr {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        cap: QpCap,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        rate_limit: u32,
    }

    struct KernelQpAttr = ib_uverbs_qp_attr {
        qp_attr_mask: u32,
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        ah_attr: kernel::AhAttr,
        alt_ah_attr: kernel::AhAttr,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 5],
    }
}
