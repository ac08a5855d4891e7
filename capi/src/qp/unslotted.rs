//! `ibv_post_recv` on a device whose stock provider keeps no record of requests.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use uverbs::internal::prelude::*;
use uverbs::internal::{Quirks, unslotted};

use super::{Qp, RESET, for_each};
use crate::boundary::{Failure, array, posted};
use crate::c;

pub(crate) unsafe extern "C" fn post_recv_unslotted(
    qp: &Qp,
    first: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    posted(|| {
        let quirks = qp.control.pd().context().quirks();
        let is_early = qp.c.qp_base.state.load(Relaxed) == RESET
            && quirks.contains(Quirks::NO_RECEIVES_IN_RESET);
        let mut queue = qp.receives.lock();
        // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
        unsafe {
            for_each(first, bad, |request| {
                if is_early || qp.parents.srq.is_some() {
                    return Err(Failure::invalid(
                        "a queue pair takes no receives in the reset state, or if it has an SRQ",
                    ));
                }
                let entries = array(request.sg_list, request.num_sge as usize)?;
                unslotted::receive(&mut queue, request.wr_id, entries)?;
                Ok(request.next)
            })
        }
    })
}
