//! The segments that bind and invalidate memory windows.

use uverbs_abi::mlx5::umr::{
    KeyAccess, KeyContext, KeyMask, KeyState, NO_QP, Translation, UmrControl, UmrFlags,
};
use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Control, Data, UNIT};
use uverbs_abi::verbs::AccessFlags;
use zerocopy::{Immutable, IntoBytes};

use crate::{Bind, Refusal};

/// The size of a bind's WQE.
pub(super) const BIND_UNITS: usize = (size_of::<Control>() + size_of::<Umr>()) / UNIT;

/// Translations come in whole blocks.
const TRANSLATIONS: usize = BASIC_BLOCK / size_of::<Translation>();

/// What follows the control segment.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Umr {
    control: UmrControl,
    key: KeyContext,
    translations: [Translation; TRANSLATIONS],
}

impl Umr {
    /// Frees the type 2 window `rkey`, which must belong to the posting QP.
    pub(super) fn invalidation(rkey: u32) -> Bind {
        Bind {
            window_rkey: rkey,
            new_rkey: 0,
            tied_to_qp: true,
            region_lkey: 0,
            address: 0,
            len: 0,
            access: 0,
        }
    }

    pub(super) fn new(bind: &Bind, qp_number: u32) -> Result<Self, Refusal> {
        if bind.len > Data::MAX_LENGTH.into() {
            return Err(Refusal::Unsupported);
        }
        let binds = bind.len != 0;
        let mut umr = Self::default();
        let mut flags = UmrFlags::INLINE | UmrFlags::TRANSLATION_OFFSET;
        let mut mask = KeyMask::FREE | KeyMask::TAG;
        if bind.tied_to_qp {
            flags |= if binds {
                UmrFlags::CHECK_FREE
            } else {
                UmrFlags::CHECK_QPN
            };
            mask |= KeyMask::QPN;
        }
        if binds {
            mask |= KeyMask::LENGTH
                | KeyMask::START_ADDRESS
                | KeyMask::LOCAL_WRITE
                | KeyMask::REMOTE_READ
                | KeyMask::REMOTE_WRITE
                | KeyMask::ATOMIC;
            umr.show(bind);
        } else {
            umr.key.free = KeyState::FREE;
        }
        let owner = if bind.tied_to_qp && binds {
            qp_number
        } else {
            NO_QP
        };
        umr.key.qpn_mkey = KeyContext::owner_and_tag(owner, bind.new_rkey as u8);
        umr.control.flags = flags;
        umr.control.mkey_mask = mask.bits().into();
        Ok(umr)
    }

    /// Points the window at its piece of the region.
    fn show(&mut self, bind: &Bind) {
        let access = AccessFlags::from_bits_retain(bind.access);
        for (right, flag) in [
            (KeyAccess::LOCAL_WRITE, AccessFlags::LOCAL_WRITE),
            (KeyAccess::REMOTE_READ, AccessFlags::REMOTE_READ),
            (KeyAccess::REMOTE_WRITE, AccessFlags::REMOTE_WRITE),
            (KeyAccess::ATOMIC, AccessFlags::REMOTE_ATOMIC),
        ] {
            self.key.access_flags.set(right, access.contains(flag));
        }
        if !access.contains(AccessFlags::ZERO_BASED) {
            self.key.start_addr = bind.address.into();
        }
        self.key.len = bind.len.into();
        self.control.klm_octowords = (TRANSLATIONS as u16).into();
        self.translations[0] = Translation {
            byte_count: (bind.len as u32).into(),
            mkey: bind.region_lkey.into(),
            address: bind.address.into(),
        };
    }

    /// The bytes to post: a window that is freed has no translations.
    pub(super) fn segments(&self) -> &[u8] {
        let unused = TRANSLATIONS - usize::from(self.control.klm_octowords.get());
        &self.as_bytes()[..size_of::<Self>() - unused * size_of::<Translation>()]
    }
}
