//! `ibv_post_send` and `ibv_post_recv` for the commonest requests, compiled once for each provider.
//!
//! These explain no failure: they leave what they can't post, and the rest of its list, to the
//! general functions. A lone request with one entry has a function for each of its forms, in which
//! nearly all that a WQE writer could choose is constant.

use std::ffi::c_int;
use std::slice;

use uverbs::internal::prelude::*;
use uverbs::internal::{FastProvider, InlineSges, outlined, unlikely};
use uverbs::{Payload, Raw};

use super::post::{self, Destination, Header, datagram, operation};
use super::{Qp, RecvQueue, SendQueue};
use crate::boundary::{array, guard_data_path};
use crate::c;

/// A request's form: its opcode, and these bits.
type Form = u32;
/// It has two entries, as a header and its payload do, and not one.
const PAIR: Form = 1 << 29;
const INLINE: Form = 1 << 30;
const DATAGRAM: Form = 1 << 31;
/// In place of an opcode: whichever each request has.
const ANY_OPCODE: Form = PAIR - 1;

pub(crate) unsafe extern "C" fn post_send<P: FastProvider>(
    qp: &Qp,
    first: *const c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
    unsafe {
        let Some(first) = first.as_ref() else {
            return 0;
        };
        macro_rules! by_opcode {
            ($bits:expr; $($opcode:ident),+) => {
                match first.opcode {
                    _ if !first.next.is_null() => post_list::<P, { ANY_OPCODE | $bits }>(qp, first, bad),
                    $(c::$opcode if first.num_sge == 1 => post_one::<P, { c::$opcode | $bits }>(qp, first, bad),)+
                    _ => post_other::<P>(qp, first, bad),
                }
            };
        }
        match (qp.is_datagram(), is_inline(first)) {
            (false, false) => by_opcode!(0;
                IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
                IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
                IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD),
            (false, true) => by_opcode!(INLINE;
                IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM),
            (true, false) => by_opcode!(DATAGRAM; IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
            (true, true) => by_opcode!(DATAGRAM | INLINE; IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
        }
    }
}

/// A lone request that doesn't have one entry, or has a rare opcode.
///
/// # Safety
///
/// As for `ibv_post_send`.
#[inline(always)]
unsafe fn post_other<P: FastProvider>(
    qp: &Qp,
    request: &c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    let is_pair = request.num_sge == 2 && !qp.is_datagram() && !is_inline(request);
    // SAFETY: the caller's promise.
    unsafe {
        match request.opcode {
            c::IBV_WR_RDMA_WRITE if is_pair => {
                post_one::<P, { c::IBV_WR_RDMA_WRITE | PAIR }>(qp, request, bad)
            }
            c::IBV_WR_SEND if is_pair => post_one::<P, { c::IBV_WR_SEND | PAIR }>(qp, request, bad),
            _ => post_one::<P, ANY_OPCODE>(qp, request, bad),
        }
    }
}

#[inline(always)]
fn is_inline(request: &c::SendWr) -> bool {
    request.send_flags & c::IBV_SEND_INLINE != 0
}

/// # Safety
///
/// As for `ibv_post_send`. No other request follows this one, which has this form unless that is
/// [`ANY_OPCODE`].
#[inline(never)]
unsafe extern "C" fn post_one<P: FastProvider, const FORM: Form>(
    qp: &Qp,
    request: &c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe {
            if let Some(mut sends) = qp.sends.try_lock()
                && match FORM {
                    ANY_OPCODE => try_any_send::<P, true>(qp, &mut sends.queue, request),
                    _ if FORM & PAIR != 0 => {
                        try_pair::<P>(&mut sends.queue, request, FORM & ANY_OPCODE)
                    }
                    _ => try_send::<P, FORM, true>(&mut sends.queue, request),
                }
            {
                return Ok(0);
            }
            Ok(post::post_send(qp, request, bad))
        },
    )
}

/// # Safety
///
/// As for `ibv_post_send`. The form says whether the queue pair is one for datagrams.
#[inline(never)]
unsafe extern "C" fn post_list<P: FastProvider, const FORM: Form>(
    qp: &Qp,
    mut request: &c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        // SAFETY: the caller's promise; `finish_sends` gets the lock.
        || unsafe {
            let mut sends = qp.sends.lock();
            while is_inline(request) == (FORM & INLINE != 0)
                && try_send::<P, FORM, false>(&mut sends.queue, request)
                || outlined(|| try_any_send::<P, false>(qp, &mut sends.queue, request))
            {
                match request.next.as_ref() {
                    Some(next) => request = next,
                    None => return Ok(sends.queue.ring_fast::<P>().map(|()| 0)?),
                }
            }
            sends.keep();
            Ok(post::finish_sends(qp, request, bad))
        },
    )
}

/// Says whether the request was staged, or with `ALONE` posted.
///
/// # Safety
///
/// The request is valid, as the verbs require, and has this form.
#[inline(always)]
unsafe fn try_send<P: FastProvider, const FORM: Form, const ALONE: bool>(
    queue: &mut SendQueue,
    request: &c::SendWr,
) -> bool {
    // SAFETY: the caller's promise. The form tells which members are set.
    unsafe {
        let Some(entry) = only_entry(request.sg_list, request.num_sge) else {
            return false;
        };
        let Some(to) = destination(request, FORM & DATAGRAM != 0) else {
            return false;
        };
        let piece = InlineSges(slice::from_ref(entry));
        macro_rules! send {
            ($opcode:expr) => {
                match FORM & INLINE != 0 {
                    true => try_as::<P, ALONE>(queue, request, $opcode, to, piece),
                    false => try_as::<P, ALONE>(queue, request, $opcode, to, *entry),
                }
            };
        }
        if FORM & ANY_OPCODE != ANY_OPCODE {
            return send!(FORM & ANY_OPCODE);
        }
        // Long lists are mostly of writes, which this spares a jump table.
        if FORM & DATAGRAM == 0 {
            if request.opcode == c::IBV_WR_RDMA_WRITE {
                return send!(c::IBV_WR_RDMA_WRITE);
            }
            unlikely();
        }
        match request.opcode {
            c::IBV_WR_SEND => send!(c::IBV_WR_SEND),
            c::IBV_WR_SEND_WITH_IMM => send!(c::IBV_WR_SEND_WITH_IMM),
            _ if FORM & DATAGRAM != 0 => false,
            c::IBV_WR_RDMA_WRITE_WITH_IMM => send!(c::IBV_WR_RDMA_WRITE_WITH_IMM),
            c::IBV_WR_RDMA_READ => send!(c::IBV_WR_RDMA_READ),
            _ => false,
        }
    }
}

/// Like [`try_send`], for a lone request of two entries. Neither may be empty, so that the WQE's
/// size is a constant.
///
/// # Safety
///
/// The request is valid, has two entries and this `opcode`, and is neither inline nor a datagram.
#[inline(always)]
unsafe fn try_pair<P: FastProvider>(
    queue: &mut SendQueue,
    request: &c::SendWr,
    opcode: u32,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(&pair) = request.sg_list.cast::<[c::Sge; 2]>().as_ref() else {
            return false;
        };
        pair.iter().all(|entry| entry.len().cast_signed() > 0)
            && try_as::<P, true>(queue, request, opcode, Destination::Peer, &pair)
    }
}

/// Like [`try_send`], for a request of any form. It may have any number of entries, or be an atomic.
///
/// # Safety
///
/// The request is valid, as the verbs require.
#[inline(always)]
unsafe fn try_any_send<P: FastProvider, const ALONE: bool>(
    qp: &Qp,
    queue: &mut SendQueue,
    request: &c::SendWr,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let Ok(entries) = array(request.sg_list, request.num_sge as usize) else {
            return false;
        };
        let Some(to) = destination(request, qp.is_datagram()) else {
            return false;
        };
        macro_rules! by_opcode {
            ($to:expr, $data:expr; $($opcode:ident),+) => {
                match request.opcode {
                    $(c::$opcode => try_as::<P, ALONE>(queue, request, c::$opcode, $to, $data),)+
                    _ => false,
                }
            };
        }
        match (qp.is_datagram(), is_inline(request)) {
            (false, false) => by_opcode!(Destination::Peer, entries;
                IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
                IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
                IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD),
            (false, true) => by_opcode!(Destination::Peer, InlineSges(entries);
                IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM),
            (true, false) => by_opcode!(to, entries; IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
            (true, true) => by_opcode!(to, InlineSges(entries); IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
        }
    }
}

/// Tries the fast path, with a constant in place of the request's `opcode`.
///
/// # Safety
///
/// The request is valid, and the other arguments are its own.
#[inline(always)]
unsafe fn try_as<P: FastProvider, const ALONE: bool>(
    queue: &mut SendQueue,
    request: &c::SendWr,
    opcode: u32,
    to: Destination<'_>,
    data: impl Payload<Raw>,
) -> bool {
    let (cookie, flags) = (request.wr_id, request.send_flags);
    // SAFETY: the caller's promise.
    unsafe {
        let Ok(op) = operation(opcode, request) else {
            return false;
        };
        queue.try_fast::<P, ALONE, _>(
            Header {
                cookie,
                op,
                flags,
                to,
            }
            .request(data),
        )
    }
}

/// Where the request goes, if it `is_datagram`. `None` if it should say, and doesn't.
///
/// # Safety
///
/// The request is valid.
#[inline(always)]
unsafe fn destination(request: &c::SendWr, is_datagram: bool) -> Option<Destination<'_>> {
    match is_datagram {
        // SAFETY: the caller's promise.
        true => unsafe { datagram(request) },
        false => Some(Destination::Peer),
    }
}

/// # Safety
///
/// `list` is null, or has `count` entries.
#[inline(always)]
unsafe fn only_entry<'a>(list: *const c::Sge, count: c_int) -> Option<&'a c::Sge> {
    // SAFETY: the caller's promise.
    (count == 1)
        .then_some(list)
        .and_then(|list| unsafe { list.as_ref() })
}

pub(crate) unsafe extern "C" fn post_recv<P: FastProvider>(
    qp: &Qp,
    first: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
        || unsafe {
            let Some(request) = first.as_ref().filter(|first| first.next.is_null()) else {
                return Ok(post_receives::<P>(qp, first, bad));
            };
            if let Some(mut queue) = qp.receives.try_lock()
                && try_receive::<P, true>(&mut queue, request)
            {
                return Ok(0);
            }
            Ok(post::post_recv(qp, first, bad))
        },
    )
}

/// # Safety
///
/// As for `ibv_post_recv`.
#[inline(never)]
unsafe extern "C" fn post_receives<P: FastProvider>(
    qp: &Qp,
    mut next: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        // SAFETY: the caller's promise; `finish_receives` gets the lock.
        || unsafe {
            let mut queue = qp.receives.lock();
            while let Some(request) = next.as_ref()
                && try_receive::<P, false>(&mut queue, request)
            {
                next = request.next;
            }
            queue.keep();
            Ok(post::finish_receives(qp, next, bad))
        },
    )
}

/// Like [`try_send`].
///
/// # Safety
///
/// The request is valid, as the verbs require.
#[inline(always)]
unsafe fn try_receive<P: FastProvider, const ALONE: bool>(
    queue: &mut RecvQueue,
    request: &c::RecvWr,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(&entry) = only_entry(request.sg_list, request.num_sge) else {
            return false;
        };
        queue.try_fast::<P, ALONE, _>(request.wr_id, entry)
    }
}
