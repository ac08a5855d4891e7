//! `ibv_poll_cq`, and the extended CQ's polling, which holds the lock from start to end.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use uverbs::internal::prelude::*;
use uverbs::internal::{FastProvider, Quirks, unslotted};
use uverbs::{Completion, CompletionQueue, Raw, Status};

use super::Cq;
use crate::boundary::{Failure, guard_data_path};
use crate::c;
use crate::context::Context;
use crate::marshal::copy;

/// The queue, and the completion that the `ibv_wc_read_*` functions look at.
pub(super) struct Polling {
    pub(super) queue: CompletionQueue<Raw>,
    current: c::Wc,
    pub(super) timestamp: u64,
}

impl Polling {
    pub(super) fn new(queue: CompletionQueue<Raw>) -> Self {
        Self {
            queue,
            current: c::Wc::default(),
            timestamp: 0,
        }
    }

    /// Makes the next completion the current one. Returns zero, or `ENOENT` if there is none.
    #[inline(always)]
    fn advance<const UNSLOTTED: bool>(&mut self, cq: &Cq) -> c_int {
        let next = match UNSLOTTED {
            true => next_unslotted(&mut self.queue).map(|wc| (wc, 0)),
            false => self.queue.poll().map(|it| (to_c(&it), it.timestamp())),
        };
        let Some(next) = next else {
            return libc::ENOENT;
        };
        (self.current, self.timestamp) = next;
        cq.c.status.store(self.current.status, Relaxed);
        cq.c.wr_id.store(self.current.wr_id, Relaxed);
        0
    }
}

/// The kernel's completion, word for word.
fn next_unslotted(queue: &mut CompletionQueue<Raw>) -> Option<c::Wc> {
    let (entry, mut wc) = (unslotted::poll(queue)?, c::Wc::default());
    copy!(wc, entry; wr_id status opcode vendor_err byte_len qp_num src_qp wc_flags pkey_index);
    copy!(wc, entry; slid sl dlid_path_bits);
    wc.imm_data = entry.ex;
    Some(wc)
}

pub(crate) unsafe extern "C" fn poll_unslotted(cq: &Cq, room: c_int, first: *mut c::Wc) -> c_int {
    guard_data_path(
        |errno| -errno,
        || {
            let queue = &mut cq.polling.lock().queue;
            let found = (0..room.max(0) as usize).map_while(|index| {
                // SAFETY: the program's array has `room` entries.
                next_unslotted(queue).map(|wc| unsafe { first.add(index).write(wc) })
            });
            Ok(found.count() as c_int)
        },
    )
}

/// The library's statuses, operations and flags have C's numbers.
#[inline(always)]
fn to_c(completion: &Completion<Raw>) -> c::Wc {
    let arrival = completion.arrival();
    let flags = match completion.status() {
        Status::Success => u32::from(arrival.flags.bits()),
        _ => 0,
    };
    let is_key = flags & c::IBV_WC_WITH_INV != 0;
    c::Wc {
        wr_id: completion.cookie(),
        // Those that C lacks come last.
        status: (completion.status() as u32).min(c::IBV_WC_GENERAL_ERR),
        opcode: completion.operation() as u32,
        vendor_err: completion.vendor_error(),
        byte_len: completion.byte_len(),
        imm_data: if is_key {
            arrival.immediate
        } else {
            arrival.immediate.to_be()
        },
        qp_num: completion.qp_number(),
        src_qp: arrival.source_qp,
        wc_flags: flags & (c::IBV_WC_GRH | c::IBV_WC_WITH_IMM | c::IBV_WC_WITH_INV),
        pkey_index: arrival.pkey_index,
        slid: arrival.source_lid,
        sl: arrival.service_level,
        dlid_path_bits: arrival.path_bits,
    }
}

#[inline(never)]
pub(crate) unsafe extern "C" fn poll_cq(cq: &Cq, room: c_int, next: *mut c::Wc) -> c_int {
    cq.polling.lock().keep();
    // SAFETY: the lock is held, and the rest is the program's promise.
    unsafe { finish_poll(cq, room, next, 0) }
}

/// `ibv_poll_cq` for provider `P`. Most polls find nothing, and those save no register.
pub(crate) unsafe extern "C" fn poll_fast<P: FastProvider>(
    cq: &Cq,
    room: c_int,
    next: *mut c::Wc,
) -> c_int {
    let Some(mut polling) = cq.polling.try_lock() else {
        // SAFETY: the program's promise.
        return unsafe { poll_cq(cq, room, next) };
    };
    if polling.queue.is_idle::<P>() {
        return 0;
    }
    let Some(room) = NonZero::new(room).filter(|room| room.get() > 0) else {
        return 0;
    };
    polling.keep();
    // SAFETY: the lock is held, and the rest is the program's promise.
    unsafe { poll_plain::<P>(cq, room, next) }
}

/// Takes provider `P`'s plain completions, and leaves all others to [`finish_poll`].
///
/// # Safety
///
/// As for that, with none found so far, and `room` is positive.
#[inline(never)]
unsafe extern "C" fn poll_plain<P: FastProvider>(
    cq: &Cq,
    room: NonZero<c_int>,
    mut next: *mut c::Wc,
) -> c_int {
    guard_data_path(
        |errno| -errno,
        #[inline(always)]
        // SAFETY: the program's array has `room` entries, and `finish_poll` gets the lock.
        || unsafe {
            let mut polling = cq.polling.resume();
            let outcome = polling.queue.poll_plain::<P>(
                room.get().cast_unsigned() as usize,
                #[inline(always)]
                |completion| append(&mut next, &completion),
            );
            Ok(match outcome {
                ControlFlow::Continue(count) => count as c_int,
                ControlFlow::Break(count) => {
                    polling.keep();
                    finish_poll(cq, room.get(), next, count)
                }
            })
        },
    )
}

/// Goes on with a poll that has `found` completions so far, and unlocks the queue.
///
/// # Safety
///
/// This thread has left the queue locked, and `next` has room for `room - found` entries.
#[inline(never)]
unsafe extern "C" fn finish_poll(
    cq: &Cq,
    room: c_int,
    mut next: *mut c::Wc,
    found: usize,
) -> c_int {
    guard_data_path(
        |errno| -errno,
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe {
            let count = cq.polling.resume().queue.poll_batch(
                found,
                room.max(0) as usize,
                #[inline(always)]
                |completion| append(&mut next, &completion),
            );
            Ok(count as c_int)
        },
    )
}

/// # Safety
///
/// `next` is writable.
#[inline(always)]
unsafe fn append(next: &mut *mut c::Wc, completion: &Completion<Raw>) {
    // SAFETY: the caller's promise.
    unsafe {
        next.write(to_c(completion));
        *next = next.add(1);
    }
}

/// A number that no other live thread has, and that isn't zero.
#[inline(always)]
pub(super) fn this_thread() -> usize {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() as usize }
}

extern "C" fn start_poll<const UNSLOTTED: bool>(cq: &Cq, comp_mask: Option<&u32>) -> c_int {
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        || {
            if comp_mask.is_some_and(|&mask| mask != 0) {
                return Err(Failure::invalid("ibv_start_poll takes no comp_mask"));
            }
            let mut polling = cq.polling.lock();
            let status = polling.advance::<UNSLOTTED>(cq);
            if status == 0 {
                cq.poller.store(this_thread(), Relaxed);
                polling.keep();
            }
            Ok(status)
        },
    )
}

unsafe extern "C" fn next_poll<const UNSLOTTED: bool>(cq: &Cq) -> c_int {
    // SAFETY: this thread's `start_poll` left the lock held.
    guard_data_path(
        |errno| errno,
        #[inline(always)]
        || Ok(unsafe { cq.polling.kept() }.advance::<UNSLOTTED>(cq)),
    )
}

unsafe extern "C" fn end_poll(cq: &Cq) {
    cq.poller.store(0, Relaxed);
    // SAFETY: this thread's `start_poll` left the lock held.
    drop(unsafe { cq.polling.resume() });
}

/// Makes a function that reads part of the current completion.
macro_rules! reader {
    ($type:ty, $($field:ident).+) => {{
        unsafe extern "C" fn read(cq: &Cq) -> $type {
            // SAFETY: this thread's `start_poll` left the lock held.
            unsafe { cq.polling.kept() }.$($field).+.into()
        }
        read
    }};
}

extern "C" fn read_nothing<T: Default>(_: &Cq) -> T {
    T::default()
}

extern "C" fn read_tm_info(_: &Cq, info: &mut MaybeUninit<c::WcTmInfo>) {
    info.write(c::WcTmInfo::default());
}

unsafe extern "C" fn read_time_of_day(cq: &Cq) -> u64 {
    // SAFETY: this thread's `start_poll` left the lock held.
    let timestamp = unsafe { cq.polling.kept() }.timestamp;
    guard_data_path(
        |_| 0,
        || Ok(cq.context.extensions()?.time_of_day(timestamp)?),
    )
}

/// What the program sees of a new CQ.
pub(super) fn public_part(
    context: &Context,
    attributes: &c::CqInitAttrEx,
    handle: u32,
    capacity: u32,
) -> c::CqEx {
    let is_unslotted = context.context.quirks().contains(Quirks::UNSLOTTED);
    c::CqEx {
        context: context.into(),
        channel: attributes.channel.into(),
        cq_context: attributes.cq_context.into(),
        handle,
        cqe: capacity.into(),
        mutex: Default::default(),
        cond: Default::default(),
        comp_events_completed: 0.into(),
        async_events_completed: 0.into(),
        comp_mask: 0,
        status: 0.into(),
        wr_id: 0.into(),
        start_poll: if is_unslotted {
            start_poll::<true>
        } else {
            start_poll::<false>
        },
        next_poll: if is_unslotted {
            next_poll::<true>
        } else {
            next_poll::<false>
        },
        end_poll,
        read_opcode: reader!(u32, current.opcode),
        read_vendor_err: reader!(u32, current.vendor_err),
        read_byte_len: reader!(u32, current.byte_len),
        read_imm_data: reader!(u32, current.imm_data),
        read_qp_num: reader!(u32, current.qp_num),
        read_src_qp: reader!(u32, current.src_qp),
        read_wc_flags: reader!(u32, current.wc_flags),
        read_slid: reader!(u32, current.slid),
        read_sl: reader!(u8, current.sl),
        read_dlid_path_bits: reader!(u8, current.dlid_path_bits),
        read_completion_ts: reader!(u64, timestamp),
        read_cvlan: read_nothing,
        read_flow_tag: read_nothing,
        read_tm_info,
        read_completion_wallclock_ns: read_time_of_day,
    }
}
