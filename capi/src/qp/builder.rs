//! `ibv_wr_*`: requests that arrive in pieces, between `ibv_wr_start` and `ibv_wr_complete`.
//!
//! The send queue's lock is held all that time. A request is written to the ring once it has its
//! data and, if it is a datagram, its address. The first failure spoils the whole batch.
//!
//! The program calls the other functions here only within a batch, from the thread that started
//! it, and with valid pointers. That is what makes each of them safe to call.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use uverbs::memory::LKey;
use uverbs::untyped::{Op, Remote};

use super::post::{Header, binding};
use super::{Qp, SendQueue};
use crate::ah::Ah;
use crate::boundary::{Failure, Result, array, posted, required};
use crate::c::{self, Sge};
use crate::memory::Mw;

/// The send queue, and the request that is being put together.
pub(super) struct Sends {
    pub(super) queue: SendQueue,
    /// Its address handle is the program's to keep alive.
    pending: Option<Header<'static>>,
    /// The errno of the batch's first failure, or zero.
    errno: c_int,
    /// The data of a datagram that has no address yet, or a list of inline data.
    kept: Option<Kept>,
    entries: Vec<Sge>,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Kept {
    Entries,
    Bytes,
}

impl Sends {
    /// `room` is what a request may carry: the data path never allocates.
    pub(super) fn new(queue: SendQueue, room: c::QpCap) -> Self {
        Self {
            queue,
            pending: None,
            errno: 0,
            kept: None,
            entries: Vec::with_capacity(room.max_send_sge as usize),
            bytes: Vec::with_capacity(room.max_inline_data as usize),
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
        qp.is_datagram() && self.pending.is_some_and(|header| header.to.is_none())
    }

    /// Writes the pending request, with the data that was kept for it, or with none.
    #[inline(never)]
    unsafe fn finish(&mut self, qp: &Qp) -> Result<()> {
        if self.awaits_address(qp) {
            return Err(Failure::invalid("a datagram lacks its ibv_wr_set_ud_addr"));
        }
        let header = self.take_header()?;
        // SAFETY: the program keeps its buffers for the adapter.
        unsafe {
            match self.kept.take() {
                Some(Kept::Bytes) => header.stage(&mut self.queue, &self.bytes[..]),
                Some(Kept::Entries) => header.stage(&mut self.queue, &self.entries[..]),
                None => header.stage(&mut self.queue, &[] as &[Sge]),
            }
        }
    }
}

/// Adds to a vector, but not past the room that it was made with.
fn keep<T: Copy>(kept: &mut Vec<T>, more: &[T]) -> Result<()> {
    if more.len() > kept.capacity() - kept.len() {
        return Err(Failure::invalid(
            "the request has more entries or inline data than the queue pair allows",
        ));
    }
    kept.extend_from_slice(more);
    Ok(())
}

/// Runs one step of a batch, unless an earlier one has failed.
#[inline(always)]
unsafe fn step(qp: &Qp, step: impl FnOnce(&mut Sends) -> Result<()>) {
    // SAFETY: `start` left the lock held by this thread.
    let sends = unsafe { qp.sends.kept() };
    if sends.errno == 0 {
        sends.errno = posted(
            #[inline(always)]
            || step(sends),
        );
    }
}

/// Starts a request, with the id and flags that the program has stored in the QP.
#[inline(always)]
unsafe fn begin(qp: &Qp, op: impl FnOnce() -> Result<Op>) {
    // SAFETY: within a batch.
    unsafe {
        step(
            qp,
            #[inline(always)]
            |sends| {
                if sends.pending.is_some() {
                    sends.finish(qp)?;
                }
                let (cookie, flags) = (qp.c.wr_id.load(Relaxed), qp.c.wr_flags.load(Relaxed));
                sends.pending = Some(Header {
                    cookie,
                    op: op()?,
                    flags,
                    to: None,
                });
                Ok(())
            },
        );
    }
}

/// Defines the functions that start a request.
macro_rules! operations {
    ($($name:ident($($argument:ident: $type:ty),*) => $op:expr;)+) => {$(
        unsafe extern "C" fn $name(qp: &Qp, $($argument: $type),*) {
            // SAFETY: within a batch, and with valid pointers.
            unsafe { begin(qp, || $op) }
        }
    )+};
}

operations! {
    send() => Ok(Op::Send);
    send_imm(immediate: u32) => Ok(Op::SendWithImmediate(u32::from_be(immediate)));
    send_inv(rkey: u32) => Ok(Op::SendWithInvalidate(rkey));
    rdma_read(rkey: u32, address: u64) => Ok(Op::Read(Remote { address, rkey }));
    rdma_write(rkey: u32, address: u64) => Ok(Op::Write(Remote { address, rkey }));
    rdma_write_imm(rkey: u32, address: u64, immediate: u32) =>
        Ok(Op::WriteWithImmediate(Remote { address, rkey }, u32::from_be(immediate)));
    atomic_cmp_swp(rkey: u32, address: u64, compare: u64, swap: u64) =>
        Ok(Op::CompareSwap { remote: Remote { address, rkey }, compare, swap });
    atomic_fetch_add(rkey: u32, address: u64, add: u64) =>
        Ok(Op::FetchAdd { remote: Remote { address, rkey }, add });
    atomic_write(rkey: u32, address: u64, value: &[u8; 8]) =>
        Ok(Op::AtomicWrite(Remote { address, rkey }, *value));
    flush(rkey: u32, address: u64, len: usize, placement: u8, selectivity: u8) => {
        let len = len.try_into().map_err(|_| Failure::invalid("a flush is 4 GiB or longer"))?;
        Ok(Op::Flush { remote: Remote { address, rkey }, len, placement, selectivity })
    };
    local_inv(rkey: u32) => Ok(Op::LocalInvalidate(rkey));
    bind_mw(window: &Mw, rkey: u32, info: &c::MwBindInfo) => binding(window, rkey, info);
    unsupported() => Err(Failure::Unsupported("XRC or TSO"));
}

unsafe extern "C" fn set_ud_addr(qp: &Qp, ah: *const Ah, qp_number: u32, qkey: u32) {
    // SAFETY: within a batch, and the handle outlives the request.
    unsafe {
        step(qp, |sends| {
            if !sends.awaits_address(qp) {
                return Err(Failure::invalid(
                    "ibv_wr_set_ud_addr is for datagrams, once each",
                ));
            }
            let to = Some((&required(ah.as_ref())?.handle, qp_number, qkey));
            sends.pending = sends.pending.map(|header| Header { to, ..header });
            if sends.kept.is_some() {
                sends.finish(qp)
            } else {
                Ok(())
            }
        });
    }
}

#[inline(always)]
unsafe fn set_entries(qp: &Qp, sends: &mut Sends, entries: &[Sge]) -> Result<()> {
    if sends.awaits_address(qp) {
        sends.kept = Some(Kept::Entries);
        sends.entries.clear();
        return keep(&mut sends.entries, entries);
    }
    // SAFETY: the program keeps its buffers for the adapter.
    unsafe { sends.take_header()?.stage(&mut sends.queue, entries) }
}

unsafe extern "C" fn set_sge(qp: &Qp, lkey: u32, address: u64, len: u32) {
    let entry = [Sge::new(address, len, LKey::new(lkey))];
    // SAFETY: within a batch.
    unsafe {
        step(
            qp,
            #[inline(always)]
            |sends| set_entries(qp, sends, &entry),
        )
    }
}

unsafe extern "C" fn set_sge_list(qp: &Qp, count: usize, entries: *const Sge) {
    // SAFETY: within a batch, and with a valid array.
    unsafe {
        step(
            qp,
            #[inline(always)]
            |sends| set_entries(qp, sends, array(entries, count)?),
        )
    }
}

unsafe extern "C" fn set_inline_data(qp: &Qp, addr: *const u8, length: usize) {
    // SAFETY: within a batch, and with valid bytes, which are copied at once.
    unsafe {
        if qp.sends.kept().awaits_address(qp) {
            return set_inline_data_list(qp, 1, &c::DataBuf { addr, length });
        }
        step(
            qp,
            #[inline(always)]
            |sends| {
                sends
                    .take_header()?
                    .stage(&mut sends.queue, array(addr, length)?)
            },
        );
    }
}

unsafe extern "C" fn set_inline_data_list(qp: &Qp, count: usize, pieces: *const c::DataBuf) {
    // SAFETY: within a batch, and with valid arrays, which are copied at once.
    unsafe {
        step(qp, |sends| {
            sends.kept = Some(Kept::Bytes);
            sends.bytes.clear();
            for piece in array(pieces, count)? {
                keep(&mut sends.bytes, array(piece.addr, piece.length)?)?;
            }
            if sends.awaits_address(qp) {
                Ok(())
            } else {
                sends.finish(qp)
            }
        });
    }
}

extern "C" fn start(qp: &Qp) {
    let mut sends = qp.sends.lock();
    (sends.pending, sends.kept, sends.errno) = (None, None, 0);
    sends.keep();
}

unsafe extern "C" fn complete(qp: &Qp) -> c_int {
    // SAFETY: within a batch, which this ends.
    let mut sends = unsafe {
        step(
            qp,
            #[inline(always)]
            |sends| {
                if sends.pending.is_some() {
                    sends.finish(qp)?;
                }
                Ok(sends.queue.ring()?)
            },
        );
        qp.sends.resume()
    };
    if sends.errno != 0 {
        sends.queue.unstage();
    }
    sends.errno
}

unsafe extern "C" fn abort(qp: &Qp) {
    // SAFETY: within a batch, which this ends.
    unsafe { qp.sends.resume() }.queue.unstage();
}

/// Puts the table of these functions behind a QP's public part.
pub(super) fn extend(qp_base: c::Qp) -> c::QpEx {
    c::QpEx {
        qp_base,
        comp_mask: 0,
        wr_id: 0.into(),
        wr_flags: 0.into(),
        wr_atomic_cmp_swp: atomic_cmp_swp,
        wr_atomic_fetch_add: atomic_fetch_add,
        wr_bind_mw: bind_mw,
        wr_local_inv: local_inv,
        wr_rdma_read: rdma_read,
        wr_rdma_write: rdma_write,
        wr_rdma_write_imm: rdma_write_imm,
        wr_send: send,
        wr_send_imm: send_imm,
        wr_send_inv: send_inv,
        wr_send_tso: unsupported,
        wr_set_ud_addr: set_ud_addr,
        wr_set_xrc_srqn: unsupported,
        wr_set_inline_data: set_inline_data,
        wr_set_inline_data_list: set_inline_data_list,
        wr_set_sge: set_sge,
        wr_set_sge_list: set_sge_list,
        wr_start: start,
        wr_complete: complete,
        wr_abort: abort,
        wr_atomic_write: atomic_write,
        wr_flush: flush,
    }
}
