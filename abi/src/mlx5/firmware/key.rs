//! Memory keys, device memory and page faults.

c_enum! {
    /// What a key's translations are.
    enum AccessMode: u8 {
        /// None: its addresses are bus addresses.
        Physical = 0,
        /// Pages (MTTs).
        Pages = 1,
        /// Parts of other keys (KLMs).
        Keys = 2,
        /// Parts of other keys, all of one size (KSMs).
        FixedKeys = 3,
        /// None: it lies in device memory.
        DeviceMemory = 5,
    }
}

c_flags! {
    /// The low bits of a page's translation.
    struct PageRights: u64 {
        READ = 1 << 0,
        WRITE = 1 << 1,
    }

    /// The fields of a [`KeyContext`] that a UMR of the kernel's applies.
    struct KeyFields: u64 {
        LEN = 1 << 0,
        PAGE_SIZE = 1 << 1,
        START_ADDR = 1 << 6,
        PD = 1 << 7,
        KEY = 1 << 13,
        LW = 1 << 18,
        RR = 1 << 19,
        RW = 1 << 20,
        A = 1 << 21,
        FREE = 1 << 29,
    }
}

ifc_struct! {
    /// A memory key.
    struct KeyContext = "mlx5_ifc_mkc_bits" [0x200] {
        free: bool [0x1; 1],
        access_mode_4_2: u8 [0x3; 3],
        umr_en: bool [0x10; 1],
        a: bool [0x11; 1],
        rw: bool [0x12; 1],
        rr: bool [0x13; 1],
        lw: bool [0x14; 1],
        lr: bool [0x15; 1],
        access_mode_1_0: u8 [0x16; 2],
        mkey_7_0: u8 [0x38; 8],
        length64: bool [0x60; 1],
        bsf_en: bool [0x61; 1],
        en_rinval: bool [0x67; 1],
        pd: u32 [0x68; 24],
        start_addr: u64 [0x80; 64],
        len: u64 [0xc0; 64],
        translations_octword_size: u32 [0x1a0; 32],
        log_page_size: u8 [0x1da; 6],
    }

    /// Followed by its first translations.
    struct CreateKey = "mlx5_ifc_create_mkey_in_bits" [0x880] {
        pg_access: bool [0x60; 1],
        context: KeyContext [0x80; 512] = "memory_key_mkey_entry",
        translations_octword_actual_size: u32 [0x300; 32],
    }

    /// The keys that the firmware makes.
    struct SpecialKeys = "mlx5_ifc_query_special_contexts_out_bits" [0x100] {
        dump_fill_mkey: u32 [0x40; 32],
        null_mkey: u32 [0x80; 32],
    }

    /// Asks for device memory within a range of the BAR.
    struct AllocDeviceMemory = "mlx5_ifc_alloc_memic_in_bits" [0x100] {
        range_start_addr: u64 [0x80; 64],
        range_size: u32 [0xc0; 32],
        memic_size: u32 [0xe0; 32],
    }

    /// Where it lies in the BAR.
    struct AllocDeviceMemoryOut = "mlx5_ifc_alloc_memic_out_bits" [0x80] {
        memic_start_addr: u64 [0x40; 64],
    }

    /// Gives it back.
    struct FreeDeviceMemory = "mlx5_ifc_dealloc_memic_in_bits" [0x100] {
        memic_start_addr: u64 [0x80; 64],
        memic_size: u32 [0xc0; 32],
    }

    /// Names a page fault, and says how it ended.
    struct PageFaultInfo = "mlx5_ifc_trans_page_fault_info_bits" [0x40] {
        error: bool [0x0; 1],
        page_fault_type: u8 [0x5; 3],
        fault_token: u32 [0x28; 24],
    }

    /// Ends a page fault.
    struct ResumePageFault = "mlx5_ifc_page_fault_resume_in_bits" [0x80] {
        info: PageFaultInfo [0x40; 64] = "page_fault_info.trans_page_fault_info",
    }
}

impl KeyContext {
    /// Its access mode, if that is a known one.
    pub const fn access_mode(&self) -> Option<AccessMode> {
        AccessMode::from_raw(self.access_mode_4_2 << 2 | self.access_mode_1_0)
    }
}
