//! The `struct efadv_cq` in each CQ, through which a program reads more of the current completion.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use uverbs::internal::efadv::source_gid;

use super::Cq;
use crate::c::{Out, efadv};

pub(super) const PUBLIC_PART: efadv::Cq = efadv::Cq {
    comp_mask: 0,
    wc_read_sgid,
    wc_is_unsolicited,
};

impl Cq {
    /// A pointer from which [`wc_read_sgid`] can get back to the whole CQ.
    pub(crate) fn efadv(&self) -> *const efadv::Cq {
        let whole = ptr::from_ref(self);
        whole.wrapping_byte_add(offset_of!(Self, efadv)).cast()
    }
}

unsafe extern "C" fn wc_read_sgid(part: *const efadv::Cq, out: Out<[u8; 16]>) -> c_int {
    // SAFETY: the pointer is from `Cq::efadv`, and this thread's `start_poll` left the lock held.
    let polling = unsafe {
        (*part.byte_sub(offset_of!(Cq, efadv)).cast::<Cq>())
            .polling
            .kept()
    };
    match (source_gid(&mut polling.queue, polling.timestamp), out) {
        (Some(gid), Some(out)) => _ = out.write(gid),
        (None, _) => return -libc::ENOENT,
        (_, None) => return -libc::EINVAL,
    }
    0
}

/// No queue pair takes unsolicited writes.
extern "C" fn wc_is_unsolicited(_: *const efadv::Cq) -> bool {
    false
}
