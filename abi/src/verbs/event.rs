//! What a read of an event descriptor gives.

c_enum! {
    /// What an asynchronous event reports.
    enum EventType: u32 {
        CqErr = 0,
        QpFatal = 1,
        QpReqErr = 2,
        QpAccessErr = 3,
        CommEst = 4,
        SqDrained = 5,
        PathMig = 6,
        PathMigErr = 7,
        DeviceFatal = 8,
        PortActive = 9,
        PortErr = 10,
        LidChange = 11,
        PkeyChange = 12,
        SmChange = 13,
        SrqErr = 14,
        SrqLimitReached = 15,
        QpLastWqeReached = 16,
        ClientReregister = 17,
        GidChange = 18,
        WqFatal = 19,
        DeviceSpeedChange = 20,
    }
}

c_struct! {
    /// An asynchronous event.
    struct AsyncEventDesc = "ib_uverbs_async_event_desc" {
        /// The object's user handle, or the port's number.
        element: u64,
        /// An [`EventType`].
        event_type: u32,
        reserved: u32,
    }

    /// A completion event.
    struct CompEventDesc = "ib_uverbs_comp_event_desc" {
        /// The queue's user handle.
        cq_handle: u64,
    }
}
