//! What the `efa` driver adds to the generic commands (`<rdma/efa-abi.h>`).

use crate::verbs::QpAttrMask as Mask;

/// The one value of [`CreateQp::driver_qp_type`].
pub const QP_TYPE_SRD: u32 = 0;

/// The attributes that a QP can be given. The driver refuses a mask with any other.
pub const MODIFIABLE: Mask = Mask::STATE
    .union(Mask::CUR_STATE)
    .union(Mask::EN_SQD_ASYNC_NOTIFY)
    .union(Mask::PKEY_INDEX)
    .union(Mask::PORT)
    .union(Mask::QKEY)
    .union(Mask::SQ_PSN)
    .union(Mask::RNR_RETRY);

/// The attributes that a QP can be asked for, likewise.
pub const QUERYABLE: Mask = MODIFIABLE
    .difference(Mask::CUR_STATE.union(Mask::EN_SQD_ASYNC_NOTIFY))
    .union(Mask::CAP);

c_flags! {
    /// The limits that a provider knows to obey. The driver refuses one that lacks any.
    struct Obeys: u32 {
        TX_BATCH = 1 << 0,
        MIN_SQ_WR = 1 << 1,
    }

    /// The commands to which the driver gives a private answer.
    struct Answers: u32 {
        QUERY_DEVICE = 1 << 0,
        CREATE_AH = 1 << 1,
    }

    /// What the adapter can do.
    struct Capabilities: u32 {
        RDMA_READ = 1 << 0,
        RNR_RETRY = 1 << 1,
        CQ_NOTIFICATIONS = 1 << 2,
        CQ_WITH_SGID = 1 << 3,
        DATA_POLLING_128 = 1 << 4,
        RDMA_WRITE = 1 << 5,
    }

    /// How a CQ is made.
    struct CqFlags: u8 {
        COMPLETION_CHANNEL = 1 << 0,
        /// A receive from a peer without an address handle reports that peer's GID.
        SGID = 1 << 1,
    }

    /// The valid parts of a [`CreateCqResponse`].
    struct CqResponseMask: u32 {
        DB_OFF = 1 << 0,
    }
}

c_struct! {
    /// Goes with creating a context.
    struct AllocContext = "efa_ibv_alloc_ucontext_cmd" {
        /// [`Obeys`].
        comp_mask: u32,
        reserved: u32 = "",
    }

    /// The answer to creating a context.
    struct AllocContextResponse = "efa_ibv_alloc_ucontext_resp" {
        comp_mask: u32,
        /// [`Answers`].
        cmds_supp_udata_mask: u32,
        sub_cqs_per_cq: u16,
        inline_buf_size: u16,
        /// The most bytes in a send ring.
        max_llq_size: u32,
        /// The most that may be written between two doorbells, in 64 bytes. Zero is no limit.
        max_tx_batch: u16,
        min_sq_wr: u16,
        reserved: u32 = "",
    }

    /// The answer to querying the device.
    struct QueryDeviceResponse = "efa_ibv_ex_query_device_resp" {
        comp_mask: u32,
        max_sq_wr: u32,
        /// In descriptors, of which a request takes one for each SGE.
        max_rq_wr: u32,
        max_sq_sge: u16,
        max_rq_sge: u16,
        max_rdma_size: u32,
        /// [`Capabilities`].
        device_caps: u32,
    }

    /// The answer to creating a protection domain.
    struct AllocPdResponse = "efa_ibv_alloc_pd_resp" {
        comp_mask: u32,
        pdn: u16,
        reserved: u16 = "",
    }

    /// Goes with creating a CQ.
    struct CreateCq = "efa_ibv_create_cq" {
        comp_mask: u32,
        cq_entry_size: u32,
        num_sub_cqs: u16,
        /// [`CqFlags`].
        flags: u8,
        reserved: [u8; 5] = "",
    }

    /// The answer to creating a CQ.
    struct CreateCqResponse = "efa_ibv_create_cq_resp" {
        /// [`CqResponseMask`].
        comp_mask: u32,
        reserved: u32 = "",
        q_mmap_key: u64,
        q_mmap_size: u64,
        cq_idx: u16,
        reserved2: u16 = "",
        /// The doorbell's offset in its page.
        db_off: u32,
        db_mmap_key: u64,
    }

    /// Goes with creating a QP. Newer kernels take more fields, which default to zero.
    struct CreateQp = "efa_ibv_create_qp" {
        comp_mask: u32,
        /// In bytes, as the next.
        rq_ring_size: u32,
        sq_ring_size: u32,
        driver_qp_type: u32,
    }

    /// The answer to creating a QP. Each offset is within the first page of its mapping.
    struct CreateQpResponse = "efa_ibv_create_qp_resp" {
        comp_mask: u32,
        rq_db_offset: u32,
        sq_db_offset: u32,
        llq_desc_offset: u32,
        rq_mmap_key: u64,
        rq_mmap_size: u64,
        rq_db_mmap_key: u64,
        sq_db_mmap_key: u64,
        llq_desc_mmap_key: u64,
        send_sub_cq_idx: u16,
        recv_sub_cq_idx: u16,
        reserved: u32 = "",
    }

    /// The answer to creating an address handle.
    struct CreateAhResponse = "efa_ibv_create_ah_resp" {
        comp_mask: u32,
        efa_address_handle: u16,
        reserved: u16 = "",
    }
}

/// The driver's method on a memory region, which tells through which links the adapter reaches it.
pub mod query_mr {
    /// The first id of a driver's own namespace.
    const DRIVER: u16 = 1 << 12;

    /// The method.
    pub const METHOD: u16 = DRIVER;
    /// The region.
    pub const HANDLE: u16 = DRIVER;
    /// Out, `u16` each: a mask of the valid ids, and the ids for receives, reads and incoming writes.
    pub const OUTPUTS: [u16; 4] = [DRIVER + 1, DRIVER + 2, DRIVER + 3, DRIVER + 4];
}
