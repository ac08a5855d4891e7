//! What a device is, and its limits.

use zerocopy::big_endian::U64;

c_enum! {
    /// What kind of node a device is.
    enum NodeType: u8 {
        Ca = 1,
        Switch = 2,
        Router = 3,
        Rnic = 4,
        Usnic = 5,
        UsnicUdp = 6,
        Unspecified = 7,
    }

    /// Among whom atomic operations are atomic: nobody, this adapter, or the CPUs too.
    enum AtomicCap: u32 {
        None = 0,
        Hca = 1,
        Global = 2,
    }
}

c_flags! {
    /// What the kernel's common layer understands.
    struct CoreSupport: u64 {
        OPTIONAL_MR_ACCESS = 1 << 0,
    }

    /// What a device can do.
    struct DeviceCaps: u64 {
        RESIZE_MAX_WR = 1 << 0,
        BAD_PKEY_CNTR = 1 << 1,
        BAD_QKEY_CNTR = 1 << 2,
        RAW_MULTI = 1 << 3,
        AUTO_PATH_MIG = 1 << 4,
        CHANGE_PHY_PORT = 1 << 5,
        UD_AV_PORT_ENFORCE = 1 << 6,
        CURR_QP_STATE_MOD = 1 << 7,
        SHUTDOWN_PORT = 1 << 8,
        PORT_ACTIVE_EVENT = 1 << 10,
        SYS_IMAGE_GUID = 1 << 11,
        RC_RNR_NAK_GEN = 1 << 12,
        SRQ_RESIZE = 1 << 13,
        N_NOTIFY_CQ = 1 << 14,
        MEM_WINDOW = 1 << 17,
        UD_IP_CSUM = 1 << 18,
        XRC = 1 << 20,
        MEM_MGT_EXTENSIONS = 1 << 21,
        MEM_WINDOW_TYPE_2A = 1 << 23,
        MEM_WINDOW_TYPE_2B = 1 << 24,
        RC_IP_CSUM = 1 << 25,
        RAW_IP_CSUM = 1 << 26,
        MANAGED_FLOW_STEERING = 1 << 29,
        RAW_SCATTER_FCS = 1 << 34,
        PCI_WRITE_END_PADDING = 1 << 36,
        FLUSH_GLOBAL = 1 << 38,
        FLUSH_PERSISTENT = 1 << 39,
        ATOMIC_WRITE = 1 << 40,
    }

    /// The kinds of on-demand region that a device has.
    struct OdpGeneralCaps: u64 {
        SUPPORT = 1 << 0,
        SUPPORT_IMPLICIT = 1 << 1,
    }

    /// The operations of a transport that may touch on-demand regions.
    struct OdpTransportCaps: u32 {
        SEND = 1 << 0,
        RECV = 1 << 1,
        WRITE = 1 << 2,
        READ = 1 << 3,
        ATOMIC = 1 << 4,
        SRQ_RECV = 1 << 5,
        FLUSH = 1 << 6,
        ATOMIC_WRITE = 1 << 7,
    }
}

c_struct! {
    /// Asks for the original attributes.
    struct QueryDevice = "ib_uverbs_query_device" {
        response: u64,
    }

    /// The original attributes.
    struct QueryDeviceResp = "ib_uverbs_query_device_resp" {
        fw_ver: u64,
        node_guid: U64,
        sys_image_guid: U64,
        max_mr_size: u64,
        page_size_cap: u64,
        vendor_id: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_qp: u32,
        max_qp_wr: u32,
        /// The low half of [`DeviceCaps`].
        device_cap_flags: u32,
        max_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        max_qp_rd_atom: u32,
        max_ee_rd_atom: u32,
        max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32,
        max_ee_init_rd_atom: u32,
        /// An [`AtomicCap`].
        atomic_cap: u32,
        max_ee: u32,
        max_rdd: u32,
        max_mw: u32,
        max_raw_ipv6_qp: u32,
        max_raw_ethy_qp: u32,
        max_mcast_grp: u32,
        max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32,
        max_ah: u32,
        max_fmr: u32,
        max_map_per_fmr: u32,
        max_srq: u32,
        max_srq_wr: u32,
        max_srq_sge: u32,
        max_pkeys: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
        reserved: [u8; 4],
    }

    /// Asks for all attributes.
    struct ExQueryDevice = "ib_uverbs_ex_query_device" {
        comp_mask: u32,
        reserved: u32,
    }

    /// All attributes.
    struct ExQueryDeviceResp = "ib_uverbs_ex_query_device_resp" {
        base: QueryDeviceResp,
        comp_mask: u32,
        /// How many of these bytes the kernel knows.
        response_length: u32,
        odp_caps: OdpCaps,
        timestamp_mask: u64,
        /// In kHz.
        hca_core_clock: u64,
        /// [`DeviceCaps`].
        device_cap_flags_ex: u64,
        rss_caps: RssCaps,
        max_wq_type_rq: u32,
        raw_packet_caps: u32,
        tm_caps: TmCaps,
        cq_moderation_caps: CqModerationCaps,
        max_dm_size: u64,
        xrc_odp_caps: u32,
        reserved: u32,
    }

    /// On-demand paging: [`OdpGeneralCaps`], and [`OdpTransportCaps`] for each transport.
    struct OdpCaps = "ib_uverbs_odp_caps" {
        general_caps: u64,
        rc_odp_caps: u32 = "per_transport_caps.rc_odp_caps",
        uc_odp_caps: u32 = "per_transport_caps.uc_odp_caps",
        ud_odp_caps: u32 = "per_transport_caps.ud_odp_caps",
        reserved: u32,
    }

    /// Receive-side scaling.
    struct RssCaps = "ib_uverbs_rss_caps" {
        supported_qpts: u32,
        max_rwq_indirection_tables: u32,
        max_rwq_indirection_table_size: u32,
        reserved: u32,
    }

    /// Tag matching.
    struct TmCaps = "ib_uverbs_tm_caps" {
        max_rndv_hdr_size: u32,
        max_num_tags: u32,
        flags: u32,
        max_ops: u32,
        max_sge: u32,
        reserved: u32,
    }

    /// For how many completions, and how many microseconds, an event can be held back.
    struct CqModerationCaps = "ib_uverbs_cq_moderation_caps" {
        max_cq_moderation_count: u16,
        max_cq_moderation_period: u16,
        reserved: u32,
    }
}
