//! The fast path on a provider that has only datagrams, whose data and address come in any order.

use uverbs::internal::prelude::*;
use uverbs::internal::{Destination, FastProvider, Op, unlikely};
use uverbs::memory::LKey;
use uverbs::{Payload, Raw};

use super::fast::attempt;
use super::{Kept, Sends, data};
use crate::ah::Ah;
use crate::boundary::array;
use crate::c::Sge;
use crate::qp::Qp;
use crate::qp::post::Header;

/// Stages `header` with a constant for each operation, and says whether it did.
#[inline(always)]
unsafe fn stage<P: FastProvider>(
    queue: &mut crate::qp::SendQueue,
    header: &Header<'_>,
    to: Destination<&uverbs::AddressHandle>,
    data: impl Payload<Raw>,
) -> bool {
    macro_rules! stage {
        ($($op:ident$(($($operand:ident),+))?),+) => {
            match header.op {
                $(Op::$op$(($($operand),+))? => {
                    let op = Op::$op$(($($operand),+))?;
                    // SAFETY: the program keeps its buffers for the adapter.
                    unsafe { queue.try_fast::<P, false, _>(Header { op, to, ..*header }.request(data)) }
                })+
                _ => false,
            }
        };
    }
    // Most are sends, which this spares a jump table.
    if matches!(header.op, Op::Send) {
        return stage!(Send);
    }
    unlikely();
    stage!(
        SendWithImmediate(value),
        Read(remote),
        Write(remote),
        WriteWithImmediate(remote, value)
    )
}

impl Sends {
    /// Stages the pending request with `data`, if it has its address and no data yet.
    #[inline(always)]
    unsafe fn try_addressed<P: FastProvider>(&mut self, data: impl Payload<Raw>) -> bool {
        let Some(header) = &self.pending else {
            return false;
        };
        let to @ Destination::Datagram { .. } = header.to else {
            return false;
        };
        // SAFETY: the program keeps its buffers for the adapter.
        let staged = unsafe { stage::<P>(&mut self.queue, header, to, data) };
        if staged {
            self.pending = None;
        }
        staged
    }
}

pub(super) unsafe extern "C" fn set_sge<P: FastProvider>(
    qp: &Qp,
    lkey: u32,
    address: u64,
    len: u32,
) {
    #[inline(never)]
    unsafe extern "C" fn addressed<P: FastProvider>(qp: &Qp, lkey: u32, address: u64, len: u32) {
        let entry = Sge::new(address, len, LKey::new(lkey));
        // SAFETY: within a batch.
        unsafe {
            attempt(
                qp,
                #[inline(always)]
                |sends| sends.try_addressed::<P>(entry),
                || data::set_sge(qp, lkey, address, len),
            );
        }
    }

    // SAFETY: within a batch.
    unsafe {
        let sends = qp.sends.kept();
        match sends.pending {
            Some(Header {
                to: Destination::Peer,
                ..
            }) => {
                sends.kept = Some(Kept::Entry(Sge::new(address, len, LKey::new(lkey))));
            }
            _ => addressed::<P>(qp, lkey, address, len),
        }
    }
}

pub(super) unsafe extern "C" fn set_inline_data<P: FastProvider>(
    qp: &Qp,
    addr: *const u8,
    length: usize,
) {
    // SAFETY: within a batch, and with valid bytes, which are copied at once.
    unsafe {
        attempt(
            qp,
            #[inline(always)]
            |sends| match (
                array(addr, length),
                sends.short.get_mut(..length),
                &sends.pending,
            ) {
                (
                    Ok(bytes),
                    Some(short),
                    Some(Header {
                        to: Destination::Peer,
                        ..
                    }),
                ) => {
                    short.copy_from_slice(bytes);
                    sends.kept = Some(Kept::Short(length));
                    true
                }
                (bytes, ..) => bytes.is_ok_and(|bytes| sends.try_addressed::<P>(bytes)),
            },
            || data::set_inline_data(qp, addr, length),
        );
    }
}

pub(super) unsafe extern "C" fn set_ud_addr<P: FastProvider>(
    qp: &Qp,
    ah: *const Ah,
    qp_number: u32,
    qkey: u32,
) {
    // SAFETY: within a batch, and the handle outlives the request.
    unsafe {
        attempt(
            qp,
            #[inline(always)]
            |sends| {
                let (
                    Some(ah),
                    Some(
                        header @ Header {
                            to: Destination::Peer,
                            ..
                        },
                    ),
                ) = (ah.as_ref(), &mut sends.pending)
                else {
                    return false;
                };
                let to = Destination::Datagram {
                    address: &ah.handle,
                    qp_number,
                    qkey,
                };
                let queue = &mut sends.queue;
                let staged = match sends.kept {
                    Some(Kept::Entry(entry)) => stage::<P>(queue, header, to, entry),
                    Some(Kept::Short(len)) => stage::<P>(queue, header, to, &sends.short[..len]),
                    Some(_) => false,
                    None => {
                        header.to = to;
                        return true;
                    }
                };
                if staged {
                    (sends.pending, sends.kept) = (None, None);
                }
                staged
            },
            || data::set_ud_addr(qp, ah, qp_number, qkey),
        );
    }
}
