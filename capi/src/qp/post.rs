//! `ibv_post_send`, `ibv_post_recv` and `ibv_bind_mw`: lists of C requests, one doorbell each.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use uverbs::Request;
use uverbs::internal::prelude::*;
use uverbs::internal::{Bind, InlineSges, Op, Remote, SendFlags, Untyped};
use uverbs::memory::RKey;

use super::{Qp, SendQueue};
use crate::ah::Ah;
use crate::boundary::{Failure, Result, array, posted, required};
use crate::c::{self, Sge};
use crate::memory::Mw;

pub(super) type Destination<'a> = uverbs::internal::Destination<&'a uverbs::AddressHandle>;

/// A send request, but for its data.
#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    pub(super) cookie: u64,
    pub(super) op: Op,
    pub(super) flags: u32,
    pub(super) to: Destination<'a>,
}

impl<'a> Header<'a> {
    #[inline(always)]
    pub(super) fn request<D>(self, data: D) -> Request<'a, Untyped, D> {
        let flags = SendFlags::from_bits_truncate(self.flags as u8);
        Request::untyped(self.op, flags, data, self.to).cookie(self.cookie)
    }

    /// Writes the WQE.
    ///
    /// # Safety
    ///
    /// The program keeps the memory of `data` valid, as the verbs require.
    #[inline(always)]
    pub(super) unsafe fn stage(
        self,
        queue: &mut SendQueue,
        data: impl uverbs::Payload<uverbs::Raw>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { queue.stage(self.request(data)) }?)
    }
}

/// Calls `post` on each request of a list, and points `bad` at the first that fails.
///
/// # Safety
///
/// `first` and each `next` are null or point to a request, and `bad` is null or writable.
#[inline(always)]
pub(crate) unsafe fn for_each<R>(
    first: *const R,
    bad: *mut *const R,
    mut post: impl FnMut(&R) -> Result<*const R>,
) -> Result<()> {
    let mut next = first;
    // SAFETY: the caller's promise.
    while let Some(request) = unsafe { next.as_ref() } {
        match post(request) {
            Ok(following) => next = following,
            Err(failure) => {
                if !bad.is_null() {
                    // SAFETY: the caller's promise.
                    unsafe { bad.write(next) };
                }
                return Err(failure);
            }
        }
    }
    Ok(())
}

#[inline(never)]
pub(crate) unsafe extern "C" fn post_recv(
    qp: &Qp,
    first: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    qp.receives.lock().keep();
    // SAFETY: the lock is held, and the rest is the program's promise.
    unsafe { finish_receives(qp, first, bad) }
}

/// Like [`finish_sends`].
///
/// # Safety
///
/// This thread has left the receive queue locked. The rest is as for `ibv_post_recv`.
#[inline(never)]
pub(super) unsafe extern "C" fn finish_receives(
    qp: &Qp,
    first: *const c::RecvWr,
    bad: *mut *const c::RecvWr,
) -> c_int {
    posted(
        #[inline(always)]
        || {
            // SAFETY: the caller's promise.
            let mut queue = unsafe { qp.receives.resume() };
            // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
            let staged = unsafe {
                for_each(
                    first,
                    bad,
                    #[inline(always)]
                    |request| {
                        queue.stage(
                            request.wr_id,
                            array(request.sg_list, request.num_sge as usize)?,
                        )?;
                        Ok(request.next)
                    },
                )
            };
            queue.ring();
            staged
        },
    )
}

#[inline(never)]
pub(crate) unsafe extern "C" fn post_send(
    qp: &Qp,
    first: *const c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    qp.sends.lock().keep();
    // SAFETY: the lock is held, and the rest is the program's promise.
    unsafe { finish_sends(qp, first, bad) }
}

/// Adds a list to the requests that are staged, rings for them all, and unlocks the queue.
///
/// # Safety
///
/// This thread has left the send queue locked. The rest is as for `ibv_post_send`.
#[inline(never)]
pub(super) unsafe extern "C" fn finish_sends(
    qp: &Qp,
    first: *const c::SendWr,
    bad: *mut *const c::SendWr,
) -> c_int {
    posted(
        #[inline(always)]
        || {
            // SAFETY: the caller's promise.
            let queue = &mut unsafe { qp.sends.resume() }.queue;
            // SAFETY: the program passes a valid list, and keeps its buffers for the adapter.
            let staged = unsafe {
                for_each(
                    first,
                    bad,
                    #[inline(always)]
                    |request| stage(qp, queue, request).map(|()| request.next),
                )
            };
            if let Err(error) = queue.ring() {
                // SAFETY: as above. A software device has refused the whole list.
                return unsafe { for_each(first, bad, |_| Err(error.clone().into())) };
            }
            staged.map_err(|failure| qp.habits.of_send(failure))
        },
    )
}

/// # Safety
///
/// The request is an RDMA write or read.
#[inline(always)]
unsafe fn rdma(request: &c::SendWr) -> Remote {
    // SAFETY: the caller's promise.
    let c::Rdma { remote_addr, rkey } = unsafe { request.wr.rdma };
    Remote {
        address: remote_addr,
        rkey,
    }
}

/// Where a datagram goes, unless its handle is null.
///
/// # Safety
///
/// The request is a datagram, and its handle is null or live.
#[inline(always)]
pub(super) unsafe fn datagram(request: &c::SendWr) -> Option<Destination<'_>> {
    // SAFETY: the caller's promise.
    let (to, ah): (_, &Ah) = unsafe { (request.wr.ud, request.wr.ud.ah.as_ref()?) };
    Some(Destination::Datagram {
        address: &ah.handle,
        qp_number: to.remote_qpn,
        qkey: to.remote_qkey,
    })
}

/// # Safety
///
/// The request is valid, as the verbs require.
#[inline(always)]
unsafe fn stage(qp: &Qp, queue: &mut SendQueue, request: &c::SendWr) -> Result<()> {
    // SAFETY: the caller's promise. The opcode and the QP's type tell which members are set.
    unsafe {
        // Its address and a remote buffer would share one union.
        if qp.c.qp_base.qp_type == c::IBV_QPT_DRIVER
            && !matches!(request.opcode, c::IBV_WR_SEND | c::IBV_WR_SEND_WITH_IMM)
        {
            return Err(Failure::invalid("ibv_post_send has only sends for SRD"));
        }
        let header = Header {
            cookie: request.wr_id,
            op: operation(request.opcode, request)?,
            flags: request.send_flags,
            to: match qp.takes_destinations() {
                false => Destination::Peer,
                true if qp.is_datagram() => required(datagram(request))?,
                // The union `qp_type` has one member, `xrc.remote_srqn`.
                true => Destination::Srq(request.qp_type),
            },
        };
        let entries: &[Sge] = array(request.sg_list, request.num_sge as usize)?;
        if qp.habits.checks_atomics {
            check_atomic(header.op, entries)?;
        }
        let is_inline = request.send_flags & c::IBV_SEND_INLINE != 0;
        if is_inline && entries.iter().any(|entry| !entry.is_empty()) {
            header.stage(queue, InlineSges(entries))
        } else {
            header.stage(queue, entries)
        }
    }
}

fn check_atomic(op: Op, entries: &[Sge]) -> Result<()> {
    const SIZE: u64 = size_of::<u64>() as u64;
    let len = || {
        entries
            .iter()
            .map(|entry| u64::from(entry.len()))
            .sum::<u64>()
    };
    match op {
        Op::CompareSwap { remote, .. } | Op::FetchAdd { remote, .. }
            if len() < SIZE || !remote.address.is_multiple_of(SIZE) =>
        {
            Err(Failure::invalid(
                "an atomic needs an aligned word, and room for it",
            ))
        }
        _ => Ok(()),
    }
}

/// # Safety
///
/// The members that the opcode uses are set.
#[inline(always)]
pub(super) unsafe fn operation(opcode: u32, request: &c::SendWr) -> Result<Op> {
    // SAFETY: the caller's promise.
    unsafe {
        let immediate = || u32::from_be(request.imm_data);
        let atomic = &request.wr.atomic;
        let word = || Remote {
            address: atomic.remote_addr,
            rkey: atomic.rkey,
        };
        Ok(match opcode {
            c::IBV_WR_RDMA_WRITE => Op::Write(rdma(request)),
            c::IBV_WR_RDMA_WRITE_WITH_IMM => Op::WriteWithImmediate(rdma(request), immediate()),
            c::IBV_WR_SEND => Op::Send,
            c::IBV_WR_SEND_WITH_IMM => Op::SendWithImmediate(immediate()),
            c::IBV_WR_SEND_WITH_INV => Op::SendWithInvalidate(request.imm_data),
            c::IBV_WR_RDMA_READ => Op::Read(rdma(request)),
            c::IBV_WR_ATOMIC_CMP_AND_SWP => Op::CompareSwap {
                remote: word(),
                compare: atomic.compare_add,
                swap: atomic.swap,
            },
            c::IBV_WR_ATOMIC_FETCH_AND_ADD => Op::FetchAdd {
                remote: word(),
                add: atomic.compare_add,
            },
            c::IBV_WR_LOCAL_INV => Op::LocalInvalidate(request.imm_data),
            c::IBV_WR_BIND_MW => {
                let bind = &request.bind_mw;
                binding(required(bind.mw.as_ref())?, bind.rkey, &bind.bind_info)?
            }
            _ => return Err(Failure::invalid("ibv_post_send has no such opcode")),
        })
    }
}

/// # Safety
///
/// The region in `info` is null or live.
pub(super) unsafe fn binding(window: &Mw, new_rkey: u32, info: &c::MwBindInfo) -> Result<Op> {
    // SAFETY: the caller's promise.
    let region_lkey = match unsafe { info.mr.as_ref() } {
        Some(region) if !region.is_own() => {
            return Err(Failure::Unsupported(
                "a window on a null or imported region",
            ));
        }
        Some(region) => region.c.lkey.load(Relaxed),
        None if info.length == 0 => 0,
        None => return Err(Failure::invalid("a window can't be bound to no region")),
    };
    Ok(Op::Bind(Bind {
        window_rkey: window.c.rkey.load(Relaxed),
        new_rkey,
        tied_to_qp: window.c.r#type == c::IBV_MW_TYPE_2,
        region_lkey,
        address: info.addr,
        len: info.length,
        access: info.mw_access_flags,
    }))
}

/// Binds a window of type 1, under its next key.
pub(crate) unsafe extern "C" fn bind_mw(qp: &Qp, window: &Mw, bind: &c::MwBind) -> c_int {
    posted(|| {
        if bind.bind_info.mw_access_flags & c::IBV_ACCESS_ZERO_BASED != 0 {
            return Err(Failure::invalid("a window of type 1 can't be zero-based"));
        }
        let rkey = RKey::new(window.c.rkey.load(Relaxed)).next().get();
        let queue = &mut qp.sends.lock().queue;
        // SAFETY: the program passes a live region, and the request has no data.
        unsafe {
            let op = binding(window, rkey, &bind.bind_info)?;
            Header {
                cookie: bind.wr_id,
                op,
                flags: bind.send_flags,
                to: Destination::Peer,
            }
            .stage(queue, ())
            .map_err(|failure| qp.habits.of_send(failure))?;
        }
        queue.ring()?;
        window.c.rkey.store(rkey, Relaxed);
        Ok(())
    })
}
