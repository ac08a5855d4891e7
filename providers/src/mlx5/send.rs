//! The send queue: a ring of 64-byte blocks, of which each WQE takes as many as it needs.
//!
//! A WQE's tag is the 16-bit counter of its first block, which its CQE repeats.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

use uverbs_abi::mlx5::doorbell::QpRecord;
use uverbs_abi::mlx5::wqe::{
    self, ATOMIC_SIZE, AddressVector, Atomic, Control, ControlFlags, InlineHeader, Opcode,
    RemoteAddress, UNIT,
};
use zerocopy::{Immutable, IntoBytes};

use super::doorbell::Doorbell;
use super::record::Word;
use super::scatter::Rings;
use super::uar::SendRegister;
use super::window::Umr;
use super::wqes::{Position, SendWqes, UNITS_PER_BLOCK, data_entry, is_ordinary, store};
use crate::{
    AnyAddress, Bind, Data, Op, Refusal, Remote, Result, Segment, SendFlags, SendRequest, SendRing,
    barrier, unlikely,
};

/// The units that come before the payload, for each kind of WQE.
const SEND_HEADER_UNITS: usize = size_of::<Control>() / UNIT;
const DATAGRAM_HEADER_UNITS: usize = SEND_HEADER_UNITS + size_of::<AddressVector>() / UNIT;
pub(super) const RDMA_HEADER_UNITS: usize = SEND_HEADER_UNITS + size_of::<RemoteAddress>() / UNIT;
pub(super) const ATOMIC_HEADER_UNITS: usize = RDMA_HEADER_UNITS + size_of::<Atomic>() / UNIT;

/// The control segment's flags, by the bits of a request's.
const MODES: [ControlFlags; 8] = {
    let mut modes = [ControlFlags::empty(); 8];
    let mut bits = 0;
    while bits < modes.len() {
        let flags = SendFlags::from_bits_truncate(bits as u8);
        if flags.contains(SendFlags::FENCE) {
            modes[bits] = modes[bits].union(ControlFlags::FENCE);
        }
        if flags.contains(SendFlags::SIGNALED) {
            modes[bits] = modes[bits].union(ControlFlags::SIGNALED);
        }
        if flags.contains(SendFlags::SOLICITED) {
            modes[bits] = modes[bits].union(ControlFlags::SOLICITED);
        }
        bits += 1;
    }
    modes
};

/// A QP's send queue.
#[derive(Debug)]
pub struct SendQueue {
    wqes: SendWqes,
    record: Word,
    qp_number: u32,
    next: Position,
    /// What `next` was at the last doorbell.
    announced: Position,
    last: Position,
    /// The WQE after a bind or an invalidation may use the key, so it has to wait.
    fence_due: bool,
    /// What `fence_due` was at the last doorbell.
    fence_was_due: bool,
    doorbell: Doorbell,
    _rings: Arc<Rings>,
}

impl SendQueue {
    pub(super) fn new(rings: Arc<Rings>, register: Arc<SendRegister>, qp_number: u32) -> Self {
        Self {
            wqes: rings.send,
            // SAFETY: the queue keeps the record.
            record: unsafe { rings.record.word::<{ offset_of!(QpRecord, send) }>() },
            qp_number,
            next: Position::default(),
            announced: Position::default(),
            last: Position::default(),
            fence_due: false,
            fence_was_due: false,
            doorbell: Doorbell::new(register),
            _rings: rings,
        }
    }

    /// Writes the control segment of a WQE whose other `units` are in place, and moves past it.
    #[inline(always)]
    fn finish(&mut self, wqe: &Wqe, opcode: Opcode, imm: u32, flags: SendFlags) -> u32 {
        let mut modes = MODES[usize::from(flags.bits()) % MODES.len()];
        if self.fence_due {
            unlikely();
            self.fence_due = false;
            if !flags.contains(SendFlags::FENCE) {
                modes |= ControlFlags::SMALL_FENCE;
            }
        }
        let Wqe {
            position, units, ..
        } = *wqe;
        let counter = position.counter();
        wqe.put(
            0,
            Control::new(opcode, counter, self.qp_number, units as u8, modes, imm),
        );
        self.last = position;
        self.next = position.after(units.div_ceil(UNITS_PER_BLOCK));
        counter.into()
    }

    #[inline(never)]
    fn stage_window(
        &mut self,
        mut wqe: Wqe,
        bind: &Bind,
        flags: SendFlags,
    ) -> std::result::Result<u32, Refusal> {
        let umr = Umr::new(bind, self.qp_number)?;
        let segments = umr.segments();
        // SAFETY: the WQEs of a connected QP have room for a bind.
        unsafe {
            wqe.ring.copy(
                wqe.position,
                size_of::<Control>(),
                segments.as_ptr(),
                segments.len(),
            )
        };
        wqe.units += segments.len() / UNIT;
        let tag = self.finish(&wqe, Opcode::Umr, bind.window_rkey, flags);
        self.fence_due = true;
        Ok(tag)
    }
}

impl SendRing for SendQueue {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        _number: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        // SAFETY: the caller says that the queue has room, and that the request is within its sizes.
        let mut wqe = unsafe { Wqe::new(self.wqes, self.next) };
        let (opcode, imm) = match request.op {
            Op::Send => (Opcode::Send, 0),
            Op::SendWithImmediate(imm) => (Opcode::SendImmediate, imm),
            Op::SendWithInvalidate(rkey) => (Opcode::SendInvalidate, rkey),
            Op::Write(remote) => (wqe.rdma(Opcode::Write, remote), 0),
            Op::WriteWithImmediate(remote, imm) => (wqe.rdma(Opcode::WriteImmediate, remote), imm),
            Op::Read(remote) => (wqe.rdma(Opcode::Read, remote), 0),
            Op::CompareSwap {
                remote,
                compare,
                swap,
            } => {
                wqe.atomic(remote, swap, compare, request.data)?;
                return Ok(self.finish(&wqe, Opcode::CompareSwap, 0, request.flags));
            }
            Op::FetchAdd { remote, add } => {
                wqe.atomic(remote, add, 0, request.data)?;
                return Ok(self.finish(&wqe, Opcode::FetchAdd, 0, request.flags));
            }
            Op::Bind(bind) => return self.stage_window(wqe, &bind, request.flags),
            Op::LocalInvalidate(rkey) => {
                return self.stage_window(wqe, &Umr::invalidation(rkey), request.flags);
            }
            Op::AtomicWrite(..) | Op::Flush { .. } => return Err(Refusal::Unsupported),
        };
        if let Some(destination) = request.destination {
            let AnyAddress::Mlx5(address) = destination.address else {
                return Err(Refusal::Address);
            };
            wqe.put(
                SEND_HEADER_UNITS,
                address.to(destination.qp_number, destination.qkey),
            );
            wqe.units = DATAGRAM_HEADER_UNITS;
        }
        match request.data {
            Data::Segments(segments) => wqe.gather(segments)?,
            // SAFETY: a slice is readable.
            Data::Inline(bytes) => unsafe { wqe.inline([(bytes.as_ptr(), bytes.len())]) },
            Data::InlineSegments(segments) => {
                let piece = |segment: &Segment| {
                    (
                        ptr::with_exposed_provenance(segment.address as usize),
                        segment.len as usize,
                    )
                };
                // SAFETY: the caller says that the segments are readable.
                unsafe { wqe.inline(segments.iter().map(piece)) };
            }
        }
        Ok(self.finish(&wqe, opcode, imm, request.flags))
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32) -> Result<()> {
        let (wqes, last, next) = (self.wqes, self.last, self.next);
        (self.announced, self.fence_was_due) = (next, self.fence_due);
        // The adapter may fetch whatever the record announces, even before the doorbell.
        barrier::to_device();
        self.record.set(next.counter().into());
        // SAFETY: the queue keeps the ring.
        unsafe { self.doorbell.ring(wqes, last, count == 1) };
        Ok(())
    }

    fn unstage(&mut self) {
        (self.next, self.fence_due) = (self.announced, self.fence_was_due);
    }

    unsafe fn reset(&mut self) {
        (
            self.next,
            self.announced,
            self.fence_due,
            self.fence_was_due,
        ) = Default::default();
        self.record.set(0);
    }
}

/// A WQE that is being written. Its control segment comes last, once its size is known.
struct Wqe {
    ring: SendWqes,
    position: Position,
    /// The units so far, the control segment's included.
    units: usize,
}

impl Wqe {
    /// # Safety
    ///
    /// The ring is mapped, and enough blocks are free from `position` on for all that is written.
    #[inline(always)]
    unsafe fn new(ring: SendWqes, position: Position) -> Self {
        Self {
            ring,
            position,
            units: SEND_HEADER_UNITS,
        }
    }

    /// Stores a segment that doesn't cross a block's end.
    #[inline(always)]
    fn put(&self, unit: usize, segment: impl IntoBytes + Immutable) {
        debug_assert!(unit % UNITS_PER_BLOCK * UNIT + size_of_val(&segment) <= wqe::BASIC_BLOCK);
        // SAFETY: the block is free, as promised to `new`.
        unsafe { store(self.ring.unit(self.position, unit), segment) };
    }

    #[inline(always)]
    fn push(&mut self, segment: impl IntoBytes + Immutable) {
        self.put(self.units, segment);
        self.units += 1;
    }

    #[inline(always)]
    fn rdma(&mut self, opcode: Opcode, remote: Remote) -> Opcode {
        self.push(RemoteAddress::new(remote.address, remote.rkey));
        opcode
    }

    #[inline(always)]
    fn atomic(
        &mut self,
        remote: Remote,
        swap_add: u64,
        compare: u64,
        data: Data<'_>,
    ) -> std::result::Result<(), Refusal> {
        let Data::Segments(segments) = data else {
            return Err(Refusal::Malformed);
        };
        self.push(RemoteAddress::new(remote.address, remote.rkey));
        self.push(Atomic {
            swap_add: swap_add.into(),
            compare: compare.into(),
        });
        for segment in segments.iter().filter(|segment| segment.len != 0) {
            self.push(wqe::Data::new(
                segment.address,
                segment.len.min(ATOMIC_SIZE),
                segment.lkey,
            ));
        }
        Ok(())
    }

    #[inline(always)]
    fn gather(&mut self, segments: &[Segment]) -> std::result::Result<(), Refusal> {
        match segments {
            [only] if is_ordinary(only) => {
                self.push(wqe::Data::new(only.address, only.len, only.lkey))
            }
            _ => {
                unlikely();
                for segment in segments {
                    if segment.len > wqe::Data::MAX_LENGTH {
                        return Err(Refusal::Malformed);
                    }
                    if let Some(entry) = data_entry(segment) {
                        self.push(entry);
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// Each piece is the start and length of readable bytes.
    #[inline(always)]
    unsafe fn inline(&mut self, pieces: impl IntoIterator<Item = (*const u8, usize)>) {
        let start = self.units * UNIT + size_of::<InlineHeader>();
        let mut end = start;
        for (source, len) in pieces {
            if len != 0 {
                // SAFETY: the caller vouches for the source, and `new`'s caller for the room.
                unsafe { self.ring.copy(self.position, end, source, len) };
                end += len;
            }
        }
        if end != start {
            let header = self.ring.unit(self.position, self.units).cast();
            // SAFETY: the block is free, as promised to `new`.
            unsafe { header.write(InlineHeader::new((end - start) as u32)) };
            self.units = end.div_ceil(UNIT);
        }
    }
}
