//! The structures of `<infiniband/mlx5dv.h>`.

use std::ptr::NonNull;

use crate::{ah, cq, domain, memory, qp, srq};

/// A ring of [`Qp`].
#[repr(C)]
pub(crate) struct WorkQueue {
    pub(crate) buf: NonNull<u8>,
    pub(crate) wqe_cnt: u32,
    pub(crate) stride: u32,
}

/// The register of [`Qp`].
#[repr(C)]
pub(crate) struct BlueFlame {
    pub(crate) reg: NonNull<u8>,
    pub(crate) size: u32,
}

/// A member of [`Obj`]: an object, and where to describe it.
#[repr(C)]
pub(crate) struct InOut<'a, Object, Description> {
    pub(crate) r#in: Option<&'a Object>,
    pub(crate) out: Option<NonNull<Description>>,
}

structures! {
    struct ContextAttr = mlx5dv_context_attr {
        flags: u32,
        comp_mask: u64,
        #[newer] fds: usize,
    }

    /// The arrays stand for the capabilities of verbs that we lack, and stay zero.
    struct Context = mlx5dv_context {
        version: u8,
        flags: u64,
        comp_mask: u64,
        cqe_comp_caps: [u32; 2],
        sw_parsing_caps: [u32; 2],
        striding_rq_caps: [u32; 5],
        tunnel_offloads_caps: u32,
        max_dynamic_bfregs: u32,
        max_clock_info_update_nsec: u64,
        flow_action_flags: u32,
        dc_odp_caps: u32,
        hca_core_clock: NonNull<u32>,
        num_lag_ports: u8,
        sig_caps: [u64; 2],
        dci_streams_caps: [u8; 2],
        max_wr_memcpy_length: usize,
        crypto_caps: [u32; 3],
        #[newer] max_dc_rd_atom: u64,
        #[newer] max_dc_init_rd_atom: u64,
        #[newer] reg_c0: [u32; 2],
        #[newer] ooo_recv_wrs_caps: [u32; 5],
    }

    struct ClockInfo = mlx5dv_clock_info {
        nsec: u64,
        last_cycles: u64,
        frac: u64,
        mult: u32,
        shift: u32,
        mask: u64,
    }

    struct CqInitAttr = mlx5dv_cq_init_attr {
        comp_mask: u64,
        cqe_comp_res_format: u8,
        flags: u32,
        cqe_size: u16,
    }

    struct QpInitAttr = mlx5dv_qp_init_attr {
        comp_mask: u64,
        create_flags: u32,
        dc_init_attr: [u64; 2],
        send_ops_flags: u64,
    }

    struct Qp = mlx5dv_qp {
        dbrec: NonNull<u8>,
        sq: WorkQueue,
        rq: WorkQueue,
        bf: BlueFlame,
        comp_mask: u64,
        uar_mmap_offset: u64,
        tirn: u32,
        tisn: u32,
        rqn: u32,
        sqn: u32,
        tir_icm_addr: u64,
    }

    struct Cq = mlx5dv_cq {
        buf: NonNull<u8>,
        dbrec: NonNull<u8>,
        cqe_cnt: u32,
        cqe_size: u32,
        cq_uar: NonNull<u8>,
        cqn: u32,
        comp_mask: u64,
    }

    struct Srq = mlx5dv_srq {
        buf: NonNull<u8>,
        dbrec: NonNull<u8>,
        stride: u32,
        head: u32,
        tail: u32,
        comp_mask: u64,
        srqn: u32,
    }

    struct Dm = mlx5dv_dm {
        buf: NonNull<u8>,
        length: u64,
        comp_mask: u64,
        remote_va: u64,
    }

    struct Ah = mlx5dv_ah {
        av: NonNull<u8>,
        comp_mask: u64,
    }

    struct Pd = mlx5dv_pd {
        pdn: u32,
        comp_mask: u64,
    }

    struct Obj<'a> = mlx5dv_obj {
        qp: InOut<'a, qp::Qp, Qp>,
        cq: InOut<'a, cq::Cq, Cq>,
        srq: InOut<'a, srq::Srq, Srq>,
        rwq: [usize; 2],
        dm: InOut<'a, memory::Dm, Dm>,
        ah: InOut<'a, ah::Ah, Ah>,
        pd: InOut<'a, domain::Pd, Pd>,
        #[newer] devx: [usize; 2],
    }
}
