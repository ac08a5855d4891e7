//! The header's constants, but for those that it shares with the kernel.

use std::ffi::c_int;

/// Declares constants, and lists them for the C compiler to check.
macro_rules! constants {
    ($($(#[$age:ident])? $name:ident: $type:ty = $value:expr;)*) => {
        $(pub(crate) const $name: $type = $value;)*

        /// Each name, its value, and whether some of the supported headers lack it.
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, i64, bool)] =
            &[$((stringify!($name), $name as i64, !stringify!($($age)?).is_empty()),)*];
    };
}

constants! {
    IBV_WR_RDMA_WRITE: u32 = 0;
    IBV_WR_RDMA_WRITE_WITH_IMM: u32 = 1;
    IBV_WR_SEND: u32 = 2;
    IBV_WR_SEND_WITH_IMM: u32 = 3;
    IBV_WR_RDMA_READ: u32 = 4;
    IBV_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
    IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
    IBV_WR_LOCAL_INV: u32 = 7;
    IBV_WR_BIND_MW: u32 = 8;
    IBV_WR_SEND_WITH_INV: u32 = 9;

    IBV_SEND_INLINE: u32 = 1 << 3;

    IBV_WC_GRH: u32 = 1 << 0;
    IBV_WC_WITH_IMM: u32 = 1 << 1;
    IBV_WC_WITH_INV: u32 = 1 << 3;
    IBV_WC_GENERAL_ERR: u32 = 21;

    IBV_WC_STANDARD_FLAGS: u64 = 0x7f;
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP: u64 = 1 << 7;
    IBV_WC_EX_WITH_CVLAN: u64 = 1 << 8;
    IBV_WC_EX_WITH_FLOW_TAG: u64 = 1 << 9;
    IBV_WC_EX_WITH_TM_INFO: u64 = 1 << 10;
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK: u64 = 1 << 11;

    IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1 << 0;
    IBV_CQ_INIT_ATTR_MASK_PD: u32 = 1 << 1;
    IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1 << 0;
    IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN: u32 = 1 << 1;
    IBV_CQ_ATTR_MODERATE: u32 = 1 << 0;

    IBV_QP_INIT_ATTR_PD: u32 = 1 << 0;
    IBV_QP_INIT_ATTR_XRCD: u32 = 1 << 1;
    IBV_QP_INIT_ATTR_CREATE_FLAGS: u32 = 1 << 2;
    IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
    IBV_QP_CREATE_SOURCE_QPN: u32 = 1 << 10;

    IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS: u32 = 1 << 0;
    IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT: u32 = 1 << 1;
    #[newer] IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC: u32 = 1 << 2;

    IBV_VALUES_MASK_RAW_CLOCK: u32 = 1 << 0;
    IBV_ATOMIC_HCA: u32 = 1;
    IBV_ATOMIC_GLOB: u32 = 2;
    IBV_PCI_ATOMIC_OPERATION_8_BYTE_SIZE_SUP: u16 = 1 << 1;

    IBV_DM_MASK_HANDLE: u32 = 1 << 0;
    IBV_MW_TYPE_1: u32 = 1;
    IBV_MW_TYPE_2: u32 = 2;
    IBV_ACCESS_ZERO_BASED: u32 = 1 << 5;

    IBV_REREG_MR_CHANGE_TRANSLATION: u32 = 1 << 0;
    IBV_REREG_MR_CHANGE_PD: u32 = 1 << 1;
    IBV_REREG_MR_CHANGE_ACCESS: u32 = 1 << 2;

    IBV_REREG_MR_ERR_INPUT: c_int = -1;
    IBV_REREG_MR_ERR_CMD: c_int = -4;

    #[newer] IBV_REG_MR_MASK_IOVA: u64 = 1 << 0;
    #[newer] IBV_REG_MR_MASK_ADDR: u64 = 1 << 1;
    #[newer] IBV_REG_MR_MASK_FD: u64 = 1 << 2;
    #[newer] IBV_REG_MR_MASK_FD_OFFSET: u64 = 1 << 3;
    #[newer] IBV_REG_MR_MASK_BUF: u64 = 1 << 5;

    IBV_FORK_DISABLED: c_int = 0;
    IBV_FORK_ENABLED: c_int = 1;
    IBV_FORK_UNNEEDED: c_int = 2;

    IBV_QPT_DRIVER: u32 = 0xff;
    IBV_QPS_UNKNOWN: u32 = 7;

    IBV_XRCD_INIT_ATTR_FD: u32 = 1 << 0;
    IBV_XRCD_INIT_ATTR_OFLAGS: u32 = 1 << 1;

    IBV_QP_OPEN_ATTR_NUM: u32 = 1 << 0;
    IBV_QP_OPEN_ATTR_XRCD: u32 = 1 << 1;
    IBV_QP_OPEN_ATTR_CONTEXT: u32 = 1 << 2;
    IBV_QP_OPEN_ATTR_TYPE: u32 = 1 << 3;

    IBV_SRQ_INIT_ATTR_TYPE: u32 = 1 << 0;
    IBV_SRQ_INIT_ATTR_PD: u32 = 1 << 1;
    IBV_SRQ_INIT_ATTR_XRCD: u32 = 1 << 2;
    IBV_SRQ_INIT_ATTR_CQ: u32 = 1 << 3;
    IBV_SRQ_INIT_ATTR_TM: u32 = 1 << 4;

    MLX5DV_CONTEXT_FLAGS_DEVX: u32 = 1 << 0;
    #[newer] MLX5DV_CONTEXT_ATTR_MASK_FD_ARRAY: u64 = 1 << 0;
    #[newer] MLX5DV_CONTEXT_FLAGS_BLUEFLAME: u64 = 1 << 8;

    MLX5DV_CONTEXT_MASK_CQE_COMPRESION: u64 = 1 << 0;
    MLX5DV_CONTEXT_MASK_SWP: u64 = 1 << 1;
    MLX5DV_CONTEXT_MASK_STRIDING_RQ: u64 = 1 << 2;
    MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS: u64 = 1 << 3;
    MLX5DV_CONTEXT_MASK_DYN_BFREGS: u64 = 1 << 4;
    MLX5DV_CONTEXT_MASK_CLOCK_INFO_UPDATE: u64 = 1 << 5;
    MLX5DV_CONTEXT_MASK_FLOW_ACTION_FLAGS: u64 = 1 << 6;
    MLX5DV_CONTEXT_MASK_DC_ODP_CAPS: u64 = 1 << 7;
    MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK: u64 = 1 << 8;
    MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD: u64 = 1 << 10;
    MLX5DV_CONTEXT_MASK_DCI_STREAMS: u64 = 1 << 11;
    MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH: u64 = 1 << 12;
    MLX5DV_CONTEXT_MASK_CRYPTO_OFFLOAD: u64 = 1 << 13;
    #[newer] MLX5DV_CONTEXT_MASK_MAX_DC_RD_ATOM: u64 = 1 << 14;

    MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE: u64 = 1 << 0;
    MLX5DV_CQ_INIT_ATTR_MASK_FLAGS: u64 = 1 << 1;
    MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE: u64 = 1 << 2;

    MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS: u64 = 1 << 0;
    MLX5DV_QP_INIT_ATTR_MASK_DC: u64 = 1 << 1;
    MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS: u64 = 1 << 2;
    MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS: u64 = 1 << 3;
    MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;
    MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE: u32 = 1 << 4;
    #[newer] MLX5DV_QP_CREATE_OOO_DP: u32 = 1 << 7;

    MLX5DV_OBJ_QP: u64 = 1 << 0;
    MLX5DV_OBJ_CQ: u64 = 1 << 1;
    MLX5DV_OBJ_SRQ: u64 = 1 << 2;
    MLX5DV_OBJ_RWQ: u64 = 1 << 3;
    MLX5DV_OBJ_DM: u64 = 1 << 4;
    MLX5DV_OBJ_AH: u64 = 1 << 5;
    MLX5DV_OBJ_PD: u64 = 1 << 6;
    #[newer] MLX5DV_OBJ_DEVX: u64 = 1 << 7;
    MLX5DV_QP_MASK_UAR_MMAP_OFFSET: u64 = 1 << 0;
    MLX5DV_SRQ_MASK_SRQN: u64 = 1 << 0;
    MLX5DV_DM_MASK_REMOTE_VA: u64 = 1 << 0;

    IBV_NODE_CA: c_int = 1;
    IBV_NODE_RNIC: c_int = 4;
    IBV_NODE_UNSPECIFIED: c_int = 7;
    IBV_TRANSPORT_IB: c_int = 0;
    IBV_TRANSPORT_IWARP: c_int = 1;
    IBV_TRANSPORT_UNSPECIFIED: c_int = 4;

    EFADV_DEVICE_ATTR_CAPS_RDMA_READ: u32 = 1 << 0;
    EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: u32 = 1 << 1;
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID: u32 = 1 << 2;
    #[newer] EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: u32 = 1 << 3;
    EFADV_QP_DRIVER_TYPE_SRD: u32 = 0;
    EFADV_WC_EX_WITH_SGID: u64 = 1 << 0;
}
