//! Shared receive queues.

c_enum! {
    /// What a shared receive queue serves.
    enum SrqType: u32 {
        Basic = 0,
        Xrc = 1,
        TagMatching = 2,
    }
}

c_flags! {
    /// What [`ModifySrq`] changes.
    struct SrqAttrMask: u32 {
        MAX_WR = 1 << 0,
        LIMIT = 1 << 1,
    }
}

c_struct! {
    /// Resizes a queue, or arms its limit event.
    struct ModifySrq = "ib_uverbs_modify_srq" {
        srq_handle: u32,
        /// [`SrqAttrMask`].
        attr_mask: u32,
        max_wr: u32,
        srq_limit: u32,
    }

    /// Asks for a queue's attributes.
    struct QuerySrq = "ib_uverbs_query_srq" {
        response: u64,
        srq_handle: u32,
        reserved: u32,
    }

    /// A queue's attributes.
    struct QuerySrqResp = "ib_uverbs_query_srq_resp" {
        max_wr: u32,
        max_sge: u32,
        srq_limit: u32,
        reserved: u32,
    }

    /// How many events were read for a queue that is now destroyed.
    struct DestroySrqResp = "ib_uverbs_destroy_srq_resp" {
        events_reported: u32,
    }
}
