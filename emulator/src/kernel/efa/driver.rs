//! What the driver checks in a command, and what it answers.

use rustix::param::page_size;
use uverbs_abi::efa::command::{
    self, AllocContext, AllocContextResponse, AllocPdResponse, Answers, Capabilities, CqFlags,
    CqResponseMask, CreateAhResponse, CreateCq, CreateCqResponse, CreateQp, CreateQpResponse,
    Obeys, QueryDeviceResponse,
};
use uverbs_abi::efa::io::{INLINE_SIZE, Queue, RxDescriptor, SEND_SGES, WQE_SIZE};
use uverbs_abi::verbs::QpType;
use zerocopy::{FromBytes, IntoBytes};

use super::pages::{self, Kind, Pages, doorbell_offset, key};
use crate::efa::{self, Addresses, CqContext, CqRing, QpContext, QpRings};
use crate::hca::{CompletionRing, Doorbell, SharedRing, Target, WorkRings};
use crate::kernel::host::Host;
use crate::kernel::model::{AhRequest, CqRequest, Driver, DriverData, QpRequest, SrqRequest};
use crate::memory::Mapping;
use crate::transport::srd;
use crate::{Config, Errno, Result};

/// The driver's state for one context.
struct Efa {
    config: Config,
    pages: Pages,
    addresses: Addresses,
    queue_pairs_made: u64,
}

fn require(condition: bool, otherwise: Errno) -> Result<()> {
    condition.then_some(()).ok_or(otherwise)
}

/// A command that has at least the first `least` bytes of `T`, and only zeros after `T`.
fn extensible<T: FromBytes + IntoBytes>(data: &DriverData, least: usize) -> Result<T> {
    let is_known = data.input.len() >= least && data.is_clear_from(size_of::<T>());
    is_known.then(|| data.read_padded()).ok_or(Errno::INVAL)
}

pub(super) fn open(config: &Config, _: &Host, data: &mut DriverData) -> Result<Box<dyn Driver>> {
    let obeys = Obeys::from_bits_retain(data.read_padded::<AllocContext>().comp_mask);
    require(obeys.contains(Obeys::all()), Errno::OPNOTSUPP)?;
    let efa = Efa {
        config: config.clone(),
        pages: Pages::default(),
        addresses: Addresses::default(),
        queue_pairs_made: 0,
    };
    data.reply_truncated(&AllocContextResponse {
        cmds_supp_udata_mask: Answers::all().bits(),
        sub_cqs_per_cq: efa::SUB_CQS,
        inline_buf_size: efa.max_inline() as u16,
        max_llq_size: efa::MAX_SENDS * WQE_SIZE as u32,
        max_tx_batch: efa::MAX_BATCH,
        min_sq_wr: efa::MIN_SENDS,
        ..AllocContextResponse::default()
    });
    Ok(Box::new(efa))
}

impl Efa {
    fn max_inline(&self) -> u32 {
        u32::from(self.config.inline) * INLINE_SIZE as u32
    }

    fn check_qp(&self, request: &QpRequest, command: &CreateQp) -> Result<()> {
        let asked = request.capacity;
        let is_within_limits = asked.max_send_wr <= self.config.limits.max_qp_wr
            && asked.max_send_sge <= SEND_SGES as u32
            && asked.max_recv_sge <= efa::RECEIVE_SGES.into()
            && asked.max_inline_data <= self.max_inline();
        require(is_within_limits && command.comp_mask == 0, Errno::INVAL)?;
        let is_known = request.kind == QpType::Ud || command.driver_qp_type == command::QP_TYPE_SRD;
        require(is_known, Errno::OPNOTSUPP)?;
        let rings_suffice = asked.max_send_wr <= command.sq_ring_size / WQE_SIZE as u32
            && asked.max_recv_wr <= command.rq_ring_size / size_of::<RxDescriptor>() as u32;
        let is_taken = efa::takes_rings(command.sq_ring_size, command.rq_ring_size);
        require(rings_suffice && is_taken, Errno::INVAL)
    }
}

impl Driver for Efa {
    fn query_device(&self, data: &mut DriverData) -> Result<()> {
        require(data.is_clear_from(0), Errno::INVAL)?;
        data.reply_truncated(&QueryDeviceResponse {
            comp_mask: 0,
            max_sq_wr: self.config.limits.max_qp_wr,
            max_rq_wr: efa::MAX_RECEIVES,
            max_sq_sge: SEND_SGES as u16,
            max_rq_sge: efa::RECEIVE_SGES,
            max_rdma_size: srd::MAX_RDMA,
            device_caps: (Capabilities::all() - Capabilities::DATA_POLLING_128).bits(),
        });
        Ok(())
    }

    fn alloc_pd(&mut self, number: u32, data: &mut DriverData) -> Result<()> {
        require(data.is_clear_from(0), Errno::INVAL)?;
        data.reply_truncated(&AllocPdResponse {
            pdn: number as u16,
            ..AllocPdResponse::default()
        });
        Ok(())
    }

    fn reg_mr(&mut self, data: &mut DriverData) -> Result<()> {
        require(data.is_clear_from(0), Errno::INVAL)
    }

    fn create_cq(
        &mut self,
        _: &Host,
        request: &CqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn CompletionRing>> {
        let command: CreateCq = extensible(data, std::mem::offset_of!(CreateCq, flags))?;
        let is_clear = (command.comp_mask, command.reserved) == Default::default();
        require(
            is_clear && command.num_sub_cqs == efa::SUB_CQS,
            Errno::INVAL,
        )?;
        let flags = CqFlags::from_bits_retain(command.flags);
        let context = CqContext {
            depth: request.entries,
            entry_size: command.cq_entry_size as usize,
            source_gids: flags.contains(CqFlags::SGID),
            has_doorbell: flags.contains(CqFlags::COMPLETION_CHANNEL),
        };
        let (number, size) = (request.number, context.ring_size().ok_or(Errno::INVAL)?);
        let mut response = CreateCqResponse {
            q_mmap_key: key(Kind::CompletionRing, number),
            q_mmap_size: size.next_multiple_of(page_size()) as u64,
            cq_idx: number as u16,
            ..CreateCqResponse::default()
        };
        if context.has_doorbell {
            response.comp_mask = CqResponseMask::DB_OFF.bits();
            response.db_off = doorbell_offset(number);
            response.db_mmap_key = key(Kind::CompletionDoorbell, number);
        }
        let slots = self.pages.ring(response.q_mmap_key, 0, size)?;
        data.reply_truncated(&response);
        Ok(Box::new(CqRing::new(context, slots)))
    }

    fn resize_cq(
        &mut self,
        _: &Host,
        _: &mut dyn CompletionRing,
        _: u32,
        _: &mut DriverData,
    ) -> Result<()> {
        Err(Errno::OPNOTSUPP)
    }

    fn create_srq(
        &mut self,
        _: &Host,
        _: &mut SrqRequest,
        _: &mut DriverData,
    ) -> Result<Box<dyn SharedRing>> {
        Err(Errno::OPNOTSUPP)
    }

    fn create_qp(
        &mut self,
        _: &Host,
        request: &mut QpRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn WorkRings>> {
        let command: CreateQp = extensible(data, size_of::<CreateQp>())?;
        self.check_qp(request, &command)?;
        let number = request.number;
        let (send_size, receive_size) =
            (command.sq_ring_size as usize, command.rq_ring_size as usize);
        let mut response = CreateQpResponse {
            sq_db_offset: doorbell_offset(number),
            sq_db_mmap_key: key(Kind::SendDoorbell, number),
            // The adapter packs small rings into one page.
            llq_desc_offset: (number as usize * send_size % page_size()) as u32,
            llq_desc_mmap_key: key(Kind::SendRing, number),
            ..CreateQpResponse::default()
        };
        let (ring_key, offset) = (response.llq_desc_mmap_key, response.llq_desc_offset);
        let sends = self.pages.ring(ring_key, offset as usize, send_size)?;
        let mut receives = None;
        if receive_size != 0 {
            response.rq_db_offset = doorbell_offset(number);
            response.rq_db_mmap_key = key(Kind::ReceiveDoorbell, number);
            response.rq_mmap_key = key(Kind::ReceiveRing, number);
            response.rq_mmap_size = receive_size.next_multiple_of(page_size()) as u64;
            receives = Some(self.pages.ring(response.rq_mmap_key, 0, receive_size)?);
        }
        let rings = QpRings::new(QpContext {
            number: u16::try_from(number).map_err(|_| Errno::NOMEM)?,
            pd: request.pd,
            sends,
            receives,
            addresses: self.addresses.clone(),
        });
        response.send_sub_cq_idx = rings.sub_cq(Queue::Send);
        response.recv_sub_cq_idx = rings.sub_cq(Queue::Receive);
        data.reply_truncated(&response);

        // By the order of creation, since the numbers differ from run to run.
        let ordinal = self.queue_pairs_made << u32::BITS;
        self.queue_pairs_made += 1;
        request.srd = Some(srd::Options {
            reliable: request.kind == QpType::Driver,
            reorder_seed: self.config.reorder_seed.map(|seed| seed ^ ordinal),
        });
        Ok(Box::new(rings))
    }

    fn modify_qp(&mut self, data: &mut DriverData) -> Result<()> {
        require(data.is_clear_from(0), Errno::INVAL)
    }

    fn create_ah(&mut self, request: &AhRequest, data: &mut DriverData) -> Result<u16> {
        require(data.is_clear_from(0), Errno::INVAL)?;
        let number = self.addresses.open(request.pd, request.gid);
        let efa_address_handle = number.ok_or(Errno::NOMEM)?;
        data.reply_truncated(&CreateAhResponse {
            efa_address_handle,
            ..CreateAhResponse::default()
        });
        Ok(efa_address_handle)
    }

    fn destroy_ah(&mut self, number: u16) {
        self.addresses.close(number);
    }

    fn mmap(&mut self, offset: u64, length: usize) -> Result<Mapping> {
        self.pages.map(offset, length)
    }

    fn route(&self, offset: u64, value: u64) -> Option<(Target, Doorbell)> {
        pages::route(offset, value)
    }
}
