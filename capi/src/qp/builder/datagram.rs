//! The fast path on a provider that has only datagrams, whose data and address come in any order.

use uverbs::internal::prelude::*;
use uverbs::internal::{FastProvider, Op, SgeRef, copy_short, unlikely};
use uverbs::memory::LKey;
use uverbs::{Payload, Raw};

use super::data::datagram;
use super::fast::attempt;
use super::{Kept, SHORT, Sends, data};
use crate::ah::Ah;
use crate::boundary::array;
use crate::c::Sge;
use crate::qp::Qp;
use crate::qp::post::{Destination, Header};

/// Stages `header` with a constant for each operation, and says whether it did.
#[inline(always)]
unsafe fn stage<P: FastProvider>(
    queue: &mut crate::qp::SendQueue,
    header: &Header<'_>,
    to: Destination<'_>,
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
    #[inline(always)]
    fn lacks_address(&self) -> bool {
        matches!(
            self.pending,
            Some(Header {
                to: Destination::Peer,
                ..
            })
        )
    }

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

    /// Stages the pending request, whose header this is, with the entry or short data that it kept.
    #[inline(always)]
    unsafe fn try_kept<P: FastProvider>(
        &mut self,
        header: &Header<'_>,
        to: Destination<'_>,
        kept: Kept,
    ) -> bool {
        // SAFETY: the program keeps its buffers for the adapter.
        let staged = unsafe {
            match kept {
                Kept::Short => match self.short.get(..self.short_len) {
                    Some(bytes) => stage::<P>(&mut self.queue, header, to, bytes),
                    None => false,
                },
                Kept::Entry => stage::<P>(&mut self.queue, header, to, SgeRef(&self.entry)),
                Kept::Entries | Kept::Bytes => false,
            }
        };
        if staged {
            (self.pending, self.kept) = (None, None);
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
        match sends.lacks_address() {
            true => {
                sends.entry = Sge::new(address, len, LKey::new(lkey));
                sends.kept = Some(Kept::Entry);
            }
            false => addressed::<P>(qp, lkey, address, len),
        }
    }
}

pub(super) unsafe extern "C" fn set_inline_data<P: FastProvider>(
    qp: &Qp,
    addr: *const u8,
    length: usize,
) {
    #[inline(never)]
    unsafe extern "C" fn addressed<P: FastProvider>(qp: &Qp, addr: *const u8, length: usize) {
        // SAFETY: within a batch, and with valid bytes, which are copied at once.
        unsafe {
            attempt(
                qp,
                #[inline(always)]
                |sends| array(addr, length).is_ok_and(|bytes| sends.try_addressed::<P>(bytes)),
                || data::set_inline_data(qp, addr, length),
            );
        }
    }

    // SAFETY: as above.
    unsafe {
        let sends = qp.sends.kept();
        if !sends.lacks_address() {
            return addressed::<P>(qp, addr, length);
        }
        if length > SHORT || addr.is_null() {
            unlikely();
            return data::set_inline_data(qp, addr, length);
        }
        copy_short(addr, sends.short.as_mut_ptr(), length);
        (sends.kept, sends.short_len) = (Some(Kept::Short), length);
    }
}

/// Sends have a function for each kind of data, so that each has few registers to save.
pub(super) unsafe extern "C" fn set_ud_addr<P: FastProvider>(
    qp: &Qp,
    ah: *const Ah,
    qp_number: u32,
    qkey: u32,
) {
    // SAFETY: within a batch, and the handle outlives the request.
    unsafe {
        if matches!(qp.sends.kept().kept, Some(Kept::Entry)) {
            return address_send::<P, false>(qp, ah, qp_number, qkey);
        }
        unlikely();
        match qp.sends.kept().kept {
            Some(Kept::Short) => address_send::<P, true>(qp, ah, qp_number, qkey),
            _ => address_any::<P>(qp, ah, qp_number, qkey),
        }
    }
}

/// For a request that has kept an entry, or with `INLINE` short data, and so lacks its address.
#[inline(never)]
unsafe extern "C" fn address_send<P: FastProvider, const INLINE: bool>(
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
                let Some(header) = &sends.pending else {
                    unlikely();
                    return false;
                };
                if !matches!(header.op, Op::Send) {
                    unlikely();
                    return false;
                }
                let Some(to) = datagram(ah, qp_number, qkey) else {
                    unlikely();
                    return false;
                };
                let send = Header {
                    op: Op::Send,
                    ..*header
                };
                sends.try_kept::<P>(&send, to, if INLINE { Kept::Short } else { Kept::Entry })
            },
            || address_any::<P>(qp, ah, qp_number, qkey),
        );
    }
}

#[inline(never)]
unsafe extern "C" fn address_any<P: FastProvider>(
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
                let (true, Some(to)) = (sends.lacks_address(), datagram(ah, qp_number, qkey))
                else {
                    return false;
                };
                match (&mut sends.pending, sends.kept) {
                    (Some(header), None) => {
                        header.to = to;
                        true
                    }
                    (&mut Some(header), Some(kept)) => sends.try_kept::<P>(&header, to, kept),
                    (None, _) => false,
                }
            },
            || data::set_ud_addr(qp, ah, qp_number, qkey),
        );
    }
}
