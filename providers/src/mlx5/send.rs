//! The send queue: a ring of 64-byte blocks, of which each WQE takes as many as it needs.
//!
//! A WQE's tag is the 16-bit counter of its first block, which its CQE repeats.

#![allow(unsafe_code)]

use std::mem::{self, offset_of};
use std::sync::Arc;

use uverbs_abi::mlx5::doorbell::QpRecord;
use uverbs_abi::mlx5::wqe::{ControlQp, InlineHeader, UNIT};

use super::compose::compose;
use super::direct;
use super::doorbell::Doorbell;
use super::geometry::header_bytes;
use super::record::Word;
use super::scatter::Rings;
use super::uar::SendRegister;
use super::wqes::{Position, SendWqes, UNITS_PER_BLOCK};
use crate::{
    Data, FastRing, FastSendRing, Ops, Refusal, Result, Segments, SendRequest, SendRing, barrier,
};

/// The WQE after one of these may use the key, so it has to wait.
const CHANGE_KEYS: Ops = Ops::BIND.union(Ops::LOCAL_INVALIDATE);

/// What a request leaves for those after it. Most leave nothing, and so store nothing here.
#[derive(Clone, Copy, Debug, Default)]
struct State {
    /// How many more blocks than WQEs there have been.
    surplus: u32,
    /// Whether the last one changed a key.
    fence_due: bool,
}

/// A WQE that is in the ring.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    number: u32,
    position: Position,
    units: usize,
}

impl Written {
    /// The blocks after its first.
    #[inline(always)]
    fn surplus(self) -> u32 {
        ((self.units - 1) / UNITS_PER_BLOCK) as u32
    }
}

/// A QP's send queue.
#[derive(Debug)]
pub struct SendQueue {
    wqes: SendWqes,
    record: Word,
    qp: ControlQp,
    state: State,
    /// What `state` was at the last doorbell.
    announced: State,
    /// The latest staged request whose WQE has a surplus, and that surplus; or else zeros.
    long: (u32, u32),
    doorbell: Doorbell,
    /// The operations that the ring was sized for.
    roomy_ops: Ops,
    rings: Arc<Rings>,
}

impl SendQueue {
    pub(super) fn new(rings: Arc<Rings>, register: Arc<SendRegister>, qp_number: u32) -> Self {
        Self {
            wqes: rings.send,
            // SAFETY: the queue keeps the record.
            record: unsafe { rings.record.word::<{ offset_of!(QpRecord, send) }>() },
            qp: ControlQp::new(qp_number),
            state: State::default(),
            announced: State::default(),
            long: (0, 0),
            doorbell: Doorbell::new(register),
            roomy_ops: rings.geometry.1.roomy_ops(),
            rings,
        }
    }

    pub(super) fn hand_over(&self) -> Result<direct::Qp> {
        let (rings, source) = (&self.rings, self.doorbell.source());
        let register = &source.register;
        (rings.host).watch_register(register.mmap_offset(), self.qp.get())?;
        // The program can't take a shared register's lock, which only whole WQEs need.
        let is_locked = (source.sharing.as_ref()).is_some_and(|sharing| sharing.lock.is_some());
        Ok(direct::Qp {
            send: rings.send_ring(),
            receive: rings.receive_ring(),
            record: rings.record.start(),
            register: register.address(),
            blue_flame_size: if is_locked { 0 } else { source.half },
            mmap_offset: register.page().1,
        })
    }

    /// Whether a request that the ring wasn't sized for is small enough all the same.
    #[cold]
    fn fits(&self, op: Ops, data: Data<'_>) -> bool {
        let payload = match data {
            _ if CHANGE_KEYS.intersects(op) => 0,
            Data::Segments(Segments::One(_)) => UNIT,
            Data::Segments(Segments::List(list)) => list.len() * UNIT,
            Data::Inline(bytes) => size_of::<InlineHeader>() + bytes.len(),
            Data::InlineSegments(pieces) => {
                let lengths = pieces.iter().map(|piece| piece.len as usize);
                size_of::<InlineHeader>() + lengths.sum::<usize>()
            }
        };
        header_bytes(op) as usize + payload <= self.rings.geometry.1.room as usize
    }

    /// Where the WQE of request `number` starts, unless a long one has come since.
    #[inline(always)]
    fn position(&self, number: u32) -> Position {
        Position::of(number.wrapping_add(self.state.surplus))
    }

    /// # Safety
    ///
    /// As for [`SendRing::stage`].
    #[inline(always)]
    unsafe fn compose(
        &self,
        number: u32,
        request: &SendRequest<'_>,
        fenced: bool,
    ) -> std::result::Result<(Written, u32), Refusal> {
        let position = self.position(number);
        // SAFETY: the queue keeps the ring, and the caller says that it has room.
        let units = unsafe { compose(self.wqes, position, &self.qp, request, fenced) }?;
        Ok((
            Written {
                number,
                position,
                units,
            },
            position.counter().into(),
        ))
    }

    /// Announces the WQEs before `next`, of which the last starts at `last`. If that is the only
    /// new one, `alone` is its size in units, and else zero.
    #[inline(always)]
    fn announce(&mut self, next: Position, last: Position, alone: usize) {
        // The adapter may fetch whatever the record announces, even before the doorbell.
        barrier::to_device();
        self.record.set(next.counter().into());
        // SAFETY: the queue keeps the ring.
        unsafe { self.doorbell.ring(self.wqes, last, alone) };
    }
}

impl SendRing for SendQueue {
    #[inline(always)]
    unsafe fn stage(
        &mut self,
        number: u32,
        request: &SendRequest<'_>,
    ) -> std::result::Result<u32, Refusal> {
        let op = request.op.flag();
        if !self.roomy_ops.intersects(op) && !self.fits(op, request.data) {
            return Err(Refusal::Malformed);
        }
        // SAFETY: the caller's promises are passed on, and the WQE is the latest.
        unsafe {
            let (wqe, tag) = self.compose(number, request, self.state.fence_due)?;
            self.state.fence_due = CHANGE_KEYS.intersects(request.op.flag());
            self.add(wqe);
            Ok(tag)
        }
    }

    #[inline(always)]
    unsafe fn ring(&mut self, count: u32, next: u32) -> Result<()> {
        let newest = next.wrapping_sub(1);
        let (long, surplus) = mem::take(&mut self.long);
        let last = self.position(newest.wrapping_sub(if long == newest { surplus } else { 0 }));
        self.announced = self.state;
        let alone = match count {
            // SAFETY: the queue keeps the ring, and only its owner writes WQEs.
            1 => unsafe { self.wqes.control(last) }.units(),
            _ => 0,
        };
        self.announce(self.position(next), last, alone);
        Ok(())
    }

    fn unstage(&mut self) {
        (self.state, self.long) = (self.announced, (0, 0));
    }

    unsafe fn reset(&mut self) {
        (self.state, self.announced, self.long) = Default::default();
        self.record.set(0);
    }
}

impl FastSendRing for SendQueue {
    #[inline(always)]
    fn fast_ops(&self) -> Ops {
        match self.state.fence_due {
            true => Ops::empty(),
            false => self.roomy_ops - CHANGE_KEYS,
        }
    }

    #[inline(always)]
    unsafe fn write(&self, number: u32, request: &SendRequest<'_>) -> Option<(Written, u32)> {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.compose(number, request, false) }.ok()
    }
}

impl FastRing for SendQueue {
    type Written = Written;

    #[inline(always)]
    unsafe fn add(&mut self, wqe: Written) {
        if wqe.surplus() != 0 {
            self.long = (wqe.number, wqe.surplus());
            self.state.surplus = self.state.surplus.wrapping_add(wqe.surplus());
        }
    }

    #[inline(always)]
    unsafe fn ring_alone(&mut self, wqe: Written, _: u32) {
        if wqe.surplus() != 0 {
            self.state.surplus = self.state.surplus.wrapping_add(wqe.surplus());
            self.announced.surplus = self.state.surplus;
        }
        let next = wqe.position.after(1 + wqe.surplus() as usize);
        self.announce(next, wqe.position, wqe.units);
    }
}
