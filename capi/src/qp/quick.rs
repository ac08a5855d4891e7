//! `ibv_post_send` and `ibv_post_recv` for the commonest requests, compiled once for each provider.
//!
//! These take requests with one entry, on connected queue pairs, and explain no failure: at
//! anything else they leave the rest of the list to the general functions. So nearly all that a
//! WQE writer could choose is constant here, and its values stay in registers.

use std::ffi::c_int;
use std::slice;

use uverbs::Request;
use uverbs::untyped::{InlineSges, Op, Provider, SendFlags};

use super::post::{self, rdma};
use super::{Qp, SendQueue};
use crate::boundary::guard_data_path;
use crate::c;

pub(crate) unsafe extern "C" fn post_send<P: Provider>(
    qp: &Qp,
    first: *const c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
    unsafe {
        match first.as_ref().filter(|_| !qp.is_datagram()) {
            Some(first) if is_inline(first) => post_alike::<P, true>(qp, first, bad),
            Some(first) => post_alike::<P, false>(qp, first, bad),
            None => post::post_send(qp, first, bad),
        }
    }
}

#[inline(always)]
fn is_inline(request: &c::SendWr) -> bool {
    request.send_flags & c::IBV_SEND_INLINE != 0
}

/// Inline data has a function of its own, since copying it is a call.
///
/// # Safety
///
/// As for `ibv_post_send`, on a connected queue pair.
#[inline(never)]
unsafe extern "C" fn post_alike<P: Provider, const INLINE: bool>(
    qp: &Qp,
    mut request: &c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        // SAFETY: the caller's promise; `finish_sends` gets the lock.
        || unsafe {
            let Some(mut sends) = qp.sends.try_lock() else {
                return Ok(post::post_send(qp, request, bad));
            };
            while stage::<P, INLINE>(&mut sends.queue, request) {
                match request.next.as_ref() {
                    Some(next) => request = next,
                    None => return Ok(sends.queue.ring::<P>().map(|()| 0)?),
                }
            }
            sends.keep();
            Ok(post::finish_sends(qp, request, bad))
        },
    )
}

/// Says whether the request was staged.
///
/// # Safety
///
/// The request is valid, as the verbs require.
#[inline(always)]
unsafe fn stage<P: Provider, const INLINE: bool>(
    queue: &mut SendQueue,
    request: &c::SendWr,
) -> bool {
    if request.num_sge != 1 || is_inline(request) != INLINE {
        return false;
    }
    // SAFETY: the caller's promise. The opcode tells which members are set.
    unsafe {
        let Some(entry) = request.sg_list.as_ref() else {
            return false;
        };
        let (cookie, flags) = (request.wr_id, request.send_flags as u8);
        let flags = SendFlags::from_bits_truncate(flags);
        macro_rules! stage {
            ($op:expr) => {
                if INLINE {
                    let request =
                        Request::untyped($op, flags, InlineSges(slice::from_ref(entry)), None);
                    queue.stage::<P, _>(request.cookie(cookie)).is_ok()
                } else {
                    let request = Request::untyped($op, flags, *entry, None);
                    queue.stage::<P, _>(request.cookie(cookie)).is_ok()
                }
            };
        }
        let immediate = || u32::from_be(request.imm_data);
        match request.opcode {
            c::IBV_WR_RDMA_WRITE => stage!(Op::Write(rdma(request))),
            c::IBV_WR_RDMA_WRITE_WITH_IMM => {
                stage!(Op::WriteWithImmediate(rdma(request), immediate()))
            }
            c::IBV_WR_SEND => stage!(Op::Send),
            c::IBV_WR_SEND_WITH_IMM => stage!(Op::SendWithImmediate(immediate())),
            c::IBV_WR_RDMA_READ => stage!(Op::Read(rdma(request))),
            _ => false,
        }
    }
}

pub(crate) unsafe extern "C" fn post_recv<P: Provider>(
    qp: &Qp,
    mut next: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
        || unsafe {
            if let Some(mut queue) = qp.receives.try_lock() {
                while let Some(request) = next.as_ref()
                    && request.num_sge == 1
                    && let Some(&entry) = request.sg_list.as_ref()
                    && queue.stage::<P, _>(request.wr_id, entry).is_ok()
                {
                    next = request.next;
                }
                if next.is_null() {
                    queue.ring::<P>();
                    return Ok(0);
                }
                queue.keep();
                return Ok(post::finish_receives(qp, next, bad));
            }
            Ok(post::post_recv(qp, next, bad))
        },
    )
}
