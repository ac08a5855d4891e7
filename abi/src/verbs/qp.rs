//! Queue pairs.

c_enum! {
    /// A queue pair's transport.
    enum QpType: u8 {
        Rc = 2,
        Uc = 3,
        Ud = 4,
        RawPacket = 8,
        XrcIni = 9,
        XrcTgt = 10,
        Driver = 255,
    }

    /// A queue pair's state.
    enum QpState: u8 {
        Reset = 0,
        Init = 1,
        Rtr = 2,
        Rts = 3,
        Sqd = 4,
        Sqe = 5,
        Err = 6,
    }

    /// The state of path migration.
    enum MigState: u8 {
        Migrated = 0,
        Rearm = 1,
        Armed = 2,
    }
}

c_flags! {
    /// Options of a new queue pair.
    struct QpCreateFlags: u32 {
        BLOCK_MULTICAST_LOOPBACK = 1 << 1,
        SCATTER_FCS = 1 << 8,
        CVLAN_STRIPPING = 1 << 9,
        PCI_WRITE_END_PADDING = 1 << 11,
        SQ_SIG_ALL = 1 << 12,
    }

    /// The attributes that [`ModifyQp`] sets, or [`QueryQp`] wants.
    struct QpAttrMask: u32 {
        STATE = 1 << 0,
        CUR_STATE = 1 << 1,
        EN_SQD_ASYNC_NOTIFY = 1 << 2,
        ACCESS_FLAGS = 1 << 3,
        PKEY_INDEX = 1 << 4,
        PORT = 1 << 5,
        QKEY = 1 << 6,
        AV = 1 << 7,
        PATH_MTU = 1 << 8,
        TIMEOUT = 1 << 9,
        RETRY_CNT = 1 << 10,
        RNR_RETRY = 1 << 11,
        RQ_PSN = 1 << 12,
        MAX_QP_RD_ATOMIC = 1 << 13,
        ALT_PATH = 1 << 14,
        MIN_RNR_TIMER = 1 << 15,
        SQ_PSN = 1 << 16,
        MAX_DEST_RD_ATOMIC = 1 << 17,
        PATH_MIG_STATE = 1 << 18,
        CAP = 1 << 19,
        DEST_QPN = 1 << 20,
        RATE_LIMIT = 1 << 25,
    }
}

c_struct! {
    /// The sizes of a queue pair's two queues.
    struct QpCap = "ib_uverbs_qp_cap" {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }

    /// The path to a peer.
    struct QpDest = "ib_uverbs_qp_dest" {
        dgid: [u8; 16],
        flow_label: u32,
        dlid: u16,
        reserved: u16,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        /// Whether the GID, flow label, hop limit and traffic class count.
        is_global: u8,
        port_num: u8,
    }

    /// Changes a queue pair's state or attributes.
    struct ModifyQp = "ib_uverbs_modify_qp" {
        dest: QpDest,
        alt_dest: QpDest,
        qp_handle: u32,
        /// [`QpAttrMask`], without `RATE_LIMIT`.
        attr_mask: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        qp_state: u8,
        cur_qp_state: u8,
        path_mtu: u8,
        path_mig_state: u8,
        en_sqd_async_notify: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 2],
    }

    /// [`ModifyQp`], with a rate limit, and room for an answer from the driver.
    struct ExModifyQp = "ib_uverbs_ex_modify_qp" {
        base: ModifyQp,
        /// In kbit/s.
        rate_limit: u32,
        reserved: u32,
    }

    /// The answer to [`ExModifyQp`].
    struct ExModifyQpResp = "ib_uverbs_ex_modify_qp_resp" {
        comp_mask: u32,
        response_length: u32,
    }

    /// Asks for a queue pair's attributes.
    struct QueryQp = "ib_uverbs_query_qp" {
        response: u64,
        qp_handle: u32,
        attr_mask: u32,
    }

    /// A queue pair's attributes.
    struct QueryQpResp = "ib_uverbs_query_qp_resp" {
        dest: QpDest,
        alt_dest: QpDest,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        pkey_index: u16,
        alt_pkey_index: u16,
        qp_state: u8,
        cur_qp_state: u8,
        path_mtu: u8,
        path_mig_state: u8,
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
        sq_sig_all: u8,
        reserved: [u8; 5],
    }

    /// With no requests, the doorbell of a software driver.
    struct PostSend = "ib_uverbs_post_send" {
        response: u64,
        qp_handle: u32,
        wr_count: u32,
        sge_count: u32,
        /// At least [`PostSend::WQE_SIZE`], even with no requests.
        wqe_size: u32,
    }

    /// Which request failed, counting from 1.
    struct PostSendResp = "ib_uverbs_post_send_resp" {
        bad_wr: u32,
    }

    /// How many events were read for a queue pair that is now destroyed.
    struct DestroyQpResp = "ib_uverbs_destroy_qp_resp" {
        events_reported: u32,
    }
}

impl PostSend {
    /// The size of `ib_uverbs_send_wr`.
    pub const WQE_SIZE: u32 = 56;
}
