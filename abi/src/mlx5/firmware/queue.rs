//! Event, completion, shared receive and Ethernet queues.
//!
//! A command that makes a ring is followed by the bus addresses of its pages. A page has
//! 2^(12 + `log_page_size`) bytes, and the ring starts `page_offset` 64ths into the first.

c_enum! {
    /// The state of a send queue, receive queue or RMP.
    enum QueueState: u8 {
        Reset = 0,
        Ready = 1,
        Error = 3,
    }
}

ifc_struct! {
    /// An event queue.
    struct EqContext = "mlx5_ifc_eqc_bits" [0x200] {
        page_offset: u8 [0x54; 6],
        log_eq_size: u8 [0x63; 5],
        uar_page: u32 [0x68; 24],
        intr: u16 [0xb4; 12],
        log_page_size: u8 [0xc3; 5],
    }

    /// Makes an event queue. `events` has a bit for each type that it takes.
    struct CreateEq = "mlx5_ifc_create_eq_in_bits" [0x880] {
        context: EqContext [0x80; 512] = "eq_context_entry",
        events: u64 [0x2c0; 64] = "event_bitmask[0]",
    }

    /// A completion queue.
    struct CqContext = "mlx5_ifc_cqc_bits" [0x200] {
        cqe_sz: u8 [0x8; 3],
        cc: bool [0xb; 1],
        oi: bool [0xe; 1],
        cqe_comp_en: bool [0x11; 1],
        page_offset: u8 [0x54; 6],
        log_cq_size: u8 [0x63; 5],
        uar_page: u32 [0x68; 24],
        eqn: u32 [0xa0; 32] = "c_eqn_or_apu_element",
        log_page_size: u8 [0xc3; 5],
        dbr_addr: u64 [0x1c0; 64],
    }

    /// Makes a completion queue.
    struct CreateCq = "mlx5_ifc_create_cq_in_bits" [0x880] {
        context: CqContext [0x80; 512] = "cq_context",
    }

    /// Sets its moderation, or with a modifier of 1 resizes it.
    struct ModifyCq = "mlx5_ifc_modify_cq_in_bits" [0x880] {
        cqn: u32 [0x48; 24],
        context: CqContext [0x80; 512] = "cq_context",
    }

    /// The ring of a send queue, receive queue or RMP.
    struct WorkQueue = "mlx5_ifc_wq_bits" [0x600] {
        wq_signature: bool [0x4; 1],
        page_offset: u8 [0x2b; 5],
        lwm: u16 [0x30; 16],
        pd: u32 [0x48; 24],
        uar_page: u32 [0x68; 24],
        dbr_addr: u64 [0x80; 64],
        log_wq_stride: u8 [0x10c; 4],
        log_wq_pg_sz: u8 [0x113; 5],
        log_wq_sz: u8 [0x11b; 5],
    }

    /// Makes a shared receive queue: a "receive memory pool".
    struct CreateRmp = "mlx5_ifc_create_rmp_in_bits" [0x880] {
        wq: WorkQueue [0x280; 1536] = "ctx.wq",
    }

    /// Sets its limit.
    struct ModifyRmp = "mlx5_ifc_modify_rmp_in_bits" [0x880] {
        rmpn: u32 [0x48; 24],
        sets_lwm: bool [0xbf; 1] = "bitmask.lwm",
        lwm: u16 [0x2b0; 16] = "ctx.wq.lwm",
    }

    /// Its limit.
    struct QueryRmpOut = "mlx5_ifc_query_rmp_out_bits" [0x880] {
        lwm: u16 [0x2b0; 16] = "rmp_context.wq.lwm",
    }

    /// An XRC shared receive queue.
    struct XrcSrqContext = "mlx5_ifc_xrc_srqc_bits" [0x200] {
        log_xrc_srq_size: u8 [0x4; 4],
        wq_signature: bool [0x20; 1],
        log_rq_stride: u8 [0x25; 3],
        xrcd: u32 [0x28; 24],
        page_offset: u8 [0x40; 6],
        cqn: u32 [0x48; 24],
        log_page_size: u8 [0x82; 6],
        user_index: u32 [0x88; 24],
        pd: u32 [0xc8; 24],
        lwm: u16 [0xe0; 16],
        db_record_addr_h: u32 [0x140; 32],
        db_record_addr_l: u32 [0x160; 30],
    }

    /// Makes one.
    struct CreateXrcSrq = "mlx5_ifc_create_xrc_srq_in_bits" [0x880] {
        context: XrcSrqContext [0x80; 512] = "xrc_srq_context_entry",
    }

    /// Sets its limit.
    struct ArmXrcSrq = "mlx5_ifc_arm_xrc_srq_in_bits" [0x80] {
        xrc_srqn: u32 [0x48; 24],
        lwm: u16 [0x70; 16],
    }

    /// Its limit.
    struct QueryXrcSrqOut = "mlx5_ifc_query_xrc_srq_out_bits" [0x880] {
        lwm: u16 [0x160; 16] = "xrc_srq_context_entry.lwm",
    }

    /// Makes an Ethernet send queue.
    struct CreateSq = "mlx5_ifc_create_sq_in_bits" [0x880] {
        cqn: u32 [0x148; 24] = "ctx.cqn",
        wq: WorkQueue [0x280; 1536] = "ctx.wq",
    }

    /// Changes its state.
    struct ModifySq = "mlx5_ifc_modify_sq_in_bits" [0x880] {
        sq_state: u8 [0x40; 4],
        sqn: u32 [0x48; 24],
        state: u8 [0x108; 4] = "ctx.state",
    }

    /// Makes an Ethernet receive queue.
    struct CreateRq = "mlx5_ifc_create_rq_in_bits" [0x880] {
        cqn: u32 [0x148; 24] = "ctx.cqn",
    }

    /// Names a flow table.
    struct DestroyFlowTable = "mlx5_ifc_destroy_flow_table_in_bits" [0x200] {
        table_id: u32 [0xa8; 24],
    }

    /// Names a flow group.
    struct DestroyFlowGroup = "mlx5_ifc_destroy_flow_group_in_bits" [0x200] {
        group_id: u32 [0xc0; 32],
    }
}
