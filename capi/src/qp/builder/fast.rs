//! One entry, or one piece of inline data, for the commonest requests: compiled for each provider.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use uverbs::internal::prelude::*;
use uverbs::internal::{Destination, FastProvider, Op, unlikely};
use uverbs::memory::LKey;
use uverbs::{Payload, Raw};

use super::{Sends, data};
use crate::boundary::{array, panicked, posted};
use crate::c::Sge;
use crate::qp::Qp;
use crate::qp::post::Header;

impl Sends {
    /// Stages the pending request if provider `P` has a fast path for it, and says whether it did.
    #[inline(always)]
    unsafe fn try_fast<P: FastProvider>(&mut self, qp: &Qp, data: impl Payload<Raw>) -> bool {
        let Some(Header {
            cookie,
            ref op,
            flags,
            to,
        }) = self.pending
        else {
            return false;
        };
        macro_rules! stage {
            ($op:expr, $to:expr) => {{
                let request = Header {
                    cookie,
                    op: $op,
                    flags,
                    to: $to,
                }
                .request(data);
                // SAFETY: the program keeps its buffers for the adapter.
                unsafe { self.queue.try_fast::<P, false, _>(request) }
            }};
        }
        // Most are writes, which this spares a jump table. A queue for datagrams declines them,
        // since it was not granted that operation.
        let staged = if let &Op::Write(remote) = op {
            stage!(Op::Write(remote), Destination::Peer)
        } else {
            unlikely();
            match (qp.is_datagram(), op, to) {
                (false, &Op::WriteWithImmediate(remote, value), _) => {
                    stage!(Op::WriteWithImmediate(remote, value), Destination::Peer)
                }
                (false, &Op::Read(remote), _) => stage!(Op::Read(remote), Destination::Peer),
                (false, Op::Send, _) => stage!(Op::Send, Destination::Peer),
                (false, &Op::SendWithImmediate(value), _) => {
                    stage!(Op::SendWithImmediate(value), Destination::Peer)
                }
                (true, Op::Send, to @ Destination::Datagram { .. }) => stage!(Op::Send, to),
                _ => false,
            }
        };
        if staged {
            self.pending = None;
        }
        staged
    }
}

/// Takes a step `quickly`, or if that declines, `generally`.
#[inline(always)]
pub(super) unsafe fn attempt(
    qp: &Qp,
    quickly: impl FnOnce(&mut Sends) -> bool,
    generally: impl FnOnce(),
) {
    // SAFETY: within a batch. If that has failed, what is staged here is withdrawn with the rest.
    unsafe {
        match catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || quickly(qp.sends.kept()),
        )) {
            Ok(true) => {}
            Ok(false) => generally(),
            Err(panic) => qp.sends.kept().errno = panicked(panic),
        }
    }
}

/// Gives the pending request its `payload` on provider `P`, or else runs `generally`.
#[inline(always)]
unsafe fn set_fast<P: FastProvider>(qp: &Qp, payload: impl Payload<Raw>, generally: impl FnOnce()) {
    // SAFETY: within a batch.
    unsafe {
        attempt(
            qp,
            #[inline(always)]
            |sends| sends.try_fast::<P>(qp, payload),
            generally,
        );
    }
}

pub(super) unsafe extern "C" fn set_sge<P: FastProvider>(
    qp: &Qp,
    lkey: u32,
    address: u64,
    len: u32,
) {
    let entry = Sge::new(address, len, LKey::new(lkey));
    // SAFETY: within a batch.
    unsafe { set_fast::<P>(qp, entry, || data::set_sge(qp, lkey, address, len)) }
}

pub(super) unsafe extern "C" fn set_inline_data<P: FastProvider>(
    qp: &Qp,
    addr: *const u8,
    length: usize,
) {
    // SAFETY: within a batch, and with valid bytes, which are copied at once.
    unsafe {
        let generally = || data::set_inline_data(qp, addr, length);
        match array(addr, length) {
            Ok(bytes) => set_fast::<P>(qp, bytes, generally),
            Err(_) => generally(),
        }
    }
}

pub(super) unsafe extern "C" fn complete<P: FastProvider>(qp: &Qp) -> c_int {
    // SAFETY: within a batch, which this ends.
    unsafe {
        let sends = qp.sends.kept();
        if sends.errno != 0 || sends.pending.is_some() {
            return super::complete(qp);
        }
        posted(
            #[inline(always)]
            || Ok(qp.sends.resume().queue.ring_fast::<P>()?),
        )
    }
}
