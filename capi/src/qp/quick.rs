//! `ibv_post_send` and `ibv_post_recv` for the commonest requests, compiled once for each provider.
//!
//! These take requests with one entry, and explain no failure: at anything else they leave the rest
//! of the list to the general functions. A lone request has a function for each of its forms, in
//! which nearly all that a WQE writer could choose is constant.

use std::ffi::c_int;
use std::{ptr, slice};

use uverbs::Request;
use uverbs::untyped::{Op, Provider, SendFlags};

use super::post::{self, datagram, rdma};
use super::{Qp, SendQueue};
use crate::boundary::guard_data_path;
use crate::c;

/// A request's form: its opcode, and these bits.
type Form = u32;
const INLINE: Form = 1 << 30;
const DATAGRAM: Form = 1 << 31;
/// In place of an opcode: whichever each request has.
const ANY_OPCODE: Form = INLINE - 1;

pub(crate) unsafe extern "C" fn post_send<P: Provider>(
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
                    $(c::$opcode => post_one::<P, { c::$opcode | $bits }>(qp, first, bad),)+
                    _ => post::post_send(qp, first, bad),
                }
            };
        }
        match (qp.is_datagram(), is_inline(first)) {
            (false, false) => by_opcode!(0;
                IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
                IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ),
            (false, true) => by_opcode!(INLINE;
                IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM),
            (true, false) => by_opcode!(DATAGRAM; IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
            (true, true) => by_opcode!(DATAGRAM | INLINE; IBV_WR_SEND, IBV_WR_SEND_WITH_IMM),
        }
    }
}

#[inline(always)]
fn is_inline(request: &c::SendWr) -> bool {
    request.send_flags & c::IBV_SEND_INLINE != 0
}

/// # Safety
///
/// As for `ibv_post_send`. The request has this form, and no other follows it.
#[inline(never)]
unsafe extern "C" fn post_one<P: Provider, const FORM: Form>(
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
                && try_send::<P, FORM, true>(&mut sends.queue, request)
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
unsafe extern "C" fn post_list<P: Provider, const FORM: Form>(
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
            let rest = loop {
                if is_inline(request) != (FORM & INLINE != 0)
                    || !try_send::<P, FORM, false>(&mut sends.queue, request)
                {
                    break request as *const _;
                }
                match request.next.as_ref() {
                    Some(next) => request = next,
                    None => break request.next,
                }
            };
            sends.keep();
            Ok(post::finish_sends(qp, rest, bad))
        },
    )
}

/// Says whether the request was staged, or with `ALONE` posted.
///
/// # Safety
///
/// The request is valid, as the verbs require, and has this form.
#[inline(always)]
unsafe fn try_send<P: Provider, const FORM: Form, const ALONE: bool>(
    queue: &mut SendQueue,
    request: &c::SendWr,
) -> bool {
    // SAFETY: the caller's promise. The form tells which members are set.
    unsafe {
        let Some(entry) = only_entry(request.sg_list, request.num_sge) else {
            return false;
        };
        let bytes = match (FORM & INLINE != 0, entry.addr() as usize) {
            (false, _) => &[],
            (true, 0) => return false,
            (true, start) => slice::from_raw_parts(
                ptr::with_exposed_provenance::<u8>(start),
                entry.len() as usize,
            ),
        };
        let to = match FORM & DATAGRAM != 0 {
            true => match datagram(request) {
                None => return false,
                to => to,
            },
            false => None,
        };
        let (cookie, flags) = (request.wr_id, request.send_flags as u8);
        let flags = SendFlags::from_bits_truncate(flags);
        macro_rules! send {
            ($op:expr) => {
                match FORM & INLINE != 0 {
                    true => send!($op, bytes),
                    false => send!($op, *entry),
                }
            };
            ($op:expr, $data:expr) => {
                queue.try_quickly::<P, ALONE, _>(
                    Request::untyped($op, flags, $data, to).cookie(cookie),
                )
            };
        }
        let immediate = || u32::from_be(request.imm_data);
        let opcode = match FORM & ANY_OPCODE {
            ANY_OPCODE => request.opcode,
            known => known,
        };
        // Long lists are mostly of writes, which this spares a jump table.
        if opcode == c::IBV_WR_RDMA_WRITE && to.is_none() {
            return send!(Op::Write(rdma(request)));
        }
        if FORM == ANY_OPCODE {
            uverbs::untyped::unlikely();
        }
        match opcode {
            c::IBV_WR_SEND => send!(Op::Send),
            c::IBV_WR_SEND_WITH_IMM => send!(Op::SendWithImmediate(immediate())),
            _ if to.is_some() => false,
            c::IBV_WR_RDMA_WRITE_WITH_IMM => {
                send!(Op::WriteWithImmediate(rdma(request), immediate()))
            }
            c::IBV_WR_RDMA_READ => send!(Op::Read(rdma(request))),
            _ => false,
        }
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

pub(crate) unsafe extern "C" fn post_recv<P: Provider>(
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
unsafe extern "C" fn post_receives<P: Provider>(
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
unsafe fn try_receive<P: Provider, const ALONE: bool>(
    queue: &mut super::RecvQueue,
    request: &c::RecvWr,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(&entry) = only_entry(request.sg_list, request.num_sge) else {
            return false;
        };
        queue
            .try_quickly::<P, ALONE, _>(request.wr_id, entry)
            .is_ok()
    }
}
