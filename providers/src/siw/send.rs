//! The send queue. A WQE's tag is its request's number, which the kernel copies to the CQE.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::{ptr, slice};

use uverbs_abi::siw::{Opcode, SendWqe, WqeFlags};
use zerocopy::IntoBytes;

use super::ring::{WorkRing, sges};
use crate::{
    Data, Destination, Host, Op, Refusal, Remote, Result, SendFlags, SendRequest, SendRing,
};

/// The longest message: the kernel counts its bytes in an `int`.
const MAX_MESSAGE: u64 = i32::MAX as u64;

/// A QP's send queue.
#[derive(Debug)]
pub struct SendQueue {
    ring: WorkRing<SendWqe>,
    host: Arc<dyn Host>,
    qp_handle: u32,
}

impl SendQueue {
    pub(super) fn new(ring: WorkRing<SendWqe>, host: Arc<dyn Host>, qp_handle: u32) -> Self {
        Self {
            ring,
            host,
            qp_handle,
        }
    }
}

impl SendRing for SendQueue {
    unsafe fn stage(
        &mut self,
        number: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        let key = |rkey| Remote { address: 0, rkey };
        let (opcode, remote) = match (request.op, request.destination) {
            (Op::Send, Destination::Peer) => (Opcode::Send, key(0)),
            (Op::SendWithInvalidate(rkey), Destination::Peer) => (Opcode::SendRemoteInv, key(rkey)),
            (Op::Write(remote), Destination::Peer) => (Opcode::Write, remote),
            (Op::Read(remote), Destination::Peer) => (Opcode::Read, remote),
            _ => return Err(Refusal::Unsupported),
        };
        let mut wqe = SendWqe {
            id: number.into(),
            opcode: opcode.raw(),
            rkey: remote.rkey,
            raddr: remote.address,
            ..SendWqe::default()
        };
        let mut flags = flags_of(request.flags);
        flags.set(WqeFlags::INLINE, !matches!(request.data, Data::Segments(_)));
        match request.data {
            Data::Segments(segments) => (wqe.sge, wqe.num_sge) = sges(segments),
            Data::Inline(bytes) => write_inline(&mut wqe, [bytes]),
            Data::InlineSegments(list) => {
                let pieces = list.iter().filter(|piece| piece.len != 0).map(|piece| {
                    let start = ptr::with_exposed_provenance(piece.address as usize);
                    // SAFETY: the caller promises that these bytes are readable.
                    unsafe { slice::from_raw_parts(start, piece.len as usize) }
                });
                write_inline(&mut wqe, pieces);
            }
        }
        check(opcode, flags, &wqe)?;
        // SAFETY: the caller says that the queue has room.
        unsafe { self.ring.stage(wqe, flags) };
        Ok(number)
    }

    unsafe fn ring(&mut self, _count: u32, _next: u32) -> Result<()> {
        self.ring.announce();
        self.host.kick_send(self.qp_handle)
    }

    fn unstage(&mut self) {
        self.ring.unstage();
    }

    /// An iWARP QP is never reset.
    unsafe fn reset(&mut self) {}
}

fn flags_of(asked: SendFlags) -> WqeFlags {
    let mut flags = WqeFlags::empty();
    flags.set(WqeFlags::SIGNALLED, asked.contains(SendFlags::SIGNALED));
    flags.set(WqeFlags::SOLICITED, asked.contains(SendFlags::SOLICITED));
    flags.set(WqeFlags::READ_FENCE, asked.contains(SendFlags::FENCE));
    flags
}

fn write_inline<'a>(wqe: &mut SendWqe, pieces: impl IntoIterator<Item = &'a [u8]>) {
    let [first, rest @ ..] = &mut wqe.sge;
    for piece in pieces {
        rest.as_mut_bytes()[first.length as usize..][..piece.len()].copy_from_slice(piece);
        first.length += piece.len() as u32;
    }
    wqe.num_sge = 1;
}

/// Refuses what the kernel would stall the queue on, or carry out only in part.
fn check(opcode: Opcode, flags: WqeFlags, wqe: &SendWqe) -> std::result::Result<(), Refusal> {
    let is_unsupported = match opcode {
        // An iWARP read names one place for its answer.
        Opcode::Read => wqe.num_sge > 1 || flags.contains(WqeFlags::READ_FENCE),
        Opcode::SendRemoteInv => flags.contains(WqeFlags::INLINE),
        _ => false,
    };
    if is_unsupported {
        return Err(Refusal::Unsupported);
    }
    let lengths = wqe.sge[..wqe.num_sge.into()]
        .iter()
        .map(|sge| u64::from(sge.length));
    match lengths.sum::<u64>() {
        0..=MAX_MESSAGE => Ok(()),
        _ => Err(Refusal::Malformed),
    }
}
