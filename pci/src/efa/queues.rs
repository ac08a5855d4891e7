//! Completion queues and queue pairs.

use uverbs_abi::efa::admin::{
    self, CqCreated, CreateCq, CreateQp, ENTRY_WORDS, ModifyMask, ModifyQp, QpCreated, QpQueried,
};
use uverbs_abi::efa::io::Queue;
use uverbs_abi::verbs::{self, transition};
use uverbs_emulator::efa::{self, CqContext, CqRing, QpContext, QpRings};
use uverbs_emulator::hca::{Cq, Qp, QpLinks};
use uverbs_emulator::memory::{Mapping, Pinned};
use uverbs_emulator::transport::{Attributes, State, srd};

use super::admin::{Entry, Result, illegal, missing, no_room, take, unused};
use super::{Efa, MAX_SEND_RING, NUMBERS, PAGE, RECEIVES, SENDS};

/// PSNs are 24 bits wide, and retry counts three.
const PSN: u32 = (1 << 24) - 1;
const RETRIES: u8 = (1 << 3) - 1;

/// What the firmware keeps of a queue pair.
pub(super) struct SendMemory {
    /// The send ring, for the guest's stores.
    pub(super) sends: Pinned,
}

fn after_reset() -> Attributes {
    Attributes {
        rnr_retry: efa::DEFAULT_RNR_RETRY,
        ..Attributes::default()
    }
}

impl Efa {
    fn ring_at(&self, address: u64, size: usize) -> Result<Pinned> {
        let ring = self.guest.pin([(address, size)]);
        ring.ok_or_else(|| illegal(format!("no ring of {size} bytes can lie at {address:#x}")))
    }

    fn check_cq(&self, number: u32) -> Result<u32> {
        let found = self.hca.cqs.contains_key(&number).then_some(number);
        found.ok_or_else(|| missing("CQ", number))
    }

    pub(super) fn create_cq(&mut self, command: CreateCq) -> Result<Entry> {
        self.uars.check("UAR", command.uar)?;
        let context = CqContext {
            depth: command.cq_depth.into(),
            entry_size: usize::from(command.cq_caps_2 & ENTRY_WORDS) * size_of::<u32>(),
            source_gids: command.cq_caps_2 & CreateCq::SOURCE_ADDRESS != 0,
            has_doorbell: command.cq_caps_1 & CreateCq::INTERRUPTS != 0,
        };
        let eq = (context.has_doorbell).then(|| self.hca.front.check_eq(command.eqn.into()));
        let (eq, sub_cqs) = (eq.transpose()?, command.num_sub_cqs);
        let size = context.ring_size().filter(|_| sub_cqs == efa::SUB_CQS);
        let size =
            size.ok_or_else(|| illegal(format!("it has {sub_cqs} sub-CQs of {context:?}")))?;
        let ring = CqRing::new(context, self.ring_at(command.cq_ba.into(), size)?);
        let number = take("CQ", &mut self.cq_numbers)?;
        self.hca
            .cqs
            .insert(number, Cq::new(number, Box::new(ring), eq));
        Ok(Entry::of(&CqCreated {
            cq_idx: number as u16,
            cq_actual_depth: command.cq_depth,
            db_offset: (NUMBERS + number) * PAGE,
            flags: context.has_doorbell.into(),
            ..CqCreated::default()
        }))
    }

    pub(super) fn destroy_cq(&mut self, number: u32) -> Result<()> {
        let mut links = self.hca.qps.values().map(|qp| qp.links);
        let is_used = links.any(|links| links.send_cq == number || links.recv_cq == number);
        unused("CQ", self.check_cq(number)?, is_used)?;
        self.hca.cqs.remove(&number);
        self.cq_numbers.release(number);
        Ok(())
    }

    pub(super) fn create_qp(&mut self, command: CreateQp) -> Result<Entry> {
        self.uars.check("UAR", command.uar)?;
        let links = QpLinks {
            pd: self.pds.check("PD", command.pd)?,
            send_cq: self.check_cq(command.send_cq_idx)?,
            recv_cq: self.check_cq(command.recv_cq_idx)?,
            srq: None,
        };
        let CreateQp {
            qp_type,
            flags,
            send_ring_size,
            recv_ring_size,
            ..
        } = command;
        let kind = admin::QpType::from_raw(qp_type).filter(|_| flags == 0);
        let kind =
            kind.ok_or_else(|| illegal(format!("its type is {qp_type}, with flags {flags:#x}")))?;
        if !efa::takes_rings(send_ring_size, recv_ring_size) {
            return Err(illegal(format!(
                "its rings have {send_ring_size} and {recv_ring_size} bytes"
            )));
        }
        let receives = (recv_ring_size != 0)
            .then(|| self.ring_at(command.rq_base_addr, recv_ring_size as usize));
        let receives = receives.transpose()?;
        let size = send_ring_size as usize;
        let memory = Mapping::anonymous(size).map_err(|_| no_room("send ring"))?;
        let view = || Pinned::join([(memory.clone(), 0..size)]).ok_or_else(|| no_room("send ring"));
        let (sends, front) = (view()?, SendMemory { sends: view()? });

        let number = take("QP", &mut self.qp_numbers)?;
        let rings = QpRings::new(QpContext {
            number: number as u16,
            pd: links.pd,
            sends,
            receives,
            addresses: self.addresses.clone(),
        });
        let answer = QpCreated {
            qp_handle: number,
            qp_num: number as u16,
            send_sub_cq_idx: rings.sub_cq(Queue::Send),
            recv_sub_cq_idx: rings.sub_cq(Queue::Receive),
            sq_db_offset: number * PAGE + SENDS,
            rq_db_offset: number * PAGE + RECEIVES,
            llq_descriptors_offset: number * MAX_SEND_RING,
            ..QpCreated::default()
        };
        self.hca
            .qps
            .insert(number, Qp::new(links, Box::new(rings), front));
        let options = srd::Options {
            reliable: kind == admin::QpType::Srd,
            reorder_seed: Some(number.into()),
        };
        self.transport.create_srd(number, options);
        self.transport.modify(number, after_reset());
        Ok(Entry::of(&answer))
    }

    pub(super) fn modify_qp(&mut self, command: ModifyQp) -> Result<()> {
        let number = command.qp_handle;
        let found = self
            .transport
            .query(number)
            .zip(self.hca.qps.get_mut(&number));
        let (mut live, qp) = found.ok_or_else(|| missing("QP", number))?;
        let mask = ModifyMask::from_bits(command.modify_mask);
        let mask =
            mask.ok_or_else(|| illegal(format!("its mask is {:#x}", command.modify_mask)))?;
        if mask.contains(ModifyMask::QP_STATE) {
            let (from, asked) = (verbs::QpState::from(live.state), command.qp_state);
            let to = u8::try_from(asked).ok().and_then(verbs::QpState::from_raw);
            let to = to.filter(|&to| transition(verbs::QpType::Driver, from, to).is_some());
            live.state = to
                .ok_or_else(|| illegal(format!("it can't go from {from:?} to {asked}")))?
                .into();
        }
        if live.state == State::Reset {
            live = after_reset();
        }
        if mask.contains(ModifyMask::QKEY) {
            live.qkey = command.qkey;
        }
        if mask.contains(ModifyMask::SQ_PSN) {
            live.sq_psn = command.sq_psn & PSN;
        }
        if mask.contains(ModifyMask::RNR_RETRY) {
            live.rnr_retry = command.rnr_retry & RETRIES;
        }
        qp.enter(&mut self.hca.memory, live.state);
        self.transport.modify(number, live);
        Ok(())
    }

    pub(super) fn query_qp(&self, number: u32) -> Result<Entry> {
        let live = self
            .transport
            .query(number)
            .ok_or_else(|| missing("QP", number))?;
        Ok(Entry::of(&QpQueried {
            qp_state: verbs::QpState::from(live.state).raw().into(),
            qkey: live.qkey,
            sq_psn: live.sq_psn,
            sq_draining: self.transport.is_draining(number).into(),
            rnr_retry: live.rnr_retry,
            ..QpQueried::default()
        }))
    }

    pub(super) fn destroy_qp(&mut self, number: u32) -> Result<()> {
        self.hca
            .qps
            .remove(&number)
            .ok_or_else(|| missing("QP", number))?;
        self.qp_numbers.release(number);
        self.transport.destroy(number);
        Ok(())
    }
}
