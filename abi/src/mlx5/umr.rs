//! User-mode memory registration: the WQEs that bind and invalidate memory windows.
//!
//! ```text
//! bind          Control | UmrControl | KeyContext | Translation, padded to a basic block
//! invalidate    Control | UmrControl | KeyContext
//! ```
//!
//! The control segment's `imm` holds the key as it is before the change.

use zerocopy::big_endian::{U16, U32, U64};

use super::{NUMBER_MASK, flags};

/// The QP number of a key that belongs to no QP.
pub const NO_QP: u32 = NUMBER_MASK;

flags! {
    /// How a UMR works, and what it checks first.
    pub struct UmrFlags: u8 {
        /// Fail unless the key belongs to the posting QP.
        const CHECK_QPN = 1 << 3;
        /// `translation_offset` is valid.
        const TRANSLATION_OFFSET = 1 << 4;
        /// Fail unless the key is free.
        const CHECK_FREE = 1 << 5;
        /// The translations follow in the WQE itself.
        const INLINE = 1 << 7;
    }

    /// The fields of a [`KeyContext`] that a UMR applies.
    pub struct KeyMask: u64 {
        /// `len`.
        const LENGTH = 1 << 0;
        /// `start_addr`.
        const START_ADDRESS = 1 << 6;
        /// The key's tag, its low byte.
        const TAG = 1 << 13;
        /// The owning QP.
        const QPN = 1 << 14;
        /// [`KeyAccess::LOCAL_WRITE`].
        const LOCAL_WRITE = 1 << 18;
        /// [`KeyAccess::REMOTE_READ`].
        const REMOTE_READ = 1 << 19;
        /// [`KeyAccess::REMOTE_WRITE`].
        const REMOTE_WRITE = 1 << 20;
        /// [`KeyAccess::ATOMIC`].
        const ATOMIC = 1 << 21;
        /// `free`.
        const FREE = 1 << 29;
    }

    /// What a key allows.
    pub struct KeyAccess: u8 {
        /// Local reads.
        const LOCAL_READ = 1 << 2;
        /// Local writes.
        const LOCAL_WRITE = 1 << 3;
        /// Remote reads.
        const REMOTE_READ = 1 << 4;
        /// Remote writes.
        const REMOTE_WRITE = 1 << 5;
        /// Remote atomics.
        const ATOMIC = 1 << 6;
    }

    /// The state of a key.
    pub struct KeyState: u8 {
        /// Bound to nothing.
        const FREE = 1 << 6;
    }
}

c_struct! {
    /// How a key is changed.
    struct UmrControl = "mlx5_wqe_umr_ctrl_seg" {
        /// How the UMR works.
        flags: UmrFlags,
        /// Zero.
        rsvd0: [u8; 3],
        /// Units of translations that follow, padding included.
        klm_octowords: U16,
        /// The first translation to replace.
        translation_offset: U16,
        /// The bits of a [`KeyMask`].
        mkey_mask: U64,
        /// Zero.
        rsvd1: [u8; 32],
    }

    /// The key's new attributes.
    struct KeyContext = "mlx5_wqe_mkey_context_seg" {
        /// The state.
        free: KeyState,
        /// Zero.
        reserved1: u8,
        /// The rights.
        access_flags: KeyAccess,
        /// Zero.
        sf: u8,
        /// The owning QP or [`NO_QP`] (24 bits), the key's new tag (8).
        qpn_mkey: U32,
        /// Zero.
        reserved2: U32,
        /// The PD, which a window can't change.
        flags_pd: U32,
        /// The address by which peers name the first byte.
        start_addr: U64,
        /// The length.
        len: U64,
        /// Signature offload.
        bsf_octword_size: U32,
        /// Zero.
        reserved3: [U32; 4],
        /// Room for translations, which a window can't change.
        translations_octword_size: U32,
        /// Zero.
        reserved4: [u8; 3],
        /// The page size of a key that maps pages.
        log_page_size: u8,
        /// Zero.
        reserved: U32,
    }

    /// The piece of a region that a window shows.
    struct Translation = "mlx5_wqe_umr_klm_seg" {
        /// The length, at most 2 GiB.
        byte_count: U32,
        /// The region's local key.
        mkey: U32,
        /// The address within the region.
        address: U64,
    }
}

impl UmrControl {
    /// The fields to apply.
    pub const fn mask(&self) -> KeyMask {
        KeyMask::from_bits_retain(self.mkey_mask.get())
    }

    /// Whether the UMR fails if the key is free. Only the kernel asks for that.
    pub const fn needs_key_in_use(&self) -> bool {
        self.flags.bits() & 1 << 6 != 0
    }

    /// The first unit of translations to replace. The kernel keeps its high bits in `rsvd1`.
    pub fn first_unit(&self) -> u64 {
        let [a, b, c, d, ..] = self.rsvd1;
        let high = u64::from(u32::from_be_bytes([a, b, c, d]));
        match self.flags.contains(UmrFlags::TRANSLATION_OFFSET) {
            true => high << u16::BITS | u64::from(self.translation_offset.get()),
            false => 0,
        }
    }
}

impl KeyContext {
    /// The `qpn_mkey` field.
    pub const fn owner_and_tag(qp_number: u32, tag: u8) -> U32 {
        U32::new(qp_number << 8 | tag as u32)
    }

    /// The owning QP, or [`NO_QP`].
    pub const fn qp_number(&self) -> u32 {
        self.qpn_mkey.get() >> 8
    }

    /// The key's new low byte.
    pub const fn tag(&self) -> u8 {
        self.qpn_mkey.get() as u8
    }
}
