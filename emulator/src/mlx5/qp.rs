//! The rings of a queue pair, which share one buffer:
//!
//! ```text
//! | receive WQEs of 2^shift bytes | send ring, in basic blocks of 64 bytes |
//! ```
//!
//! A send request's ticket is the first word of its WQE, which holds its counter and its opcode.

use std::mem::offset_of;

use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::command::{CreateQp, CreateQpResponse, NO_USER_INDEX, QpFlags};
use uverbs_abi::mlx5::cqe::{Cqe, Kind};
use uverbs_abi::mlx5::doorbell::QpRecord;
use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Control, ControlFlags, Opcode, UNIT};

use super::context::Context;
use super::records::Record;
use super::uar::{self, Register};
use super::wqe::Segments;
use super::{MAX_RECEIVE_WQE, MAX_SEND_WQE, cq, receive};
use crate::memory::{Memory, Pinned};
use crate::model::{Doorbell, DriverData, Entry, QpRequest, WorkRings};
use crate::transport::{
    Data, Denied, Extra, Operation, RecvCompletion, RecvWork, SendCompletion, SendWork, Service,
    Status,
};
use crate::{Errno, Result};

/// The `bfreg_index` of a response when the caller chose the register.
const NO_REGISTER: u32 = 1 << 31;
/// Counters are 16 bits wide, and must tell a full ring from an empty one.
const MAX_SLOTS: u32 = 1 << 15;

/// The sizes of the two rings.
#[derive(Clone, Copy, Debug)]
struct Geometry {
    receives: usize,
    receive_stride: usize,
    blocks: usize,
}

impl Geometry {
    fn new(command: &CreateQp, has_srq: bool, limit: u32) -> Option<Self> {
        let receives = if has_srq { 0 } else { command.rq_wqe_count };
        let fits =
            |count: u32| count == 0 || (count.is_power_of_two() && count <= limit.min(MAX_SLOTS));
        let stride = match receives {
            0 => UNIT,
            _ => 1usize.checked_shl(command.rq_wqe_shift)?,
        };
        let geometry = Self {
            receives: receives as usize,
            receive_stride: stride,
            blocks: command.sq_wqe_count as usize,
        };
        let valid = fits(receives)
            && fits(command.sq_wqe_count)
            && (UNIT..=MAX_RECEIVE_WQE).contains(&stride)
            && geometry.send_offset().is_multiple_of(BASIC_BLOCK);
        valid.then_some(geometry)
    }

    fn send_offset(self) -> usize {
        self.receives * self.receive_stride
    }

    fn size(self) -> usize {
        self.send_offset() + self.blocks * BASIC_BLOCK
    }
}

/// What a CQE of version 1 names the queue pair by. `None` under version 0.
fn user_index(command: &CreateQp, cqe_version: u8) -> Result<Option<u32>> {
    match (cqe_version, command.uidx) {
        (0, NO_USER_INDEX) => Ok(None),
        (1, index @ ..NUMBER_MASK) => Ok(Some(index)),
        _ => Err(Errno::INVAL),
    }
}

pub(super) struct Rings {
    number: u32,
    pd: u32,
    service: Service,
    is_roce: bool,
    signal_all: bool,
    /// None if both rings are empty.
    buffer: Option<Pinned>,
    geometry: Geometry,
    record: Record<QpRecord>,
    uar: u32,
    _register: Option<Register>,
    /// The `srqn_uidx` of its send and of its receive completions.
    labels: (u32, u32),
    inline_response: u32,
    inline_receive: u32,
    /// The send counter at the last doorbell, and how far the adapter has come.
    rung: u16,
    fetched: u16,
    received: u16,
}

impl Rings {
    pub(super) fn new(
        context: &mut Context,
        memory: &Memory,
        request: &mut QpRequest,
        data: &mut DriverData,
    ) -> Result<Self> {
        let command: CreateQp = data.read_padded();
        let placement = QpFlags::UAR_PAGE_INDEX | QpFlags::BFREG_INDEX;
        let known = placement | QpFlags::SCATTER_CQE | QpFlags::ALLOW_SCATTER_CQE;
        if data.input.len() < offset_of!(CreateQp, ece_options)
            || !data.is_clear_from(offset_of!(CreateQp, reserved))
            || !known.contains(command.flags)
            || command.flags.contains(placement)
        {
            return Err(Errno::INVAL);
        }
        let index = user_index(&command, context.cqe_version)?;
        let geometry = Geometry::new(&command, request.srq.is_some(), context.limits.max_qp_wr);
        let geometry = geometry.ok_or(Errno::INVAL)?;
        let (uar, register) = if command.flags.contains(QpFlags::UAR_PAGE_INDEX) {
            (context.uars.named(command.bfreg_index)?, None)
        } else if command.flags.contains(QpFlags::BFREG_INDEX) {
            (context.uars.of_mapped_register(command.bfreg_index)?, None)
        } else {
            let register = context.uars.choose_register()?;
            (register.uar, Some(register))
        };
        let size = geometry.size();
        let buffer = (size != 0).then(|| cq::pin_ring(memory, command.buf_addr, size));
        if request.srq.is_some() {
            (request.capacity.max_recv_wr, request.capacity.max_recv_sge) = (0, 0);
        }
        data.reply_truncated(&CreateQpResponse {
            bfreg_index: register
                .as_ref()
                .map_or(NO_REGISTER, |register| register.index),
            ..CreateQpResponse::default()
        });

        let scatters =
            command.flags.contains(QpFlags::SCATTER_CQE) && request.service != Service::Ud;
        // A response can go into a CQE only if there is sure to be one.
        let signalled = request.signal_all || command.flags.contains(QpFlags::ALLOW_SCATTER_CQE);
        let capacity = |applies, size| {
            if applies {
                cq::inline_capacity(size)
            } else {
                0
            }
        };
        Ok(Self {
            number: request.number,
            pd: request.pd,
            service: request.service,
            is_roce: context.is_roce,
            signal_all: request.signal_all,
            buffer: buffer.transpose()?,
            geometry,
            record: context.records.pin(memory, command.db_addr)?,
            uar,
            _register: register,
            labels: (index.unwrap_or(0), index.or(request.srq).unwrap_or(0)),
            inline_response: capacity(scatters && signalled, request.send_cqe_size),
            inline_receive: capacity(scatters, request.recv_cqe_size),
            rung: 0,
            fetched: 0,
            received: 0,
        })
    }

    /// Copies the WQE at `counter` into `bytes`, joining its parts if it wraps. The segments
    /// are missing if its size is impossible.
    fn read_wqe<'a>(
        &self,
        counter: u16,
        bytes: &'a mut [u8; MAX_SEND_WQE],
    ) -> Option<(Control, Option<Segments<'a>>)> {
        let (buffer, blocks) = (self.buffer.as_ref()?, self.geometry.blocks);
        let first = usize::from(counter).checked_rem(blocks)?;
        let offset = |block| self.geometry.send_offset() + (first + block) % blocks * BASIC_BLOCK;
        let control: Control = buffer.read(offset(0));
        let bytes = &mut bytes[..control.units() * UNIT];
        for (block, bytes) in bytes.chunks_mut(BASIC_BLOCK).enumerate() {
            buffer.read_bytes(offset(block), bytes);
        }
        Some((control, bytes.get(size_of::<Control>()..).map(Segments)))
    }
}

impl WorkRings for Rings {
    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) {
        if uar::id_at(doorbell.offset) == Some(self.uar) {
            self.rung = self.record.read().send.get() as u16;
        }
    }

    fn fetch_send(&mut self, _: &mut Memory) -> Option<SendWork> {
        let (counter, waiting) = (
            self.fetched,
            usize::from(self.rung.wrapping_sub(self.fetched)),
        );
        if waiting == 0 {
            return None;
        }
        let mut bytes = [0; MAX_SEND_WQE];
        let (control, segments) = self.read_wqe(counter, &mut bytes)?;
        let blocks = (control.units() * UNIT).div_ceil(BASIC_BLOCK);
        // A counter further ahead than the ring is long gives one error, not thousands.
        let is_possible = waiting <= self.geometry.blocks;
        let taken = if is_possible {
            blocks.clamp(1, waiting)
        } else {
            waiting
        };
        self.fetched = counter.wrapping_add(taken as u16);
        let in_place = control.counter() == counter
            && control.qp_number() == self.number
            && is_possible
            && blocks <= waiting;
        let segments = segments.filter(|_| in_place);
        let request = segments.and_then(|rest| rest.request(&control, self.service, self.is_roce));
        let malformed = Operation::Invalid(Status::LocalQpOperation);
        let (operation, datagram, data) =
            request.unwrap_or((malformed, None, Data::Spans(Vec::new())));
        let opcode = control.opmod_idx_opcode.get() as u8;
        let flags = control.fm_ce_se;
        Some(SendWork {
            ticket: u64::from(counter) << u8::BITS | u64::from(opcode),
            operation,
            data,
            datagram,
            signalled: self.signal_all || flags.contains(ControlFlags::SIGNALED),
            solicited: flags.contains(ControlFlags::SOLICITED),
            fence: flags.contains(ControlFlags::FENCE),
            inline_response: self.inline_response,
        })
    }

    fn fetch_recv(&mut self, _: &mut Memory) -> Option<RecvWork> {
        let counter = self.received;
        let waiting = (self.record.read().receive.get() as u16).wrapping_sub(counter);
        if !(1..=self.geometry.receives).contains(&waiting.into()) {
            return None;
        }
        let slot = usize::from(counter) % self.geometry.receives;
        let stride = self.geometry.receive_stride;
        self.received = counter.wrapping_add(1);
        Some(receive::read_work(
            self.buffer.as_ref()?,
            slot * stride,
            stride,
            counter,
        ))
    }

    fn inline_receive(&self) -> u32 {
        self.inline_receive
    }

    fn execute_local(&mut self, memory: &mut Memory, ticket: u64) -> Result<(), Status> {
        if ticket as u8 == Opcode::Nop as u8 {
            return Ok(());
        }
        let mut bytes = [0; MAX_SEND_WQE];
        let wqe = self.read_wqe((ticket >> u8::BITS) as u16, &mut bytes);
        let request = wqe.and_then(|(control, segments)| segments?.rebind(control.imm.get()));
        let request = request.filter(|_| self.service != Service::Ud);
        let rebound = memory.rebind(
            self.pd,
            self.number,
            request.ok_or(Status::LocalQpOperation)?,
        );
        rebound.map_err(|Denied| Status::WindowBind)
    }

    fn complete_send(&mut self, _: &mut Memory, done: &SendCompletion<'_>) -> Option<Entry> {
        let ticket = done.work.ticket;
        let cqe = Cqe {
            srqn_uidx: self.labels.0.into(),
            byte_cnt: done.result.unwrap_or(0).into(),
            sop_drop_qpn: Cqe::opcode_and_qp(ticket as u8, self.number),
            wqe_counter: ((ticket >> u8::BITS) as u16).into(),
            ..Cqe::default()
        };
        match done.result {
            Ok(_) if !done.work.signalled => None,
            Ok(_) => Some(cq::success(cqe, Kind::Requester, false, done.inline)),
            Err(status) => Some(cq::failure(cqe, Kind::RequesterError, status)),
        }
    }

    fn complete_recv(&mut self, _: &mut Memory, done: &RecvCompletion<'_>) -> Option<Entry> {
        let mut cqe = Cqe {
            srqn_uidx: self.labels.1.into(),
            sop_drop_qpn: Cqe::opcode_and_qp(0, self.number),
            wqe_counter: (done.ticket as u16).into(),
            ..Cqe::default()
        };
        let message = match done.result {
            Ok(message) => message,
            Err(status) => return Some(cq::failure(cqe, Kind::ResponderError, status)),
        };
        let (kind, extra) = match message.extra {
            Extra::None => (Kind::Send, 0),
            Extra::Immediate(value) if message.written => (Kind::WriteImmediate, value),
            Extra::Immediate(value) => (Kind::SendImmediate, value),
            Extra::Invalidate(rkey) => (Kind::SendInvalidate, rkey),
        };
        let source = message.source;
        let has_grh = self.service == Service::Ud && source.route.is_some();
        cqe.flags_rqpn = Cqe::source(has_grh, source.service_level, message.source_qp);
        cqe.slid.set(source.lid);
        cqe.imm_inval_pkey.set(extra);
        cqe.byte_cnt.set(message.length);
        Some(cq::success(cqe, kind, message.solicited, message.inline))
    }

    fn reset(&mut self, _: &mut Memory) {
        (self.rung, self.fetched, self.received) = (0, 0, 0);
    }
}
