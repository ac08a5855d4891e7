//! What `ib_mthca` adds to the uverbs commands: `<rdma/mthca-abi.h>`.
//!
//! The kernel never sees a ring's address. Software registers the ring as a memory region at
//! iova 0 and passes its key. The `db` fields name Arbel's doorbell records, and are zero on Tavor.

/// The newest version of the driver's ABI.
pub const ABI_VERSION: u32 = 1;

c_flags! {
    /// How the adapter treats a memory region.
    struct MrAttributes: u32 {
        /// A write to the region waits for all earlier DMA, as a CQE must for its payload.
        DMA_SYNC = 1,
    }
}

c_struct! {
    /// The answer for a new context.
    struct AllocContextResponse = "mthca_alloc_ucontext_resp" {
        /// How many QPs the adapter has.
        qp_tab_size: u32,
        /// Bytes of doorbell records that the context may use.
        uarc_size: u32,
    }

    /// The answer for a new protection domain.
    struct AllocPdResponse = "mthca_alloc_pd_resp" {
        /// The adapter's number for the domain.
        pdn: u32,
        reserved: u32,
    }

    /// Goes with every registration.
    struct RegMr = "mthca_reg_mr" {
        /// [`MrAttributes`].
        mr_attrs: u32,
        reserved: u32,
    }

    /// A new CQ.
    struct CreateCq = "mthca_create_cq" {
        /// The key of the ring's region.
        lkey: u32,
        /// The domain of that region.
        pdn: u32,
        /// The page that holds the arming record.
        arm_db_page: u64,
        /// The page that holds the consumer index.
        set_db_page: u64,
        /// The arming record's index in the context.
        arm_db_index: u32,
        /// The consumer record's index in the context.
        set_db_index: u32,
    }

    /// The answer for a new CQ.
    struct CreateCqResponse = "mthca_create_cq_resp" {
        /// The adapter's number for the CQ.
        cqn: u32,
        reserved: u32,
    }

    /// A CQ's new ring.
    struct ResizeCq = "mthca_resize_cq" {
        /// The key of the new ring's region.
        lkey: u32,
        reserved: u32,
    }

    /// A new SRQ.
    struct CreateSrq = "mthca_create_srq" {
        /// The key of the ring's region.
        lkey: u32,
        /// The record's index in the context.
        db_index: u32,
        /// The page that holds the record.
        db_page: u64,
    }

    /// The answer for a new SRQ.
    struct CreateSrqResponse = "mthca_create_srq_resp" {
        /// The adapter's number for the SRQ.
        srqn: u32,
        reserved: u32,
    }

    /// A new QP.
    struct CreateQp = "mthca_create_qp" {
        /// The key of the region that holds both rings.
        lkey: u32,
        reserved: u32,
        /// The page that holds the send record.
        sq_db_page: u64,
        /// The page that holds the receive record.
        rq_db_page: u64,
        /// The send record's index in the context.
        sq_db_index: u32,
        /// The receive record's index in the context.
        rq_db_index: u32,
    }
}
