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

    IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1 << 0;
    IBV_CQ_INIT_ATTR_MASK_PD: u32 = 1 << 1;
    IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1 << 0;

    IBV_QP_INIT_ATTR_PD: u32 = 1 << 0;
    IBV_QP_INIT_ATTR_CREATE_FLAGS: u32 = 1 << 2;
    IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;

    IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT: u32 = 1 << 1;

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

    IBV_FORK_DISABLED: c_int = 0;
    IBV_FORK_ENABLED: c_int = 1;
    IBV_FORK_UNNEEDED: c_int = 2;

    IBV_NODE_CA: c_int = 1;
    IBV_TRANSPORT_IB: c_int = 0;
}
