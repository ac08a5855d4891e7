//! Completion queues and their channels.

c_enum! {
    /// How a work request ended.
    enum WcStatus: u8 {
        Success = 0,
        LocalLength = 1,
        LocalQpOperation = 2,
        LocalEecOperation = 3,
        LocalProtection = 4,
        Flushed = 5,
        WindowBind = 6,
        BadResponse = 7,
        LocalAccess = 8,
        RemoteInvalidRequest = 9,
        RemoteAccess = 10,
        RemoteOperation = 11,
        RetryExceeded = 12,
        RnrRetryExceeded = 13,
        LocalRddViolation = 14,
        RemoteInvalidRdRequest = 15,
        RemoteAborted = 16,
        InvalidEecNumber = 17,
        InvalidEecState = 18,
        Fatal = 19,
        ResponseTimeout = 20,
        General = 21,
    }
}

c_flags! {
    /// Options of a new completion queue.
    struct CqFlags: u32 {
        TIMESTAMP_COMPLETION = 1 << 0,
        IGNORE_OVERRUN = 1 << 1,
    }

    /// What an [`ExModifyCq`] changes.
    struct CqAttrMask: u32 {
        MODERATE = 1 << 0,
    }
}

c_struct! {
    /// Opens a completion channel.
    struct CreateCompChannel = "ib_uverbs_create_comp_channel" {
        response: u64,
    }

    /// The new channel's descriptor.
    struct CreateCompChannelResp = "ib_uverbs_create_comp_channel_resp" {
        fd: u32,
    }

    /// Resizes a completion queue.
    struct ResizeCq = "ib_uverbs_resize_cq" {
        response: u64,
        cq_handle: u32,
        cqe: u32,
    }

    /// The size granted.
    struct ResizeCqResp = "ib_uverbs_resize_cq_resp" {
        cqe: u32,
        reserved: u32,
    }

    /// Arms a queue whose driver has no doorbell for it.
    struct ReqNotifyCq = "ib_uverbs_req_notify_cq" {
        cq_handle: u32,
        solicited_only: u32,
    }

    /// Sets how many completions, or how many microseconds, an event may wait for.
    struct ExModifyCq = "ib_uverbs_ex_modify_cq" {
        cq_handle: u32,
        attr_mask: u32,
        cq_count: u16 = "attr.cq_count",
        cq_period: u16 = "attr.cq_period",
        reserved: u32,
    }

    /// How many events were read for a queue that is now destroyed.
    struct DestroyCqResp = "ib_uverbs_destroy_cq_resp" {
        comp_events_reported: u32,
        async_events_reported: u32,
    }
}
