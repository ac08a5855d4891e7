//! The rings of a queue pair, which share one buffer:
//!
//! ```text
//! | receive WQEs of 2^shift bytes | send ring, in basic blocks of 64 bytes |
//! ```
//!
//! A send request's ticket is the first word of its WQE, which holds its counter and its opcode.

use uverbs_abi::mlx5::cqe::{Cqe, Kind, PacketType};
use uverbs_abi::mlx5::doorbell::QpRecord;
use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Control, ControlFlags, Opcode, UNIT};
use zerocopy::FromBytes;

use super::wqe::Segments;
use super::{GSI_QP, MAX_RECEIVE_WQE, MAX_SEND_WQE, cq, key, receive};
use crate::hca::{Doorbell, Entry, QpLinks, WorkRings};
use crate::memory::{Memory, Pinned, Record};
use crate::transport::{
    Data, Denied, Extra, Operation, RecvCompletion, RecvWork, SendCompletion, SendWork, Service,
    Status,
};
use crate::{Errno, Mapping};

/// The one partition, which the completion of a management datagram names.
const DEFAULT_PKEY: u32 = 0xffff;
/// Counters are 16 bits wide, and must tell a full ring from an empty one.
const MAX_SLOTS: u32 = 1 << 15;

/// The sizes of the two rings.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    receives: usize,
    receive_stride: usize,
    blocks: usize,
}

impl Geometry {
    /// Rings of `receives` WQEs of 2^`shift` bytes and of `blocks`, if neither exceeds `limit`.
    pub fn new(receives: u32, shift: u32, blocks: u32, limit: u32) -> Option<Self> {
        let fits =
            |count: u32| count == 0 || (count.is_power_of_two() && count <= limit.min(MAX_SLOTS));
        let stride = match receives {
            0 => UNIT,
            _ => 1usize.checked_shl(shift)?,
        };
        let geometry = Self {
            receives: receives as usize,
            receive_stride: stride,
            blocks: blocks as usize,
        };
        let valid = fits(receives)
            && fits(blocks)
            && (UNIT..=MAX_RECEIVE_WQE).contains(&stride)
            && geometry.send_offset().is_multiple_of(BASIC_BLOCK);
        valid.then_some(geometry)
    }

    fn send_offset(self) -> usize {
        self.receives * self.receive_stride
    }

    /// The bytes that both rings take.
    pub fn size(self) -> usize {
        self.send_offset() + self.blocks * BASIC_BLOCK
    }
}

/// Which keys the UMRs of a queue pair may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    /// The windows of its domain. This is a program's.
    Windows,
    /// The regions of its domain, to any pages.
    FastRegistration,
    /// The regions of every domain.
    AnyKey,
}

/// What a queue pair's rings are made of.
#[derive(Debug)]
pub struct QpContext {
    /// Its number.
    pub number: u32,
    /// Its protection domain.
    pub pd: u32,
    /// Its service.
    pub service: Service,
    /// Whether its port is on Ethernet.
    pub is_roce: bool,
    /// Whether every send gets a completion.
    pub signal_all: bool,
    /// What its UMRs may do.
    pub privilege: Privilege,
    /// Both rings, unless both are empty.
    pub buffer: Option<Pinned>,
    /// Their sizes.
    pub geometry: Geometry,
    /// Its doorbell record.
    pub record: Record<QpRecord>,
    /// The UAR through which it is rung.
    pub uar: u32,
    /// The `srqn_uidx` of its send and of its receive completions.
    pub labels: (u32, u32),
    /// How long a response may be to arrive inside its completion.
    pub inline_response: u32,
    /// Likewise a received message.
    pub inline_receive: u32,
}

/// The rings of a queue pair.
#[derive(Debug)]
pub struct QpRings {
    context: QpContext,
    /// The send counter at the last doorbell, and how far the adapter has come.
    rung: u16,
    fetched: u16,
    received: u16,
    /// The BlueFlame copy of a WQE that has yet to be fetched.
    pushed: Vec<u8>,
}

impl QpRings {
    /// Those of a receiving XRC queue pair: it has none, and only makes completions.
    pub fn of_xrc_target(number: u32, is_roce: bool) -> crate::Result<Self> {
        let unused = Mapping::anonymous(size_of::<QpRecord>())?;
        Ok(Self::new(QpContext {
            number,
            pd: QpLinks::NONE.pd,
            service: Service::Xrc,
            is_roce,
            signal_all: false,
            privilege: Privilege::Windows,
            buffer: None,
            geometry: Geometry::new(0, 0, 0, 0).ok_or(Errno::INVAL)?,
            record: Record::new(Pinned::of(&unused).into(), 0),
            uar: 0,
            labels: (0, 0),
            inline_response: 0,
            inline_receive: 0,
        }))
    }

    /// Empty rings.
    pub fn new(context: QpContext) -> Self {
        Self {
            context,
            rung: 0,
            fetched: 0,
            received: 0,
            pushed: Vec::new(),
        }
    }

    /// The counter of the send WQE that has this ticket.
    pub fn counter_of(ticket: u64) -> u16 {
        (ticket >> u8::BITS) as u16
    }

    /// Takes the BlueFlame copy into `bytes`, if it is of the WQE at `counter`.
    fn take_pushed<'a>(
        &mut self,
        counter: u16,
        bytes: &'a mut [u8; MAX_SEND_WQE],
    ) -> Option<(Control, Option<Segments<'a>>)> {
        let (control, rest) = Control::read_from_prefix(&self.pushed).ok()?;
        let bytes = bytes
            .get_mut(..rest.len())
            .filter(|_| control.counter() == counter)?;
        bytes.copy_from_slice(rest);
        self.pushed.clear();
        Some((control, Some(Segments(bytes))))
    }

    /// A CQE that names a receive request.
    fn receive_cqe(&self, ticket: u64) -> Cqe {
        Cqe {
            srqn_uidx: self.context.labels.1.into(),
            sop_drop_qpn: Cqe::opcode_and_qp(0, self.context.number),
            wqe_counter: (ticket as u16).into(),
            ..Cqe::default()
        }
    }

    /// Copies the WQE at `counter` into `bytes`, joining its parts if it wraps. The segments
    /// are missing if its size is impossible.
    fn read_wqe<'a>(
        &self,
        counter: u16,
        bytes: &'a mut [u8; MAX_SEND_WQE],
    ) -> Option<(Control, Option<Segments<'a>>)> {
        let (buffer, blocks) = (self.context.buffer.as_ref()?, self.context.geometry.blocks);
        let first = usize::from(counter).checked_rem(blocks)?;
        let offset =
            |block| self.context.geometry.send_offset() + (first + block) % blocks * BASIC_BLOCK;
        let control: Control = buffer.read(offset(0));
        let bytes = &mut bytes[..control.units() * UNIT];
        for (block, bytes) in bytes.chunks_mut(BASIC_BLOCK).enumerate() {
            buffer.read_bytes(offset(block), bytes);
        }
        Some((control, bytes.get(size_of::<Control>()..).map(Segments)))
    }
}

impl WorkRings for QpRings {
    fn doorbell(&mut self, _: &mut Memory, doorbell: Doorbell) {
        if doorbell.uar == self.context.uar {
            self.rung = self.context.record.read().send.get() as u16;
        }
    }

    fn push(&mut self, doorbell: Doorbell, wqe: &[u8]) {
        let Ok((control, _)) = Control::read_from_prefix(wqe) else {
            return;
        };
        // An earlier doorbell may have found it in the ring already.
        let ahead = |counter: u16| counter.wrapping_sub(self.fetched);
        if doorbell.uar == self.context.uar && ahead(control.counter()) < ahead(self.rung) {
            self.pushed = wqe.to_vec();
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
        let (control, segments) = match self.take_pushed(counter, &mut bytes) {
            Some(copy) => copy,
            None => self.read_wqe(counter, &mut bytes)?,
        };
        let blocks = (control.units() * UNIT).div_ceil(BASIC_BLOCK);
        // A counter further ahead than the ring is long gives one error, not thousands.
        let is_possible = waiting <= self.context.geometry.blocks;
        let taken = if is_possible {
            blocks.clamp(1, waiting)
        } else {
            waiting
        };
        self.fetched = counter.wrapping_add(taken as u16);
        let in_place = control.counter() == counter
            && control.qp_number() == self.context.number
            && is_possible
            && blocks <= waiting;
        let segments = segments.filter(|_| in_place);
        let mut remote_srq = 0;
        let request = segments.and_then(|mut rest| {
            remote_srq = rest.remote_srq(&control, self.context.service)?;
            rest.request(&control, self.context.service, self.context.is_roce)
        });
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
            remote_srq,
            signalled: self.context.signal_all || flags.contains(ControlFlags::SIGNALED),
            solicited: flags.contains(ControlFlags::SOLICITED),
            fence: flags.contains(ControlFlags::FENCE),
            inline_response: self.context.inline_response,
        })
    }

    fn fetch_recv(&mut self, _: &mut Memory) -> Option<RecvWork> {
        let counter = self.received;
        let waiting = (self.context.record.read().receive.get() as u16).wrapping_sub(counter);
        if !(1..=self.context.geometry.receives).contains(&waiting.into()) {
            return None;
        }
        let slot = usize::from(counter) % self.context.geometry.receives;
        let stride = self.context.geometry.receive_stride;
        self.received = counter.wrapping_add(1);
        Some(receive::read_work(
            self.context.buffer.as_ref()?,
            slot * stride,
            stride,
            counter,
        ))
    }

    fn inline_receive(&self) -> u32 {
        self.context.inline_receive
    }

    fn execute_local(&mut self, memory: &mut Memory, ticket: u64) -> Result<(), Status> {
        if ticket as u8 == Opcode::Nop as u8 {
            return Ok(());
        }
        let mut bytes = [0; MAX_SEND_WQE];
        let wqe = self.read_wqe(Self::counter_of(ticket), &mut bytes);
        let (privilege, pd) = (self.context.privilege, self.context.pd);
        if privilege != Privilege::Windows
            && let Some((control, Some(segments))) = &wqe
        {
            let pd = (privilege != Privilege::AnyKey).then_some(pd);
            return key::update(memory, pd, control.imm.get(), segments.0);
        }
        let request = wqe.and_then(|(control, segments)| segments?.rebind(control.imm.get()));
        let request = request.filter(|_| self.context.service != Service::Ud);
        let rebound = memory.rebind(
            self.context.pd,
            self.context.number,
            request.ok_or(Status::LocalQpOperation)?,
        );
        rebound.map_err(|Denied| Status::WindowBind)
    }

    fn complete_send(&mut self, _: &mut Memory, done: &SendCompletion<'_>) -> Option<Entry> {
        let ticket = done.work.ticket;
        let cqe = Cqe {
            srqn_uidx: self.context.labels.0.into(),
            byte_cnt: done.result.unwrap_or(0).into(),
            sop_drop_qpn: Cqe::opcode_and_qp(ticket as u8, self.context.number),
            wqe_counter: Self::counter_of(ticket).into(),
            ..Cqe::default()
        };
        match done.result {
            Ok(_) if !done.work.signalled => None,
            Ok(_) => Some(cq::success(cqe, Kind::Requester, false, done.inline)),
            Err(status) => Some(cq::failure(cqe, Kind::RequesterError, status)),
        }
    }

    fn complete_recv(&mut self, _: &mut Memory, done: &RecvCompletion<'_>) -> Option<Entry> {
        let mut cqe = self.receive_cqe(done.ticket);
        let message = match done.result {
            Ok(message) => message,
            Err(status) => return Some(cq::failure(cqe, Kind::ResponderError, status)),
        };
        let (kind, extra) = match message.extra {
            Extra::None if self.context.number == GSI_QP => (Kind::Send, DEFAULT_PKEY),
            Extra::None => (Kind::Send, 0),
            Extra::Immediate(value) if message.written => (Kind::WriteImmediate, value),
            Extra::Immediate(value) => (Kind::SendImmediate, value),
            Extra::Invalidate(rkey) => (Kind::SendInvalidate, rkey),
        };
        let source = message.source;
        let has_grh = self.context.service == Service::Ud && source.route.is_some();
        let level = match source.route.filter(|_| self.context.is_roce) {
            // Only a datagram in InfiniBand's GRH comes from a LID.
            Some(_) if has_grh && source.lid != 0 => PacketType::RoceV1.raw(),
            Some(route) if route.gid.to_ipv4_mapped().is_some() => PacketType::Ipv4.raw(),
            Some(_) => PacketType::Ipv6.raw(),
            None => source.service_level,
        };
        cqe.flags_rqpn = Cqe::source(has_grh, level, message.source_qp);
        cqe.slid
            .set(if self.context.is_roce { 0 } else { source.lid });
        cqe.imm_inval_pkey.set(extra);
        cqe.byte_cnt.set(message.length);
        Some(cq::success(cqe, kind, message.solicited, message.inline))
    }

    fn abort_recv(&mut self, ticket: u64) -> Option<Entry> {
        Some(cq::aborted(self.receive_cqe(ticket)))
    }

    fn reset(&mut self, _: &mut Memory) {
        self.pushed.clear();
        (self.rung, self.fetched, self.received) = (0, 0, 0);
    }
}
