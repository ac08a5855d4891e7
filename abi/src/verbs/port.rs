//! Ports and their GID tables.

c_enum! {
    /// A port's logical state.
    enum PortState: u8 {
        Nop = 0,
        Down = 1,
        Init = 2,
        Armed = 3,
        Active = 4,
        ActiveDefer = 5,
    }

    /// A port's physical state.
    enum PhysState: u8 {
        Sleep = 1,
        Polling = 2,
        Disabled = 3,
        Training = 4,
        LinkUp = 5,
        LinkErrorRecovery = 6,
        PhyTest = 7,
    }

    /// What a port is cabled to.
    enum LinkLayer: u8 {
        Unspecified = 0,
        InfiniBand = 1,
        Ethernet = 2,
    }

    /// The most payload that one packet carries, in bytes.
    enum Mtu: u8 {
        Mtu256 = 1,
        Mtu512 = 2,
        Mtu1024 = 3,
        Mtu2048 = 4,
        Mtu4096 = 5,
    }

    /// How many lanes a link has.
    enum LinkWidth: u8 {
        X1 = 1,
        X4 = 2,
        X8 = 4,
        X12 = 8,
        X2 = 16,
    }

    /// How fast each lane is.
    enum LinkSpeed: u32 {
        Sdr = 1,
        Ddr = 2,
        Qdr = 4,
        Fdr10 = 8,
        Fdr = 16,
        Edr = 32,
        Hdr = 64,
        Ndr = 128,
        Xdr = 256,
    }

    /// The packet format that goes with a GID.
    enum GidType: u32 {
        Ib = 0,
        RoceV1 = 1,
        RoceV2 = 2,
    }
}

c_flags! {
    /// What a port can do.
    struct PortCaps: u32 {
        SM = 1 << 1,
        NOTICE_SUP = 1 << 2,
        TRAP_SUP = 1 << 3,
        OPT_IPD_SUP = 1 << 4,
        AUTO_MIGR_SUP = 1 << 5,
        SL_MAP_SUP = 1 << 6,
        MKEY_NVRAM = 1 << 7,
        PKEY_NVRAM = 1 << 8,
        LED_INFO_SUP = 1 << 9,
        SM_DISABLED = 1 << 10,
        SYS_IMAGE_GUID_SUP = 1 << 11,
        PKEY_SW_EXT_PORT_TRAP_SUP = 1 << 12,
        EXTENDED_SPEEDS_SUP = 1 << 14,
        CM_SUP = 1 << 16,
        SNMP_TUNNEL_SUP = 1 << 17,
        REINIT_SUP = 1 << 18,
        DEVICE_MGMT_SUP = 1 << 19,
        VENDOR_CLASS_SUP = 1 << 20,
        DR_NOTICE_SUP = 1 << 21,
        CAP_MASK_NOTICE_SUP = 1 << 22,
        BOOT_MGMT_SUP = 1 << 23,
        LINK_LATENCY_SUP = 1 << 24,
        CLIENT_REG_SUP = 1 << 25,
        IP_BASED_GIDS = 1 << 26,
        LINK_SPEED_WIDTH_TABLE_SUP = 1 << 27,
        VENDOR_SPECIFIC_MADS_TABLE_SUP = 1 << 28,
        MCAST_PKEY_TRAP_SUPPRESSION_SUP = 1 << 29,
        MCAST_FDB_TOP_SUP = 1 << 30,
        HIERARCHY_INFO_SUP = 1 << 31,
    }

    /// What a port demands.
    struct PortFlags: u8 {
        GRH_REQUIRED = 1 << 0,
    }
}

c_struct! {
    /// A port's original attributes.
    struct QueryPortResp = "ib_uverbs_query_port_resp" {
        /// [`PortCaps`].
        port_cap_flags: u32,
        max_msg_sz: u32,
        bad_pkey_cntr: u32,
        qkey_viol_cntr: u32,
        gid_tbl_len: u32,
        pkey_tbl_len: u16,
        lid: u16,
        sm_lid: u16,
        state: u8,
        max_mtu: u8,
        active_mtu: u8,
        lmc: u8,
        max_vl_num: u8,
        sm_sl: u8,
        subnet_timeout: u8,
        init_type_reply: u8,
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        /// [`PortFlags`].
        flags: u8,
        reserved: u8,
    }

    /// All of a port's attributes.
    struct QueryPortRespEx = "ib_uverbs_query_port_resp_ex" {
        legacy_resp: QueryPortResp,
        port_cap_flags2: u16,
        reserved: [u8; 2],
        /// A [`LinkSpeed`] that may not fit in `active_speed`; 0 from older kernels.
        active_speed_ex: u32,
    }

    /// A slot of a GID table.
    struct GidEntry = "ib_uverbs_gid_entry" {
        gid: [u8; 16],
        gid_index: u32,
        port_num: u32,
        /// A [`GidType`].
        gid_type: u32,
        /// 0 where no network interface goes with the GID.
        netdev_ifindex: u32,
    }
}

impl Mtu {
    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self.raw()
    }
}

impl LinkWidth {
    /// The number of lanes.
    pub const fn lanes(self) -> u32 {
        match self {
            Self::X1 => 1,
            Self::X2 => 2,
            Self::X4 => 4,
            Self::X8 => 8,
            Self::X12 => 12,
        }
    }
}

impl LinkSpeed {
    /// The nominal rate of one lane.
    pub const fn megabits_per_second(self) -> u32 {
        match self {
            Self::Sdr => 2_500,
            Self::Ddr => 5_000,
            Self::Qdr | Self::Fdr10 => 10_000,
            Self::Fdr => 14_000,
            Self::Edr => 25_000,
            Self::Hdr => 50_000,
            Self::Ndr => 100_000,
            Self::Xdr => 200_000,
        }
    }
}
