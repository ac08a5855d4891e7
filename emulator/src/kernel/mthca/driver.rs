//! What `ib_mthca` checks in a command, and what it answers.

use rustix::param::page_size;
use uverbs_abi::mthca::{
    self as abi, AllocContextResponse, ArbelSendDoorbell, CqDoorbell, CreateCq, CreateQp,
    CreateSrq, Generation, QpGeometry, QueueGeometry, ReceiveDoorbell, RecordKind, Register,
    ResizeCq, cq_entries,
};

use super::max_wqe_size;
use super::records::{TABLE_SIZE, Table};
use crate::hca::{CompletionRing, Doorbell, SharedRing, Target, WorkRings};
use crate::kernel::host::Host;
use crate::kernel::model::{Capacity, CqRequest, Driver, DriverData, QpRequest, SrqRequest};
use crate::memory::Mapping;
use crate::mthca::{Cq, Qp, Queue, Region, Sender, Srq, register};
use crate::transport::{Overrun, Service};
use crate::{Config, Errno, Limits, Result};

/// Providers size a table by this, which every QP number must be below.
const QP_TABLE_SIZE: u32 = 1 << 18;

/// The driver's state for one context.
pub(super) struct Mthca {
    generation: Generation,
    limits: Limits,
    inline: bool,
    records: Table,
}

impl Mthca {
    pub(super) fn open(
        generation: Generation,
        config: &Config,
        data: &mut DriverData,
    ) -> Result<Box<dyn Driver>> {
        let uarc_size = if generation == Generation::Arbel {
            TABLE_SIZE
        } else {
            0
        };
        data.reply(&AllocContextResponse {
            qp_tab_size: QP_TABLE_SIZE,
            uarc_size,
        })?;
        Ok(Box::new(Self {
            generation,
            limits: config.limits,
            inline: config.inline,
            records: Table::new(generation),
        }))
    }

    /// What the driver makes of a request for `entries`.
    fn cq_capacity(&self, entries: u32) -> Result<u32> {
        require((1..=self.limits.max_cqe).contains(&entries))?;
        Ok(cq_entries(entries).ok_or(Errno::INVAL)? - 1)
    }

    /// Lays out a QP's rings, and raises `capacity` to all that their strides have room for.
    fn size_qp(&self, service: Service, capacity: &mut Capacity) -> Result<QpGeometry> {
        let Limits {
            max_qp_wr, max_sge, ..
        } = self.limits;
        let largest = max_wqe_size(self.generation);
        let service = match service {
            Service::Ud => abi::Service::Datagram,
            Service::Rc | Service::Uc | Service::Xrc => abi::Service::Connected,
        };
        let send = service.send_size(capacity.max_send_sge, capacity.max_inline_data);
        let receive = QueueGeometry::receive_size(capacity.max_recv_sge);
        require(capacity.max_send_wr.max(capacity.max_recv_wr) <= max_qp_wr)?;
        require(capacity.max_send_sge.max(capacity.max_recv_sge) <= max_sge)?;
        require(send.max(receive) <= largest)?;

        let geometry = QpGeometry::new(
            self.generation,
            (capacity.max_send_wr, send),
            (capacity.max_recv_wr, receive),
        )
        .ok_or(Errno::INVAL)?;
        let [send, receive] =
            [geometry.send, geometry.receive].map(|queue| queue.stride().min(largest));
        *capacity = Capacity {
            max_send_wr: geometry.send.slots,
            max_recv_wr: geometry.receive.slots,
            max_send_sge: service.max_entries(send).min(max_sge),
            max_recv_sge: QueueGeometry::max_receive_entries(receive).min(max_sge),
            max_inline_data: if self.inline {
                service.max_inline(send)
            } else {
                0
            },
        };
        Ok(geometry)
    }
}

pub(super) fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Errno::INVAL) }
}

impl Driver for Mthca {
    fn query_device(&self, data: &mut DriverData) -> Result<()> {
        require(data.input.is_empty() && data.room == 0)
    }

    // The driver answers with the bare number, here and for CQs and SRQs: no reserved word.
    fn alloc_pd(&mut self, number: u32, data: &mut DriverData) -> Result<()> {
        data.reply(&number)
    }

    fn create_cq(
        &mut self,
        host: &Host,
        request: &CqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn CompletionRing>> {
        if request.ignore_overrun {
            return Err(Errno::OPNOTSUPP);
        }
        let capacity = self.cq_capacity(request.entries)?;
        let command: CreateCq = data.read()?;
        let number = request.number;
        let mut record = |page, index, kind| self.records.map(host, page, index, kind, number);
        let consumer = record(
            command.set_db_page,
            command.set_db_index,
            RecordKind::CqConsumer,
        )?;
        let arm = record(command.arm_db_page, command.arm_db_index, RecordKind::CqArm)?;
        data.reply(&number)?;
        let region = Region {
            pd: command.pdn,
            lkey: command.lkey,
        };
        Ok(Box::new(Cq::new(region, capacity, consumer.zip(arm))))
    }

    fn resize_cq(
        &mut self,
        _: &Host,
        ring: &mut dyn CompletionRing,
        entries: u32,
        data: &mut DriverData,
    ) -> Result<()> {
        let ring: &mut Cq = ring.downcast().ok_or(Errno::INVAL)?;
        let capacity = self.cq_capacity(entries)?;
        if capacity == ring.capacity() {
            return Ok(());
        }
        let command: ResizeCq = data.read()?;
        // What the driver makes of the firmware's "bad size".
        ring.resize(command.lkey, capacity)
            .map_err(|Overrun| Errno::NOMEM)
    }

    fn create_srq(
        &mut self,
        host: &Host,
        request: &mut SrqRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn SharedRing>> {
        let command: CreateSrq = data.read()?;
        let record = self.records.map(
            host,
            command.db_page,
            command.db_index,
            RecordKind::SharedReceive,
            request.number,
        )?;
        require(
            request.max_wr <= self.limits.max_srq_wr && request.max_sge <= self.limits.max_srq_sge,
        )?;
        let geometry = QueueGeometry::shared(self.generation, request.max_wr, request.max_sge)
            .ok_or(Errno::INVAL)?;
        require(
            self.generation == Generation::Arbel
                || geometry.stride() <= max_wqe_size(self.generation),
        )?;
        data.reply(&request.number)?;
        request.max_wr = geometry.slots - 1;
        let region = Region {
            pd: request.pd,
            lkey: command.lkey,
        };
        Ok(Box::new(Srq::new(Queue { region, geometry }, record)))
    }

    fn create_qp(
        &mut self,
        host: &Host,
        request: &mut QpRequest,
        data: &mut DriverData,
    ) -> Result<Box<dyn WorkRings>> {
        let command: CreateQp = data.read()?;
        let number = request.number;
        let mut record = |page, index, kind| self.records.map(host, page, index, kind, number);
        let send = record(command.sq_db_page, command.sq_db_index, RecordKind::Send)?;
        let receive = record(command.rq_db_page, command.rq_db_index, RecordKind::Receive)?;
        let geometry = self.size_qp(request.service, &mut request.capacity)?;
        let region = Region {
            pd: request.pd,
            lkey: command.lkey,
        };
        let sender = Sender {
            generation: self.generation,
            service: request.service,
            signal_all: request.signal_all,
            max_inline: request.capacity.max_inline_data,
        };
        Ok(Box::new(Qp::new(
            number,
            sender,
            request.srq.is_some(),
            region,
            geometry,
            send.zip(receive),
        )))
    }

    fn mmap(&mut self, _: u64, length: usize) -> Result<Mapping> {
        require(length == page_size())?;
        Mapping::anonymous(length)
    }

    fn route(&self, offset: u64, value: u64) -> Option<(Target, Doorbell)> {
        // The one UAR is mapped at any offset.
        let doorbell = Doorbell {
            uar: 0,
            register: (offset % page_size() as u64) as usize,
            value,
        };
        let target = match (register(doorbell)?, self.generation) {
            // Both generations put the QP's number in the same place.
            (Register::Send, _) => Some(Target::Work(ArbelSendDoorbell::decode(value).qpn)),
            (Register::Receive, Generation::Tavor) => {
                Some(Target::Work(ReceiveDoorbell::decode(value).number))
            }
            (Register::Receive, Generation::Arbel) => None,
            (Register::Cq, generation) => Some(Target::Completion(
                CqDoorbell::decode(generation, value)?.cqn,
            )),
        };
        Some((target?, doorbell))
    }
}
