//! Ethernet queues: enough for the driver to bring up the interface that RoCE needs.
//!
//! A send queue completes its WQEs and drops their frames. A receive queue never gets one.

use uverbs_abi::mlx5::cqe::{Cqe, Kind as CqeKind};
use uverbs_abi::mlx5::doorbell::QpRecord;
use uverbs_abi::mlx5::firmware::{CreateRq, CreateSq, ModifySq, QueueState};
use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Control, ControlFlags, UNIT};
use uverbs_emulator::memory::{Pinned, Record};
use uverbs_emulator::mlx5::cq;
use zerocopy::FromBytes;

use super::Mlx5;
use super::capabilities::LOG_MAX_WQES;
use super::objects::Kind;
use super::request::{Pages, Request, Result, record};

pub(super) struct SendQueue {
    ring: Pinned,
    record: Record<QpRecord>,
    uar: u32,
    cq: u32,
    state: QueueState,
    fetched: u16,
}

impl SendQueue {
    /// The head of the next WQE, which `pushed` replaces if it is a copy of that WQE.
    fn fetch(&mut self, posted: u16, pushed: Option<Control>) -> Option<(u16, Control)> {
        let (counter, blocks) = (self.fetched, self.ring.size() / BASIC_BLOCK);
        let waiting = usize::from(posted.wrapping_sub(counter));
        if !(1..=blocks).contains(&waiting) {
            return None;
        }
        let pushed = pushed.filter(|control| control.counter() == counter);
        let control =
            pushed.unwrap_or_else(|| self.ring.read(usize::from(counter) % blocks * BASIC_BLOCK));
        let size = (control.units() * UNIT).div_ceil(BASIC_BLOCK);
        self.fetched = counter.wrapping_add(size.clamp(1, waiting) as u16);
        Some((counter, control))
    }
}

impl Mlx5 {
    pub(super) fn create_sq(&mut self, request: Request<'_>) -> Result<u32> {
        let (CreateSq { cqn, wq }, addresses) = request.split()?;
        let (log_count, stride) = (wq.log_wq_sz, 1 << wq.log_wq_stride);
        let is_valid = log_count <= LOG_MAX_WQES && stride == BASIC_BLOCK;
        require!(
            is_valid,
            BadParameter,
            "it has 2^{log_count} blocks of {stride} bytes"
        );
        self.objects.check(Kind::Uar, wq.uar_page)?;
        let pages = Pages {
            addresses,
            log_size: wq.log_wq_pg_sz,
            offset: wq.page_offset,
        };
        let queue = SendQueue {
            ring: pages.pin(&self.guest, stride << log_count)?,
            record: record(&self.guest, wq.dbr_addr)?,
            uar: wq.uar_page,
            cq: cqn,
            state: QueueState::Reset,
            fetched: 0,
        };
        let number = self.objects.next(Kind::Sq)?;
        self.objects
            .insert(Kind::Sq, number, vec![(Kind::Cq, cqn)])?;
        self.send_queues.insert(number, queue);
        Ok(number)
    }

    pub(super) fn modify_sq(&mut self, request: Request<'_>) -> Result<()> {
        let ModifySq {
            sq_state,
            sqn,
            state,
        } = request.read()?;
        let queue = self.send_queues.get_mut(&sqn);
        let queue = queue.ok_or_else(|| refusal!(BadResource, "there is no Sq {sqn:#x}"))?;
        let from = queue.state;
        require!(
            sq_state == from.raw(),
            BadResourceState,
            "Sq {sqn:#x} is in {from:?}"
        );
        let to = QueueState::from_raw(state);
        queue.state = to.ok_or_else(|| refusal!(BadParameter, "state is {state}"))?;
        if queue.state == QueueState::Reset {
            queue.fetched = 0;
        }
        Ok(())
    }

    pub(super) fn destroy_sq(&mut self, number: u32) -> Result<()> {
        self.objects.remove(Kind::Sq, number)?;
        self.send_queues.remove(&number);
        Ok(())
    }

    pub(super) fn create_rq(&mut self, request: Request<'_>) -> Result<u32> {
        let CreateRq { cqn } = request.read()?;
        let number = self.objects.next(Kind::Rq)?;
        self.objects
            .insert(Kind::Rq, number, vec![(Kind::Cq, cqn)])?;
        Ok(number)
    }

    /// Takes a doorbell, if it is for a send queue. `pushed` is the WQE that came with it, if any.
    pub(super) fn ring_sq(&mut self, number: u32, uar: u32, pushed: &[u8]) -> Option<()> {
        let queue = self.send_queues.get_mut(&number)?;
        (queue.uar == uar && queue.state == QueueState::Ready).then_some(())?;
        let cq = self.hca.cqs.get_mut(&queue.cq)?;
        let pushed = Control::read_from_prefix(pushed)
            .ok()
            .map(|(control, _)| control);
        let posted = queue.record.read().send.get() as u16;
        while let Some((counter, control)) = queue.fetch(posted, pushed) {
            if control.fm_ce_se.contains(ControlFlags::SIGNALED) {
                let cqe = Cqe {
                    sop_drop_qpn: Cqe::opcode_and_qp(control.opmod_idx_opcode.get() as u8, number),
                    wqe_counter: counter.into(),
                    ..Cqe::default()
                };
                let entry = cq::success(cqe, CqeKind::Requester, false, None);
                cq.push(&mut self.hca.front, &mut self.hca.memory, &entry, false)
                    .ok()?;
            }
        }
        Some(())
    }
}
