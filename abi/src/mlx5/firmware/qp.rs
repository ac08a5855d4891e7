//! Queue pairs.

c_enum! {
    /// A queue pair's `st`.
    enum ServiceType: u8 {
        Rc = 0x0,
        Uc = 0x1,
        Ud = 0x2,
        Xrc = 0x3,
        Qp0 = 0x7,
        Qp1 = 0x8,
        /// The kernel's own, which posts nothing but UMRs.
        Umr = 0xc,
    }

    /// A queue pair's `state`.
    enum QpState: u8 {
        Reset = 0,
        Init = 1,
        Rtr = 2,
        Rts = 3,
        Sqe = 4,
        Sqd = 5,
        Error = 6,
    }

    /// A queue pair's `rq_type`.
    enum ReceiveType: u8 {
        Own = 0,
        Shared = 1,
        Absent = 3,
    }
}

c_flags! {
    /// The optional attributes that a transition sets.
    struct Optional: u32 {
        ALT_ADDR_PATH = 1 << 0,
        RRE = 1 << 1,
        RAE = 1 << 2,
        RWE = 1 << 3,
        PKEY_INDEX = 1 << 4,
        Q_KEY = 1 << 5,
        RNR_TIMEOUT = 1 << 6,
        PM_STATE = 1 << 10,
        PRI_PORT = 1 << 16,
    }
}

ifc_struct! {
    /// The way to a peer.
    struct AddressPath = "mlx5_ifc_ads_bits" [0x160] {
        pkey_index: u16 [0x10; 16],
        grh: bool [0x28; 1],
        mlid: u8 [0x29; 7],
        rlid: u16 [0x30; 16],
        ack_timeout: u8 [0x40; 5],
        src_addr_index: u8 [0x48; 8],
        stat_rate: u8 [0x54; 4],
        hop_limit: u8 [0x58; 8],
        tclass: u8 [0x64; 8],
        flow_label: u32 [0x6c; 20],
        rgid_rip: [u8; 16] [0x80; 128],
        dscp: u8 [0x10a; 6],
        udp_sport: u16 [0x110; 16],
        eth_prio: u8 [0x121; 3],
        sl: u8 [0x124; 4],
        vhca_port_num: u8 [0x128; 8],
        rmac_47_32: u16 [0x130; 16],
        rmac_31_0: u32 [0x140; 32],
    }

    /// A queue pair.
    struct QpContext = "mlx5_ifc_qpc_bits" [0x740] {
        state: u8 [0x0; 4],
        st: u8 [0x8; 8],
        pm_state: u8 [0x13; 2],
        offload_type: u8 [0x18; 4],
        wq_signature: bool [0x20; 1],
        pd: u32 [0x28; 24],
        mtu: u8 [0x40; 3],
        log_rq_size: u8 [0x49; 4],
        log_rq_stride: u8 [0x4d; 3],
        no_sq: bool [0x50; 1],
        log_sq_size: u8 [0x51; 4],
        uar_page: u32 [0x68; 24],
        user_index: u32 [0x88; 24],
        log_page_size: u8 [0xa3; 5],
        remote_qpn: u32 [0xa8; 24],
        primary_address_path: AddressPath [0xc0; 352],
        secondary_address_path: AddressPath [0x220; 352],
        log_sra_max: u8 [0x388; 3],
        retry_count: u8 [0x38d; 3],
        rnr_retry: u8 [0x390; 3],
        fre: bool [0x394; 1],
        next_send_psn: u32 [0x3c8; 24],
        cqn_snd: u32 [0x3e8; 24],
        log_rra_max: u8 [0x488; 3],
        rre: bool [0x490; 1],
        rwe: bool [0x491; 1],
        rae: bool [0x492; 1],
        page_offset: u8 [0x494; 6],
        min_rnr_nak: u8 [0x4a3; 5],
        next_rcv_psn: u32 [0x4a8; 24],
        xrcd: u32 [0x4c8; 24],
        cqn_rcv: u32 [0x4e8; 24],
        dbr_addr: u64 [0x500; 64],
        q_key: u32 [0x540; 32],
        rq_type: u8 [0x565; 3],
        srqn_rmpn_xrqn: u32 [0x568; 24],
        cs_req: u8 [0x630; 8],
        cs_res: u8 [0x638; 8],
    }

    /// Followed by the pages of its rings.
    struct CreateQp = "mlx5_ifc_create_qp_in_bits" [0x880] {
        qpc: QpContext [0xc0; 1856],
    }

    /// Any transition but those to the reset and error states.
    struct ModifyQp = "mlx5_ifc_init2rtr_qp_in_bits" [0x880] {
        qpn: u32 [0x48; 24],
        opt_param_mask: u32 [0x80; 32],
        qpc: QpContext [0xc0; 1856],
    }

    /// A queue pair as it is now.
    struct QueryQpOut = "mlx5_ifc_query_qp_out_bits" [0xe80] {
        qpc: QpContext [0xc0; 1856],
    }

    /// Joins or leaves a multicast group.
    struct Membership = "mlx5_ifc_attach_to_mcg_in_bits" [0x100] {
        qpn: u32 [0x48; 24],
        multicast_gid: [u8; 16] [0x80; 128],
    }
}
