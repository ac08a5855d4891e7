//! Protection domains, memory regions and memory windows.

c_enum! {
    /// How a window is bound: by a verb (1), or by a work request (2).
    enum MwType: u8 {
        Type1 = 1,
        Type2 = 2,
    }

    /// What to do with the ranges of an on-demand region.
    enum Advice: u32 {
        Prefetch = 0,
        PrefetchWrite = 1,
        PrefetchNoFault = 2,
    }
}

c_flags! {
    /// What may be done to a region, or through a queue pair.
    struct AccessFlags: u32 {
        LOCAL_WRITE = 1 << 0,
        REMOTE_WRITE = 1 << 1,
        REMOTE_READ = 1 << 2,
        REMOTE_ATOMIC = 1 << 3,
        MW_BIND = 1 << 4,
        ZERO_BASED = 1 << 5,
        ON_DEMAND = 1 << 6,
        HUGETLB = 1 << 7,
        FLUSH_GLOBAL = 1 << 8,
        FLUSH_PERSISTENT = 1 << 9,
        RELAXED_ORDERING = 1 << 20,
    }

    /// What [`ReregMr`] changes.
    struct ReregFlags: u32 {
        TRANSLATION = 1 << 0,
        PD = 1 << 1,
        ACCESS = 1 << 2,
    }

    /// With `FLUSH`, advice returns only once it has been followed.
    struct AdviseFlags: u32 {
        FLUSH = 1 << 0,
    }
}

c_struct! {
    /// Allocates a protection domain.
    struct AllocPd = "ib_uverbs_alloc_pd" {
        response: u64,
    }

    /// The new protection domain.
    struct AllocPdResp = "ib_uverbs_alloc_pd_resp" {
        pd_handle: u32,
    }

    /// Registers memory.
    struct RegMr = "ib_uverbs_reg_mr" {
        response: u64,
        start: u64,
        length: u64,
        /// The address by which work requests name `start`.
        hca_va: u64,
        pd_handle: u32,
        access_flags: u32,
    }

    /// The new region.
    struct RegMrResp = "ib_uverbs_reg_mr_resp" {
        mr_handle: u32,
        lkey: u32,
        rkey: u32,
    }

    /// Changes a region in place.
    struct ReregMr = "ib_uverbs_rereg_mr" {
        response: u64,
        mr_handle: u32,
        /// [`ReregFlags`].
        flags: u32,
        start: u64,
        length: u64,
        hca_va: u64,
        pd_handle: u32,
        access_flags: u32,
    }

    /// The changed region's keys.
    struct ReregMrResp = "ib_uverbs_rereg_mr_resp" {
        lkey: u32,
        rkey: u32,
    }

    /// Allocates a memory window.
    struct AllocMw = "ib_uverbs_alloc_mw" {
        response: u64,
        pd_handle: u32,
        mw_type: u8,
        reserved: [u8; 3],
    }

    /// The new window.
    struct AllocMwResp = "ib_uverbs_alloc_mw_resp" {
        mw_handle: u32,
        rkey: u32,
    }

    /// A range of a region.
    struct Sge = "ib_uverbs_sge" {
        addr: u64,
        length: u32,
        lkey: u32,
    }
}

impl AccessFlags {
    /// The bits that a driver may ignore: hints, of which `RELAXED_ORDERING` is the first.
    pub const OPTIONAL_RANGE: Self = Self::from_bits_retain((1 << 30) - (1 << 20));
}
