//! The driver's state for one context, and its checks of the commands that make no ring.

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::Arc;

use rustix::param::page_size;
use rustix::time::ClockId;
use uverbs_abi::mlx5::command::{
    AllocContext, AllocContextResponse, AllocMw, AllocPdResponse, ClockInfo, ContextFeatures,
    CreateAhResponse, ECE_VERSION_1, ModifyQp, ModifyQpResponse, PrivateCommands,
    QueryDeviceResponse,
};
use uverbs_abi::mlx5::mmap::Command;
use zerocopy::IntoBytes;

use super::cq;
use super::records::RecordPages;
use super::uar::{self, Uars};
use crate::hca::{CompletionRing, Doorbell, SharedRing, Target, WorkRings, table_size};
use crate::kernel::host::Host;
use crate::kernel::model::{AhRequest, CqRequest, Driver, DriverData, QpRequest, SrqRequest, Uar};
use crate::link::Attachment;
use crate::memory::Pinned;
use crate::mlx5::{
    self, CLOCK_MASK, COUNTER_OFFSET, Clock, CqRing, MAX_RECEIVE_WQE, MAX_SEND_WQE,
    NANOSECONDS_PER_CYCLE, QpRings, REGISTER_SIZE, nanoseconds,
};
use crate::{Config, Errno, Limits, Mapping, Result};

/// What a queue pair can agree on with its peer: the handshake's version, and no feature beyond it.
pub(super) const ECE_OPTIONS: u32 = ECE_VERSION_1;
const CACHE_LINE: u32 = 64;
/// The only layout of the clock information page.
const CLOCK_INFO_VERSION: u16 = 0;

pub(super) struct Context {
    pub limits: Limits,
    pub is_roce: bool,
    pub cqe_version: u8,
    pub uars: Uars,
    pub records: RecordPages,
    pub clock: Arc<Clock>,
    clock_info: Mapping,
    description: AllocContextResponse,
    device_memory: HashMap<u16, Mapping>,
}

pub(super) fn open(config: &Config, host: &Host, data: &mut DriverData) -> Result<Box<dyn Driver>> {
    let length = data.input.len();
    let is_first_version = length == offset_of!(AllocContext, flags);
    if !is_first_version && length < offset_of!(AllocContext, max_cqe_version) {
        return Err(Errno::INVAL);
    }
    let request: AllocContext = data.read_padded();
    let reserved = [
        request.comp_mask,
        request.reserved0.into(),
        request.reserved1.into(),
        request.reserved2,
    ];
    // The one flag asks for DevX, which this firmware lacks.
    if !request.flags.is_empty() || reserved != [0; 4] {
        return Err(Errno::OPNOTSUPP);
    }
    let limits = config.limits;
    let clock = Arc::new(Clock::new()?);
    let mut context = Context {
        limits,
        is_roce: config.attachment != Attachment::InfiniBand,
        cqe_version: request.max_cqe_version.min(config.cqe_version).min(1),
        uars: Uars::new(config, &request)?,
        records: RecordPages::default(),
        clock_info: clock_info(&clock)?,
        clock,
        description: AllocContextResponse::default(),
        device_memory: HashMap::new(),
    };
    let mut features = ContextFeatures::CORE_CLOCK_OFFSET
        | ContextFeatures::ECE
        | ContextFeatures::MKEY_UPDATE_TAG;
    features.set(ContextFeatures::DUMP_FILL_MKEY, host.null_key.is_some());
    context.description = AllocContextResponse {
        qp_tab_size: table_size(limits.max_qp.saturating_add(limits.max_srq)),
        bf_reg_size: if config.blue_flame {
            REGISTER_SIZE as u32
        } else {
            0
        },
        tot_bfregs: context.uars.static_registers(),
        cache_line_size: CACHE_LINE,
        max_sq_desc_sz: MAX_SEND_WQE as u16,
        max_rq_desc_sz: MAX_RECEIVE_WQE as u16,
        max_send_wqebb: limits.max_qp_wr,
        max_recv_wr: limits.max_qp_wr,
        max_srq_recv_wr: limits.max_srq_wr.saturating_add(1),
        num_ports: 1 + u16::from(config.uncabled_first_port),
        comp_mask: features,
        response_length: data.room.min(size_of::<AllocContextResponse>()) as u32,
        cqe_version: context.cqe_version,
        cmds_supp_uhw: PrivateCommands::all(),
        clock_info_versions: 1 << CLOCK_INFO_VERSION,
        hca_core_clock_offset: COUNTER_OFFSET as u64,
        log_uar_size: page_size().ilog2(),
        num_uars_per_page: 1,
        num_dyn_bfregs: context.uars.mappable_registers(),
        dump_fill_mkey: host.null_key.unwrap_or(0),
        ..AllocContextResponse::default()
    };
    data.reply_truncated(&context.description);
    Ok(Box::new(context))
}

/// The page by which a process turns cycles into the time of day.
fn clock_info(clock: &Clock) -> Result<Mapping> {
    let page = Mapping::anonymous(page_size())?;
    let info = ClockInfo {
        cycles: clock.tick(),
        nsec: nanoseconds(ClockId::Realtime),
        mult: NANOSECONDS_PER_CYCLE as u32,
        mask: CLOCK_MASK,
        ..ClockInfo::default()
    };
    Pinned::of(&page).write(0, info.as_bytes());
    Ok(page)
}

impl Driver for Context {
    fn query_device(&self, data: &mut DriverData) -> Result<()> {
        let least = offset_of!(QueryDeviceResponse, tso_caps);
        if (1..least).contains(&data.room) || !data.is_clear_from(0) {
            return Err(Errno::INVAL);
        }
        self.clock.tick();
        data.reply_truncated(&QueryDeviceResponse {
            response_length: data.room.min(size_of::<QueryDeviceResponse>()) as u32,
            ..QueryDeviceResponse::default()
        });
        Ok(())
    }

    fn describe(&self) -> Result<Vec<u8>> {
        Ok(self.description.as_bytes().to_vec())
    }

    fn tick(&self) {
        self.clock.tick();
    }

    fn alloc_pd(&mut self, pdn: u32, data: &mut DriverData) -> Result<()> {
        data.reply(&AllocPdResponse { pdn })
    }

    fn alloc_mw(&mut self, data: &mut DriverData) -> Result<()> {
        let request: AllocMw = data.read_padded();
        let reserved = (request.comp_mask, request.reserved1, request.reserved2);
        match reserved == (0, 0, 0) && data.is_clear_from(size_of::<AllocMw>()) {
            true => Ok(()),
            false => Err(Errno::OPNOTSUPP),
        }
    }

    fn create_cq(
        &mut self,
        host: &Host,
        request: &CqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn CompletionRing>> {
        Ok(Box::new(CqRing::new(self.cq_context(host, request, data)?)))
    }

    fn resize_cq(
        &mut self,
        host: &Host,
        ring: &mut dyn CompletionRing,
        entries: u32,
        data: &mut DriverData,
    ) -> Result<()> {
        cq::resize(host, ring.downcast().ok_or(Errno::INVAL)?, entries, data)
    }

    fn create_srq(
        &mut self,
        host: &Host,
        request: &mut SrqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn SharedRing>> {
        Ok(Box::new(self.srq_ring(host, request, data)?))
    }

    fn create_qp(
        &mut self,
        host: &Host,
        request: &mut QpRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn WorkRings>> {
        Ok(Box::new(QpRings::new(
            self.qp_context(host, request, data)?,
        )))
    }

    fn create_xrc_target(&mut self, number: u32) -> Result<Box<dyn WorkRings>> {
        Ok(Box::new(QpRings::of_xrc_target(number, self.is_roce)?))
    }

    fn modify_qp(&mut self, data: &mut DriverData) -> Result<()> {
        if (1..size_of::<ModifyQp>()).contains(&data.input.len()) {
            return Err(Errno::INVAL);
        }
        let request: ModifyQp = data.read_padded();
        if (request.comp_mask, request.reserved) != (0, 0)
            || !data.is_clear_from(size_of::<ModifyQp>())
        {
            return Err(Errno::OPNOTSUPP);
        }
        if data.room >= offset_of!(ModifyQpResponse, reserved) {
            data.reply_truncated(&ModifyQpResponse {
                response_length: offset_of!(ModifyQpResponse, reserved) as u32,
                ece_options: request.ece_options & ECE_OPTIONS,
                ..ModifyQpResponse::default()
            });
        }
        Ok(())
    }

    fn create_ah(&mut self, request: &AhRequest, data: &mut DriverData) -> Result<u16> {
        let Some(dmac) = request.mac else {
            return Ok(0);
        };
        let length = offset_of!(CreateAhResponse, reserved);
        if data.room < length {
            return Err(Errno::INVAL);
        }
        data.reply_truncated(&CreateAhResponse {
            response_length: length as u32,
            dmac,
            reserved: [0; 6],
        });
        Ok(0)
    }

    fn alloc_uar(&mut self, blue_flame: bool) -> Result<Uar> {
        self.uars.alloc(blue_flame)
    }

    fn free_uar(&mut self, id: u32) {
        self.uars.free(id);
    }

    fn expose(&mut self, memory: Mapping) -> Result<u16> {
        let free = (0..=u16::MAX).find(|index| !self.device_memory.contains_key(index));
        let index = free.ok_or(Errno::NOMEM)?;
        self.device_memory.insert(index, memory);
        Ok(index)
    }

    fn withdraw(&mut self, page_index: u16) {
        self.device_memory.remove(&page_index);
    }

    fn mmap(&mut self, offset: u64, length: usize) -> Result<Mapping> {
        let page = page_size();
        let (command, index) = Command::from_offset(offset, page).ok_or(Errno::INVAL)?;
        let exposed = self.device_memory.get(&index);
        let exposed = exposed.filter(|_| command == Command::DeviceMemory);
        let pages = exposed.map_or(page, Mapping::size) / page;
        if !offset.is_multiple_of(page as u64) || length.div_ceil(page) != pages {
            return Err(Errno::INVAL);
        }
        match command {
            Command::DeviceMemory => exposed.cloned().ok_or(Errno::INVAL),
            Command::CoreClock => Ok(self.clock.counter_page.clone()),
            Command::ClockInfo if index != CLOCK_INFO_VERSION => Err(Errno::OPNOTSUPP),
            Command::ClockInfo => Ok(self.clock_info.clone()),
            _ => self.uars.mmap(command, offset),
        }
    }

    fn route(&self, offset: u64, value: u64) -> Option<(Target, Doorbell)> {
        self.clock.tick();
        let doorbell = Doorbell {
            uar: self.uars.named(uar::id_at(offset)?).ok()?,
            register: (offset % page_size() as u64) as usize,
            value,
        };
        Some((mlx5::target(doorbell)?, doorbell))
    }
}
