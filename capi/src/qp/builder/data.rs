//! The functions that give a request its data and its address.

use uverbs::PostErrorKind;
use uverbs::memory::LKey;

use super::{Kept, Sends, step};
use crate::ah::Ah;
use crate::boundary::{Failure, Result, array, required};
use crate::c::{self, Sge};
use crate::qp::Qp;
use crate::qp::post::{Destination, Header};

/// Adds to a vector, but not past the room that it was made with.
fn keep<T: Copy>(
    kept: &mut Vec<T>,
    more: &[T],
    excess: fn(usize, u32) -> PostErrorKind,
) -> Result<()> {
    if more.len() > kept.capacity() - kept.len() {
        return Err(Failure::Post(excess(
            kept.len() + more.len(),
            kept.capacity() as u32,
        )));
    }
    kept.extend_from_slice(more);
    Ok(())
}

/// # Safety
///
/// The handle is null, or outlives the request.
#[inline(always)]
pub(super) unsafe fn datagram(
    ah: *const Ah,
    qp_number: u32,
    qkey: u32,
) -> Option<Destination<'static>> {
    Some(Destination::Datagram {
        // SAFETY: the caller's promise.
        address: &unsafe { ah.as_ref() }?.handle,
        qp_number,
        qkey,
    })
}

#[inline(never)]
pub(super) unsafe extern "C" fn set_ud_addr(qp: &Qp, ah: *const Ah, qp_number: u32, qkey: u32) {
    // SAFETY: within a batch, and the handle outlives the request.
    unsafe {
        step(qp, |sends| {
            if !qp.is_datagram() || !sends.awaits_address(qp) {
                return Err(Failure::invalid(
                    "ibv_wr_set_ud_addr is for datagrams, once each",
                ));
            }
            let to = required(datagram(ah, qp_number, qkey))?;
            set_destination(qp, sends, to)
        });
    }
}

pub(super) unsafe extern "C" fn set_xrc_srqn(qp: &Qp, number: u32) {
    // SAFETY: within a batch.
    unsafe {
        step(qp, |sends| match qp.is_xrc() && sends.awaits_address(qp) {
            true => set_destination(qp, sends, Destination::Srq(number)),
            false => Err(Failure::invalid(
                "ibv_wr_set_xrc_srqn is for XRC requests, once each",
            )),
        });
    }
}

#[inline(always)]
unsafe fn set_destination(qp: &Qp, sends: &mut Sends, to: Destination<'static>) -> Result<()> {
    sends.pending = sends.pending.map(|header| Header { to, ..header });
    match sends.kept {
        // SAFETY: the program keeps its buffers for the adapter.
        Some(_) => unsafe { sends.finish(qp) },
        None => Ok(()),
    }
}

#[inline(always)]
unsafe fn set_entries(qp: &Qp, sends: &mut Sends, entries: &[Sge]) -> Result<()> {
    if sends.awaits_address(qp) {
        sends.kept = Some(Kept::Entries);
        sends.entries.clear();
        return keep(&mut sends.entries, entries, |count, limit| {
            PostErrorKind::TooManyEntries { count, limit }
        });
    }
    // SAFETY: the program keeps its buffers for the adapter.
    unsafe { sends.take_header()?.stage(&mut sends.queue, entries) }
}

#[inline(never)]
pub(super) unsafe extern "C" fn set_sge(qp: &Qp, lkey: u32, address: u64, len: u32) {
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

pub(super) unsafe extern "C" fn set_sge_list(qp: &Qp, count: usize, entries: *const Sge) {
    // SAFETY: within a batch, and with a valid array.
    unsafe {
        step(
            qp,
            #[inline(always)]
            |sends| set_entries(qp, sends, array(entries, count)?),
        )
    }
}

#[inline(never)]
pub(super) unsafe extern "C" fn set_inline_data(qp: &Qp, addr: *const u8, length: usize) {
    // SAFETY: within a batch, and with valid bytes, which are copied at once.
    unsafe {
        if length == 0 || qp.sends.kept().awaits_address(qp) {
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

pub(super) unsafe extern "C" fn set_inline_data_list(
    qp: &Qp,
    count: usize,
    pieces: *const c::DataBuf,
) {
    // SAFETY: within a batch, and with valid arrays, which are copied at once.
    unsafe {
        step(qp, |sends| {
            sends.kept = Some(Kept::Bytes);
            sends.bytes.clear();
            for piece in array(pieces, count)? {
                keep(
                    &mut sends.bytes,
                    array(piece.addr, piece.length)?,
                    |len, limit| PostErrorKind::TooMuchInline {
                        len: len as u64,
                        limit,
                    },
                )?;
            }
            if sends.awaits_address(qp) {
                Ok(())
            } else {
                sends.finish(qp)
            }
        });
    }
}
