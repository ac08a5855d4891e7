//! Makes objects on a [`Rig`], and drives their rings by hand.

use uverbs_abi::ioctl::method::{advise_mr, alloc_dm, create_cq, create_qp, create_srq};
use uverbs_abi::ioctl::{AttrId, AttrKind, MethodSpec, UHW_IN, UHW_OUT};
use uverbs_abi::mlx5::command::{CreateCq, CreateQp, CreateQpResponse, CreateSrq, NO_USER_INDEX};
use uverbs_abi::mlx5::doorbell::{BLUEFLAME_OFFSET, REGISTERS_PER_UAR};
use uverbs_abi::mlx5::ioctl::dm;
use uverbs_abi::mlx5::mmap::Command;
use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Control, ControlFlags, ControlQp, Opcode, UNIT};
use uverbs_abi::verbs::{
    AccessFlags, AllocPd, ModifyQp, Mtu, QpCap, QpDest, QpState, QpType, RegMr, RegMrResp, Sge,
    transition,
};
use uverbs_emulator::Errno;
use zerocopy::IntoBytes;

use super::rig::Rig;

/// Slots in every ring.
pub(crate) const SLOTS: u32 = 16;
/// The receive WQEs, of one entry each, come before the send ring.
const RECEIVE_RING: u64 = SLOTS as u64 * UNIT as u64;
/// The name by which events speak of every object.
pub(crate) const USER_HANDLE: u64 = 0x5eed;

/// A queue of any kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queue {
    pub handle: u32,
    pub number: u32,
    pub ring: u64,
    pub record: u64,
    /// The mmap offset of its UAR.
    pub uar: u64,
}

impl Rig {
    pub(crate) fn pd(&mut self) -> u32 {
        self.write(AllocPd::default()).expect("a domain").pd_handle
    }

    pub(crate) fn register(
        &mut self,
        pd: u32,
        start: u64,
        length: u64,
        access: AccessFlags,
    ) -> Result<RegMrResp, Errno> {
        self.write(RegMr {
            response: 0,
            start,
            length,
            hca_va: start,
            pd_handle: pd,
            access_flags: access.bits(),
        })
    }

    fn queue_memory(&mut self) -> Queue {
        Queue {
            handle: 0,
            number: 0,
            ring: self.pages(SLOTS as usize * 128),
            record: self.pages(1),
            uar: 0,
        }
    }

    pub(crate) fn cq(
        &mut self,
        channel: Option<u32>,
        change: impl FnOnce(&mut CreateCq),
    ) -> Result<Queue, Errno> {
        use create_cq::*;
        let queue = self.queue_memory();
        let mut private = CreateCq {
            buf_addr: queue.ring,
            db_addr: queue.record,
            cqe_size: 64,
            ..CreateCq::default()
        };
        change(&mut private);
        let call = self.call(ID).handle(HANDLE, 0).input(CQE, &(SLOTS - 1));
        let call = call
            .input(create_cq::USER_HANDLE, &self::USER_HANDLE)
            .input(COMP_VECTOR, &0u32);
        let call = call.optional(COMP_CHANNEL, channel).output::<u32>(RESP_CQE);
        let reply = call.input(UHW_IN, &private).output::<u64>(UHW_OUT).run()?;
        Ok(Queue {
            handle: reply.created(HANDLE),
            number: reply.get(UHW_OUT),
            ..queue
        })
    }

    pub(crate) fn srq(
        &mut self,
        pd: u32,
        max_wr: u32,
        change: impl FnOnce(&mut CreateSrq),
    ) -> Result<Queue, Errno> {
        use create_srq::*;
        let queue = self.queue_memory();
        let mut private = CreateSrq {
            buf_addr: queue.ring,
            db_addr: queue.record,
            ..CreateSrq::default()
        };
        change(&mut private);
        let call = self
            .call(ID)
            .handle(HANDLE, 0)
            .handle(PD_HANDLE, pd)
            .input(TYPE, &0u64);
        let call = call
            .input(create_srq::USER_HANDLE, &self::USER_HANDLE)
            .input(LIMIT, &0u32);
        let call = call.input(MAX_WR, &max_wr).input(MAX_SGE, &1u32);
        let call = call.output::<u32>(RESP_MAX_WR).output::<u32>(RESP_MAX_SGE);
        let reply = call.input(UHW_IN, &private).output::<u64>(UHW_OUT).run()?;
        Ok(Queue {
            handle: reply.created(HANDLE),
            number: reply.get(UHW_OUT),
            ..queue
        })
    }

    pub(crate) fn qp(
        &mut self,
        kind: QpType,
        (pd, cq, srq): (u32, Queue, Option<Queue>),
        change: impl FnOnce(&mut CreateQp),
    ) -> Result<Queue, Errno> {
        use create_qp::*;
        let queue = self.queue_memory();
        let mut private = CreateQp {
            // Without a receive ring the buffer starts at the send ring.
            buf_addr: queue.ring + srq.map_or(0, |_| RECEIVE_RING),
            db_addr: queue.record,
            sq_wqe_count: SLOTS,
            rq_wqe_count: SLOTS,
            rq_wqe_shift: UNIT.ilog2(),
            uidx: NO_USER_INDEX,
            ..CreateQp::default()
        };
        change(&mut private);
        let call = self.call(ID).handle(HANDLE, 0).handle(PD_HANDLE, pd);
        let call = call
            .handle(SEND_CQ_HANDLE, cq.handle)
            .handle(RECV_CQ_HANDLE, cq.handle);
        let call = call.optional(SRQ_HANDLE, srq.map(|srq| srq.handle));
        let call = call
            .input(create_qp::USER_HANDLE, &self::USER_HANDLE)
            .input(CAP, &QpCap::default());
        let call = call
            .input(TYPE, &u64::from(kind.raw()))
            .input(UHW_IN, &private);
        let call = call.output::<QpCap>(RESP_CAP).output::<u32>(RESP_QP_NUM);
        let reply = call.output::<CreateQpResponse>(UHW_OUT).run()?;
        let page = reply.get::<CreateQpResponse>(UHW_OUT).bfreg_index / REGISTERS_PER_UAR as u32;
        Ok(Queue {
            handle: reply.created(HANDLE),
            number: reply.get(RESP_QP_NUM),
            uar: Command::RegularPage.offset(page as u16, rustix::param::page_size()),
            ..queue
        })
    }

    /// The command for one step of a queue pair's way to RTS, connected to itself.
    pub(crate) fn step(&self, qp: Queue, kind: QpType, from: QpState, to: QpState) -> ModifyQp {
        let required = transition(kind, from, to).expect("a transition").required;
        let address = self.device.address().expect("an address");
        ModifyQp {
            dest: QpDest {
                dgid: address.gid.octets(),
                dlid: address.lid,
                is_global: 1,
                port_num: 1,
                ..QpDest::default()
            },
            qp_handle: qp.handle,
            attr_mask: required.bits() | uverbs_abi::verbs::QpAttrMask::STATE.bits(),
            dest_qp_num: qp.number,
            qp_access_flags: AccessFlags::all().bits(),
            qp_state: to.raw(),
            path_mtu: Mtu::Mtu1024.raw(),
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            port_num: 1,
            ..ModifyQp::default()
        }
    }

    pub(crate) fn connect(&mut self, qp: Queue, kind: QpType) {
        let states = [QpState::Reset, QpState::Init, QpState::Rtr, QpState::Rts];
        for pair in states.windows(2) {
            self.write(self.step(qp, kind, pair[0], pair[1]))
                .expect("a step");
        }
    }

    pub(crate) fn advise(
        &mut self,
        pd: u32,
        advice: u64,
        flush: bool,
        range: Sge,
    ) -> Result<(), Errno> {
        use advise_mr::*;
        let call = self.call(ID).handle(PD_HANDLE, pd).input(ADVICE, &advice);
        call.input(FLAGS, &u32::from(flush))
            .input(SGE_LIST, &range)
            .run()
            .map(drop)
    }

    pub(crate) fn device_memory(&mut self, length: u64) -> Result<u32, Errno> {
        use alloc_dm::*;
        let call = self
            .call(ID)
            .handle(HANDLE, 0)
            .input(LENGTH, &length)
            .input(ALIGNMENT, &0u32);
        Ok(call
            .output::<u64>(AttrId(dm::ALLOC_START_OFFSET))
            .run()?
            .created(HANDLE))
    }

    /// Calls a destroy method. Returns the first count of its response, if it has one.
    pub(crate) fn destroy(&mut self, method: &MethodSpec, handle: u32) -> Result<u32, Errno> {
        let call = self.call(method.id).handle(method.attrs[0].id, handle);
        let Some(response) = method.attrs.get(1) else {
            return call.run().map(|_| 0);
        };
        let call = match response.kind == AttrKind::output::<u64>() {
            true => call.output::<u64>(response.id),
            false => call.output::<u32>(response.id),
        };
        Ok(call.run()?.get(response.id))
    }

    /// Posts a signalled WQE, of which `segments` follow the control segment.
    pub(crate) fn post(&self, qp: Queue, opcode: Opcode, immediate: u32, segments: &[&[u8]]) {
        let counter = u32::from_be_bytes(self.load(qp.record + 4));
        let rest = segments.concat();
        let units = 1 + rest.len().div_ceil(UNIT) as u8;
        let flags = ControlFlags::SIGNALED;
        let control = Control::new(
            opcode,
            counter as u16,
            ControlQp::new(qp.number),
            units,
            flags,
            immediate,
        );
        let wqe = [control.as_bytes(), &rest].concat();
        let mut end = counter;
        for block in wqe.chunks(BASIC_BLOCK) {
            let slot = u64::from(end % SLOTS) * BASIC_BLOCK as u64;
            self.store(qp.ring + RECEIVE_RING + slot, block);
            end = end.wrapping_add(1);
        }
        self.store(qp.record + 4, &end.to_be_bytes());
        let [doorbell, _]: [[u8; 8]; 2] = zerocopy::transmute!(control);
        self.file
            .mmio_write(qp.uar + BLUEFLAME_OFFSET as u64, doorbell);
    }
}
