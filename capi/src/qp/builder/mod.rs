//! `ibv_wr_*`: requests that arrive in pieces, between `ibv_wr_start` and `ibv_wr_complete`.
//!
//! The send queue's lock is held all that time. A request is written to the ring once it has its
//! data and, on UD and XRC, its address. The first failure spoils the whole batch.
//!
//! The program calls the other functions here only within a batch, from the thread that started
//! it, and with valid pointers. That is what makes each of them safe to call.

mod data;
mod datagram;
mod fast;
mod operation;

use std::ffi::c_int;

use uverbs::internal::prelude::*;
use uverbs::internal::{AnyProvider, Destination, FastProvider, Op, Quirks, dispatch};
use uverbs::memory::LKey;

use super::post::Header;
use super::{Qp, SendQueue};
use crate::boundary::{Failure, Result, posted};
use crate::c::{self, Sge};

/// The send queue, and the request that is being put together.
pub(super) struct Sends {
    pub(super) queue: SendQueue,
    /// Its address handle is the program's to keep alive.
    pending: Option<Header<'static>>,
    /// The errno of the batch's first failure, or zero.
    errno: c_int,
    /// The data of a request that has no address yet, or a list of inline data.
    kept: Option<Kept>,
    entry: Sge,
    entries: Vec<Sge>,
    bytes: Vec<u8>,
    short: [u8; SHORT],
    short_len: usize,
}

/// As much inline data as an EFA takes.
const SHORT: usize = 32;

/// The field of [`Sends`] that holds a request's data.
#[derive(Clone, Copy)]
enum Kept {
    Entry,
    Entries,
    Bytes,
    Short,
}

impl Sends {
    /// `room` is what a request may carry: the data path never allocates.
    pub(super) fn new(queue: SendQueue, room: c::QpCap) -> Self {
        Self {
            queue,
            pending: None,
            errno: 0,
            kept: None,
            entry: Sge::new(0, 0, LKey::new(0)),
            entries: Vec::with_capacity(room.max_send_sge as usize),
            bytes: Vec::with_capacity(room.max_inline_data as usize),
            short: [0; SHORT],
            short_len: 0,
        }
    }

    #[inline(always)]
    fn take_header(&mut self) -> Result<Header<'static>> {
        match self.pending.take() {
            Some(header) => Ok(header),
            None => Err(Failure::invalid(
                "ibv_wr_set_* needs an operation before it, and sets data only once",
            )),
        }
    }

    fn awaits_address(&self, qp: &Qp) -> bool {
        qp.takes_destinations()
            && self.pending.is_some_and(|header| {
                matches!(header.to, Destination::Peer)
                    && !matches!(header.op, Op::Bind(_) | Op::LocalInvalidate(_))
            })
    }

    /// Writes the pending request, with the data that was kept for it, or with none.
    #[inline(never)]
    unsafe fn finish(&mut self, qp: &Qp) -> Result<()> {
        if self.awaits_address(qp) {
            return Err(Failure::invalid(
                "a request lacks its ibv_wr_set_ud_addr or ibv_wr_set_xrc_srqn",
            ));
        }
        let header = self.take_header()?;
        // SAFETY: the program keeps its buffers for the adapter.
        unsafe {
            match self.kept.take() {
                Some(Kept::Entry) => header.stage(&mut self.queue, self.entry),
                Some(Kept::Bytes) if !self.bytes.is_empty() || qp.habits.marks_empty_inline => {
                    header.stage(&mut self.queue, &self.bytes[..])
                }
                Some(Kept::Short) => header.stage(&mut self.queue, &self.short[..self.short_len]),
                Some(Kept::Entries) => header.stage(&mut self.queue, &self.entries[..]),
                _ => header.stage(&mut self.queue, &[] as &[Sge]),
            }
        }
    }
}

/// Runs one step of a batch, unless an earlier one has failed.
#[inline(always)]
unsafe fn step(qp: &Qp, step: impl FnOnce(&mut Sends) -> Result<()>) {
    // SAFETY: `start` left the lock held by this thread.
    let sends = unsafe { qp.sends.kept() };
    if sends.errno == 0 {
        sends.errno = posted(
            #[inline(always)]
            || step(sends).map_err(|failure| qp.habits.of_batch(failure)),
        );
    }
}

extern "C" fn start(qp: &Qp) {
    let mut sends = qp.sends.lock();
    (sends.pending, sends.kept, sends.errno) = (None, None, 0);
    sends.keep();
}

#[inline(never)]
unsafe extern "C" fn complete(qp: &Qp) -> c_int {
    // SAFETY: within a batch, which this ends.
    unsafe {
        let sends = qp.sends.kept();
        if (sends.errno != 0 || sends.pending.is_some())
            && let errno = conclude(qp)
            && errno != 0
        {
            abort(qp);
            return errno;
        }
        posted(
            #[inline(always)]
            || Ok(qp.sends.resume().queue.ring()?),
        )
    }
}

/// Writes the batch's last request, which has no data. Returns the batch's errno.
#[cold]
#[inline(never)]
unsafe fn conclude(qp: &Qp) -> c_int {
    // SAFETY: within a batch.
    unsafe {
        step(qp, |sends| sends.finish(qp));
        qp.sends.kept().errno
    }
}

unsafe extern "C" fn abort(qp: &Qp) {
    // SAFETY: within a batch, which this ends.
    unsafe { qp.sends.resume() }.queue.unstage();
}

/// Puts the table of these functions behind a QP's public part.
pub(super) fn extend(qp_base: c::Qp, provider: Option<AnyProvider>) -> c::QpEx {
    fn with_fast_path<P: FastProvider>(general: c::QpEx) -> c::QpEx {
        if P::QUIRKS.contains(Quirks::ONLY_DATAGRAMS) {
            return c::QpEx {
                wr_set_sge: datagram::set_sge::<P>,
                wr_set_inline_data: datagram::set_inline_data::<P>,
                wr_set_ud_addr: datagram::set_ud_addr::<P>,
                wr_complete: fast::complete::<P>,
                ..general
            };
        }
        c::QpEx {
            wr_set_sge: fast::set_sge::<P>,
            wr_set_inline_data: fast::set_inline_data::<P>,
            wr_complete: fast::complete::<P>,
            ..general
        }
    }

    let general = general(qp_base);
    match provider {
        Some(provider) => {
            dispatch!(AnyProvider, provider, _: P => with_fast_path::<P>(general), else => general)
        }
        None => general,
    }
}

fn general(qp_base: c::Qp) -> c::QpEx {
    c::QpEx {
        qp_base,
        comp_mask: 0,
        wr_id: 0.into(),
        wr_flags: 0.into(),
        wr_atomic_cmp_swp: operation::atomic_cmp_swp,
        wr_atomic_fetch_add: operation::atomic_fetch_add,
        wr_bind_mw: operation::bind_mw,
        wr_local_inv: operation::local_inv,
        wr_rdma_read: operation::rdma_read,
        wr_rdma_write: operation::rdma_write,
        wr_rdma_write_imm: operation::rdma_write_imm,
        wr_send: operation::send,
        wr_send_imm: operation::send_imm,
        wr_send_inv: operation::send_inv,
        wr_send_tso: operation::unsupported,
        wr_set_ud_addr: data::set_ud_addr,
        wr_set_xrc_srqn: data::set_xrc_srqn,
        wr_set_inline_data: data::set_inline_data,
        wr_set_inline_data_list: data::set_inline_data_list,
        wr_set_sge: data::set_sge,
        wr_set_sge_list: data::set_sge_list,
        wr_start: start,
        wr_complete: complete,
        wr_abort: abort,
        wr_atomic_write: operation::atomic_write,
        wr_flush: operation::flush,
    }
}
