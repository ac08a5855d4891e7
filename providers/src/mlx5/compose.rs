//! Writes one send WQE: a control segment, what its operation needs, and then its data.

#![allow(unsafe_code)]

use std::ptr;

use uverbs_abi::mlx5::wqe::{
    self, ATOMIC_SIZE, AddressVector, Atomic, Control, ControlFlags, ControlQp, InlineHeader,
    Opcode, RemoteAddress, UNIT, XrcTarget,
};
use zerocopy::{Immutable, IntoBytes};

use super::window::Umr;
use super::wqes::{Position, SendWqes, UNITS_PER_BLOCK, data_entry, store};
use crate::{
    AnyAddress, Bind, Data, Destination, Op, Refusal, Remote, Segment, SendFlags, SendRequest,
    for_each_segment,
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

/// Writes the WQE of `request` at `position`, and returns its size in units. With `fenced`, it
/// waits for the WQE before it.
///
/// # Safety
///
/// The ring is mapped, the request is within its sizes, and enough blocks are free for it.
#[inline(always)]
pub(super) unsafe fn compose(
    ring: SendWqes,
    position: Position,
    qp: &ControlQp,
    request: &SendRequest<'_>,
    fenced: bool,
) -> Result<usize, Refusal> {
    let mut wqe = Wqe {
        ring,
        position,
        units: SEND_HEADER_UNITS,
    };
    // SAFETY: the caller's promise.
    let (opcode, imm) = unsafe { wqe.body(qp, request) }?;
    let mut modes = MODES[usize::from(request.flags.bits()) % MODES.len()];
    if fenced && !request.flags.contains(SendFlags::FENCE) {
        modes |= ControlFlags::SMALL_FENCE;
    }
    let (counter, units) = (position.counter(), wqe.units);
    wqe.put(
        0,
        Control::new(opcode, counter, *qp, units as u8, modes, imm),
    );
    Ok(units)
}

/// A WQE that is being written, in blocks that are free. Its control segment comes last, once its
/// size is known.
#[derive(Clone, Copy)]
struct Wqe {
    ring: SendWqes,
    position: Position,
    /// The units so far, the control segment's included.
    units: usize,
}

impl Wqe {
    /// Writes all but the control segment, and returns the opcode and the immediate data for that.
    ///
    /// # Safety
    ///
    /// Inline segments are readable.
    #[inline(always)]
    unsafe fn body(
        &mut self,
        qp: &ControlQp,
        request: &SendRequest<'_>,
    ) -> Result<(Opcode, u32), Refusal> {
        if let Destination::Srq(number) = request.destination
            && !matches!(request.op, Op::Bind(_) | Op::LocalInvalidate(_))
        {
            self.push(XrcTarget {
                srqn: number.into(),
                reserved: [0; 12],
            });
        }
        let (opcode, imm) = match request.op {
            Op::Send => (Opcode::Send, 0),
            Op::SendWithImmediate(imm) => (Opcode::SendImmediate, imm),
            Op::SendWithInvalidate(rkey) => (Opcode::SendInvalidate, rkey),
            Op::Write(remote) => (self.rdma(Opcode::Write, remote), 0),
            Op::WriteWithImmediate(remote, imm) => (self.rdma(Opcode::WriteImmediate, remote), imm),
            Op::Read(remote) => (self.rdma(Opcode::Read, remote), 0),
            Op::CompareSwap {
                remote,
                compare,
                swap,
            } => {
                self.atomic(remote, swap, compare, request.data)?;
                return Ok((Opcode::CompareSwap, 0));
            }
            Op::FetchAdd { remote, add } => {
                self.atomic(remote, add, 0, request.data)?;
                return Ok((Opcode::FetchAdd, 0));
            }
            Op::Bind(bind) => return self.window(qp, bind),
            Op::LocalInvalidate(rkey) => {
                return self.window(qp, Umr::invalidation(rkey));
            }
            Op::AtomicWrite(..) | Op::Flush { .. } => return Err(Refusal::Unsupported),
        };
        match request.destination {
            Destination::Peer | Destination::Srq(_) => {}
            Destination::Datagram {
                address: AnyAddress::Mlx5(address),
                qp_number,
                qkey,
            } => {
                self.put(SEND_HEADER_UNITS, address.to(qp_number, qkey));
                self.units = DATAGRAM_HEADER_UNITS;
            }
            Destination::Datagram { .. } => return Err(Refusal::Address),
        }
        match request.data {
            Data::Segments(list) => for_each_segment!(segment in list => self.gather(segment)?),
            // SAFETY: a slice is readable.
            Data::Inline(bytes) => unsafe { self.inline([(bytes.as_ptr(), bytes.len())]) },
            Data::InlineSegments(segments) => {
                let piece = |segment: &Segment| {
                    (
                        ptr::with_exposed_provenance(segment.address as usize),
                        segment.len as usize,
                    )
                };
                // SAFETY: the caller says that the segments are readable.
                unsafe { self.inline(segments.iter().map(piece)) };
            }
        }
        Ok((opcode, imm))
    }

    #[inline(always)]
    fn window(&mut self, qp: &ControlQp, bind: Bind) -> Result<(Opcode, u32), Refusal> {
        self.units += self.put_umr(qp.get(), bind)?;
        Ok((Opcode::Umr, bind.window_rkey))
    }

    /// Returns the units that it took.
    #[inline(never)]
    fn put_umr(self, qp_number: u32, bind: Bind) -> Result<usize, Refusal> {
        let umr = Umr::new(&bind, qp_number)?;
        let (segments, offset) = (umr.segments(), size_of::<Control>());
        // SAFETY: the WQEs of a connected QP have room for a bind.
        unsafe {
            self.ring
                .copy(self.position, offset, segments.as_ptr(), segments.len())
        };
        Ok(segments.len() / UNIT)
    }

    /// Stores a segment that doesn't cross a block's end.
    #[inline(always)]
    fn put(&self, unit: usize, segment: impl IntoBytes + Immutable) {
        debug_assert!(unit % UNITS_PER_BLOCK * UNIT + size_of_val(&segment) <= wqe::BASIC_BLOCK);
        // SAFETY: the block is free.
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
    ) -> Result<(), Refusal> {
        let Data::Segments(segments) = data else {
            return Err(Refusal::Malformed);
        };
        self.push(RemoteAddress::new(remote.address, remote.rkey));
        self.push(Atomic {
            swap_add: swap_add.into(),
            compare: compare.into(),
        });
        for_each_segment!(Segment { address, len, lkey } in segments => if len != 0 {
            self.push(wqe::Data::new(address, len.min(ATOMIC_SIZE), lkey));
        });
        Ok(())
    }

    #[inline(always)]
    fn gather(&mut self, segment: Segment) -> Result<(), Refusal> {
        // `data_entry` begins with the same test, so an ordinary segment is tested once.
        if !segment.is_ordinary() && segment.len > wqe::Data::MAX_LENGTH {
            return Err(Refusal::Malformed);
        }
        if let Some(entry) = data_entry(segment) {
            self.push(entry);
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
                // SAFETY: the caller vouches for the source, and the blocks are free.
                unsafe { self.ring.copy(self.position, end, source, len) };
                end += len;
            }
        }
        if end != start {
            let header = self.ring.unit(self.position, self.units).cast();
            // SAFETY: the block is free.
            unsafe { header.write(InlineHeader::new((end - start) as u32)) };
            self.units = (end - 1) / UNIT + 1;
        }
    }
}
