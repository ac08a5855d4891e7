//! The send queue.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::{ptr, slice};

use uverbs_abi::rxe::{Atomic, Dma, Flush, MAX_MESSAGE, Opcode, Rdma, SendWqe, Window, WqeFlags};

use super::request_id::RequestId;
use super::ring::Ring;
use super::segments;
use crate::{
    AnyAddress, Data, Destination, Host, Op, Refusal, Remote, Result, SendRequest, SendRing,
};

/// Where inline bytes start in an entry.
const INLINE_OFFSET: usize = size_of::<SendWqe>();

/// A QP's send queue.
#[derive(Debug)]
pub struct SendQueue {
    ring: Ring,
    host: Arc<dyn Host>,
    qp_handle: u32,
    /// The position of the next WQE.
    staged: u32,
    /// The position of the first WQE that the kernel can't see yet.
    announced: u32,
}

impl SendQueue {
    pub(super) fn new(mut ring: Ring, host: Arc<dyn Host>, qp_handle: u32) -> Self {
        let start = ring.restart();
        Self {
            ring,
            host,
            qp_handle,
            staged: start,
            announced: start,
        }
    }

    /// Writes what follows the next WQE's header, and describes it in `wqe`.
    ///
    /// # Safety
    ///
    /// Inline segments are readable.
    unsafe fn write_data(
        &mut self,
        wqe: &mut SendWqe,
        data: Data<'_>,
    ) -> std::result::Result<(), Refusal> {
        let (count, len) = match data {
            Data::Segments(list) => segments::write::<SendWqe>(&mut self.ring, self.staged, list),
            Data::Inline(bytes) => (0, self.write_inline([bytes])),
            Data::InlineSegments(list) => {
                let pieces = list.iter().filter(|piece| piece.len != 0).map(|piece| {
                    let start = ptr::with_exposed_provenance(piece.address as usize);
                    // SAFETY: the caller promises that these bytes are readable.
                    unsafe { slice::from_raw_parts(start, piece.len as usize) }
                });
                (0, self.write_inline(pieces))
            }
        };
        if !matches!(data, Data::Segments(_)) {
            wqe.send_flags |= WqeFlags::INLINE.bits();
        }
        let len = u32::try_from(len).ok().filter(|&len| len <= MAX_MESSAGE);
        wqe.dma = Dma::new(len.ok_or(Refusal::Malformed)?, count);
        Ok(())
    }

    fn write_inline<'a>(&mut self, pieces: impl IntoIterator<Item = &'a [u8]>) -> u64 {
        let mut len = 0;
        for piece in pieces {
            self.ring.write(self.staged, INLINE_OFFSET + len, piece);
            len += piece.len();
        }
        len as u64
    }

    /// Whether the kernel has yet to finish as many requests as the ring holds.
    pub fn is_full(&self) -> bool {
        self.ring.indices().is_full_at(self.staged)
    }

    /// Announces the staged WQEs, if there are any.
    pub fn ring_if_staged(&mut self) -> Result<()> {
        if self.announced == self.staged {
            return Ok(());
        }
        self.announced = self.staged;
        self.ring.produce(self.announced);
        self.host.kick_send(self.qp_handle)
    }

    /// Writes a WQE whose CQE will repeat `wr_id`.
    ///
    /// # Safety
    ///
    /// The ring isn't full, and the request is as [`SendRing::stage`] wants it.
    pub unsafe fn stage_as(
        &mut self,
        wr_id: u64,
        request: &SendRequest<'_>,
    ) -> std::result::Result<(), Refusal> {
        let mut wqe = SendWqe {
            wr_id,
            send_flags: request.flags.bits().into(),
            ..SendWqe::default()
        };
        wqe.opcode = describe(&mut wqe, request.op).raw();
        match request.destination {
            Destination::Peer => {}
            Destination::Datagram {
                address: AnyAddress::Rxe(address),
                qp_number,
                qkey,
            } => {
                wqe.set_operands(address.datagram(qp_number, qkey));
            }
            Destination::Datagram { .. } => return Err(Refusal::Address),
            Destination::Srq(_) => return Err(Refusal::Unsupported),
        }
        match request.op {
            Op::AtomicWrite(_, value) => {
                wqe.dma = Dma::new(self.write_inline([&value[..]]) as u32, 0)
            }
            Op::Flush { len, .. } => wqe.dma = Dma::new(len, 0),
            Op::Bind(_) | Op::LocalInvalidate(_) => {}
            // SAFETY: the caller's promise is passed on.
            _ => unsafe { self.write_data(&mut wqe, request.data) }?,
        }
        self.ring.write(self.staged, 0, &wqe);
        self.staged = self.staged.wrapping_add(1);
        Ok(())
    }
}

impl SendRing for SendQueue {
    unsafe fn stage(
        &mut self,
        number: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.stage_as(RequestId::Send(number).encode(), request) }.map(|()| number)
    }

    unsafe fn ring(&mut self, _count: u32, _next: u32) -> Result<()> {
        self.ring_if_staged()
    }

    fn unstage(&mut self) {
        self.staged = self.announced;
    }

    unsafe fn reset(&mut self) {
        self.announced = self.ring.restart();
        self.staged = self.announced;
    }
}

/// Writes the operands of `op` into `wqe`, and returns its opcode.
fn describe(wqe: &mut SendWqe, op: Op) -> Opcode {
    wqe.ex = match op {
        Op::SendWithImmediate(value) | Op::WriteWithImmediate(_, value) => value.to_be(),
        Op::SendWithInvalidate(rkey) | Op::LocalInvalidate(rkey) => rkey,
        _ => 0,
    };
    match op {
        Op::Send => Opcode::Send,
        Op::SendWithImmediate(_) => Opcode::SendWithImm,
        Op::SendWithInvalidate(_) => Opcode::SendWithInv,
        Op::LocalInvalidate(_) => Opcode::LocalInv,
        Op::Write(remote) => rdma(wqe, remote, Opcode::RdmaWrite),
        Op::WriteWithImmediate(remote, _) => rdma(wqe, remote, Opcode::RdmaWriteWithImm),
        Op::Read(remote) => rdma(wqe, remote, Opcode::RdmaRead),
        Op::AtomicWrite(remote, _) => rdma(wqe, remote, Opcode::AtomicWrite),
        Op::CompareSwap {
            remote,
            compare,
            swap,
        } => {
            atomic(wqe, remote, compare, swap);
            Opcode::AtomicCmpAndSwp
        }
        Op::FetchAdd { remote, add } => {
            atomic(wqe, remote, add, 0);
            Opcode::AtomicFetchAndAdd
        }
        Op::Bind(bind) => {
            wqe.set_operands(Window {
                addr: bind.address,
                length: bind.len,
                mr_lkey: bind.region_lkey,
                mw_rkey: bind.window_rkey,
                rkey: bind.new_rkey,
                access: bind.access,
            });
            Opcode::BindMw
        }
        Op::Flush {
            remote,
            len,
            placement,
            selectivity,
        } => {
            wqe.iova = remote.address;
            wqe.set_operands(Flush {
                remote_addr: remote.address,
                length: len,
                rkey: remote.rkey,
                placement,
                level: selectivity,
                ..Flush::default()
            });
            Opcode::Flush
        }
    }
}

fn rdma(wqe: &mut SendWqe, remote: Remote, opcode: Opcode) -> Opcode {
    wqe.iova = remote.address;
    wqe.set_operands(Rdma {
        remote_addr: remote.address,
        rkey: remote.rkey,
        reserved: 0,
    });
    opcode
}

fn atomic(wqe: &mut SendWqe, remote: Remote, compare_add: u64, swap: u64) {
    wqe.iova = remote.address;
    wqe.set_operands(Atomic {
        remote_addr: remote.address,
        compare_add,
        swap,
        rkey: remote.rkey,
        reserved: 0,
    });
}
