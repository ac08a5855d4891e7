//! The functions that start a request.

use std::sync::atomic::Ordering::Relaxed;

use uverbs::internal::{Destination, Op, Remote};

use super::{Sends, step};
use crate::boundary::{Failure, Result};
use crate::c;
use crate::memory::Mw;
use crate::qp::Qp;
use crate::qp::post::{Header, binding};

/// Starts a request, with the id and flags that the program has stored in the QP.
#[inline(always)]
fn begin(qp: &Qp, sends: &mut Sends, op: Op) {
    let (cookie, flags) = (qp.c.wr_id.load(Relaxed), qp.c.wr_flags.load(Relaxed));
    sends.pending = Some(Header {
        cookie,
        op,
        flags,
        to: Destination::Peer,
    });
}

/// Defines the functions that start a request. They call nothing, unless the request before
/// is unfinished or the operation is wrong.
macro_rules! operations {
    ($($name:ident($($argument:ident: $type:ty),*) => $op:expr;)+) => {$(
        pub(super) unsafe extern "C" fn $name(qp: &Qp, $($argument: $type),*) {
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn carefully(qp: &Qp, $($argument: $type),*) {
                // SAFETY: within a batch, and with valid pointers.
                unsafe {
                    step(qp, |sends| {
                        if sends.pending.is_some() {
                            sends.finish(qp)?;
                        }
                        let op: Result<Op> = $op;
                        op.map(|op| begin(qp, sends, op))
                    })
                }
            }

            // SAFETY: as above.
            unsafe {
                let (sends, op): (_, Result<Op>) = (qp.sends.kept(), $op);
                match op {
                    Ok(op) if sends.pending.is_none() => begin(qp, sends, op),
                    _ => carefully(qp, $($argument),*),
                }
            }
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
    flush(rkey: u32, address: u64, len: usize, placement: u8, selectivity: u8) => match len.try_into() {
        Ok(len) => Ok(Op::Flush { remote: Remote { address, rkey }, len, placement, selectivity }),
        Err(_) => Err(Failure::invalid("a flush is 4 GiB or longer")),
    };
    local_inv(rkey: u32) => Ok(Op::LocalInvalidate(rkey));
    bind_mw(window: &Mw, rkey: u32, info: &c::MwBindInfo) => binding(window, rkey, info);
    unsupported() => Err(Failure::Unsupported("TSO"));
}
