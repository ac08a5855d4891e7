//! Just enough of an EFA's driver to send a message to itself, and a guest that does anything.

#![allow(dead_code, reason = "the fuzz target uses a part")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use uverbs_abi::efa::admin::*;
use uverbs_abi::efa::io::{self, Cqe, RxDescriptor, TxMeta};
use uverbs_abi::efa::registers::{self, Register};
use uverbs_abi::verbs::{AccessFlags, QpState, read_extensible};
use uverbs_emulator::memory::{Dma, Mapping};
use uverbs_pci::{Efa, Function, Guest};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) const PAGE: u64 = 4096;
pub(crate) const RAM: u64 = 0x10_0000;
pub(crate) const RAM_SIZE: u64 = 16 * PAGE;
const ANSWERS: u64 = RAM + PAGE;
const CQ_RING: u64 = RAM + 2 * PAGE;
const RECEIVE_RING: u64 = RAM + 3 * PAGE;
pub(crate) const LISTS: u64 = RAM + 4 * PAGE;
pub(crate) const DATA: u64 = RAM + 8 * PAGE;
const DEPTH: u32 = 16;
pub(crate) const MESSAGE: [u8; 8] = *b"8 bytes!";

pub(crate) struct Rig {
    pub(crate) guest: Arc<Guest>,
    pub(crate) device: Efa,
    pub(crate) pd: u16,
    pub(crate) cq: CreateCq,
    pub(crate) cq_number: u32,
    pub(crate) qp: QpCreated,
    ah: u16,
    pub(crate) key: u32,
    history: Vec<Vec<u8>>,
    submitted: u16,
}

pub(crate) fn header(opcode: Opcode) -> Header {
    Header {
        opcode: opcode.raw(),
        ..Header::default()
    }
}

pub(crate) fn naming(opcode: Opcode, number: u32) -> Named {
    let header = header(opcode);
    Named { header, number }
}

impl Rig {
    /// A queue pair that is ready to send, with a region over two pages of `DATA`.
    pub(crate) fn new() -> Self {
        let guest = Arc::<Guest>::default();
        guest.map(RAM, Mapping::anonymous(RAM_SIZE as usize).unwrap());
        let mut rig = Self {
            device: Efa::new(&guest),
            guest,
            pd: 0,
            cq: CreateCq::default(),
            cq_number: 0,
            qp: QpCreated::default(),
            ah: 0,
            key: 0,
            history: Vec::new(),
            submitted: 0,
        };
        rig.reset();
        let [pd, uar] = [Opcode::AllocPd, Opcode::AllocUar]
            .map(|opcode| rig.run::<Numbered>(&header(opcode)).unwrap().number);
        rig.pd = pd;
        rig.cq = CreateCq {
            header: header(Opcode::CreateCq),
            cq_caps_2: (size_of::<Cqe>() / 4) as u8,
            cq_depth: DEPTH as u16,
            cq_ba: CQ_RING.into(),
            num_sub_cqs: 2,
            uar,
            ..CreateCq::default()
        };
        rig.cq_number = rig.run::<CqCreated>(&{ rig.cq }).unwrap().cq_idx.into();
        let qp = CreateQp {
            header: header(Opcode::CreateQp),
            pd,
            qp_type: QpType::Srd.raw(),
            rq_base_addr: RECEIVE_RING,
            send_cq_idx: rig.cq_number,
            recv_cq_idx: rig.cq_number,
            send_ring_size: DEPTH * io::WQE_SIZE as u32,
            recv_ring_size: DEPTH * size_of::<RxDescriptor>() as u32,
            uar,
            ..CreateQp::default()
        };
        rig.qp = rig.run(&qp).unwrap();
        for state in [QpState::Init, QpState::Rtr, QpState::Rts] {
            rig.run::<AnswerHeader>(&rig.entering(state)).unwrap();
        }
        let network = GetFeature {
            header: header(Opcode::GetFeature),
            feature_id: Feature::Network.raw(),
            ..GetFeature::default()
        };
        let answer: [u8; ENTRY_SIZE] = rig.run(&network).unwrap();
        let ah = CreateAh {
            header: header(Opcode::CreateAh),
            dest_addr: read_extensible(&answer[size_of::<AnswerHeader>()..]),
            pd,
            reserved: 0,
        };
        rig.ah = rig.run::<Numbered>(&ah).unwrap().number;
        rig.key = rig.run::<MrRegistered>(&rig.region(2)).unwrap().l_key;
        rig
    }

    fn reset(&mut self) {
        let shape = registers::DEPTH.with(DEPTH) | registers::ENTRY_SIZE.with(ENTRY_SIZE as u32);
        for (register, value) in [
            (Register::Control, 1),
            (Register::Control, 0),
            (Register::CommandsLow, RAM as u32),
            (Register::CommandsShape, shape),
            (Register::AnswersLow, ANSWERS as u32),
            (Register::AnswersShape, shape),
        ] {
            self.device
                .write(0, register.raw().into(), &value.to_le_bytes());
        }
        self.submitted = 0;
    }

    pub(crate) fn entering(&self, state: QpState) -> ModifyQp {
        ModifyQp {
            header: header(Opcode::ModifyQp),
            modify_mask: ModifyMask::QP_STATE.bits(),
            qp_handle: self.qp.qp_handle,
            qp_state: state.raw().into(),
            ..ModifyQp::default()
        }
    }

    pub(crate) fn region(&self, pages: u64) -> RegMr {
        RegMr {
            header: header(Opcode::RegMr),
            pd: self.pd,
            pbl: [0, 1, 2, 3].map(|page| DATA + page * PAGE),
            mr_length: pages * PAGE,
            flags: PAGE.ilog2() as u8,
            permissions: AccessFlags::LOCAL_WRITE.bits() as u8,
            ..RegMr::default()
        }
    }

    pub(crate) fn run<T: FromBytes + IntoBytes>(
        &mut self,
        command: &(impl IntoBytes + Immutable + ?Sized),
    ) -> Result<T, Failure> {
        let mut entry: [u8; ENTRY_SIZE] = read_extensible(command.as_bytes());
        self.history.push(entry.to_vec());
        let slot = u64::from(self.submitted) % u64::from(DEPTH) * ENTRY_SIZE as u64;
        self.guest.write(RAM + slot, &entry).unwrap();
        self.submitted = self.submitted.wrapping_add(1);
        let produced = u32::from(self.submitted).to_le_bytes();
        self.device
            .write(0, Register::CommandDoorbell.raw().into(), &produced);
        self.guest.read(ANSWERS + slot, &mut entry).unwrap();
        match Failure::from_raw(read_extensible::<AnswerHeader>(&entry).status) {
            Some(failure) => Err(failure),
            None => Ok(read_extensible(&entry)),
        }
    }

    /// The steps that send [`MESSAGE`] to `address` in the region `key`.
    pub(crate) fn sending(&self, key: u32, address: u64) -> Vec<u8> {
        let receive = RxDescriptor {
            address: address.into(),
            length: MESSAGE.len() as u16,
            lkey_ctrl: key | RxDescriptor::FIRST | RxDescriptor::LAST,
            ..RxDescriptor::default()
        };
        let meta = TxMeta {
            ctrl1: TxMeta::META | TxMeta::INLINE,
            ctrl2: TxMeta::WHOLE_AND_SIGNALED,
            dest_qp_num: self.qp.qp_num,
            length: MESSAGE.len() as u16,
            ah: self.ah,
            ..TxMeta::default()
        };
        let one = 1_u32.to_le_bytes();
        [
            step(MEMORY, (RECEIVE_RING - RAM) as u32, receive.as_bytes()),
            step(DOORBELL, self.qp.rq_db_offset, &one),
            step(
                SEND_RING,
                self.qp.llq_descriptors_offset,
                &[meta.as_bytes(), &MESSAGE].concat(),
            ),
            step(DOORBELL, self.qp.sq_db_offset, &one),
        ]
        .concat()
    }

    /// Takes the steps, and lets the device finish what it can.
    pub(crate) fn play(&mut self, mut steps: &[u8]) {
        while let Some((&[action, a, b, c, d, length], rest)) = steps.split_first_chunk() {
            let place = u64::from(u32::from_le_bytes([a, b, c, d]));
            let bytes;
            (bytes, steps) = rest.split_at(usize::from(length).min(rest.len()));
            match action % 5 {
                COMMAND => _ = self.run::<AnswerHeader>(bytes),
                MEMORY => _ = self.guest.write(RAM + place % RAM_SIZE, bytes),
                bar => self.device.write(bar.into(), place, bytes),
            }
        }
        let start = Instant::now();
        for turn in 0..8 {
            self.device.advance(start + Duration::from_millis(turn));
        }
    }
}

// The even actions are stores to the BAR of that number.
const REGISTER: u8 = 0;
const COMMAND: u8 = 1;
const SEND_RING: u8 = 2;
const MEMORY: u8 = 3;
const DOORBELL: u8 = 4;

fn step(action: u8, place: u32, bytes: &[u8]) -> Vec<u8> {
    [
        &[action][..],
        &place.to_le_bytes(),
        &[bytes.len() as u8],
        bytes,
    ]
    .concat()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let rig = Rig::new();
    let named = Opcode::ALL
        .iter()
        .map(|&it| naming(it, rig.qp.qp_handle).as_bytes().to_vec());
    let commands = rig.history.iter().cloned().chain(named);
    let stores = Register::ALL
        .iter()
        .map(|it| step(REGISTER, it.raw().into(), &[1, 0, 0, 0]));
    let mut seeds = vec![rig.sending(rig.key, 0)];
    seeds.extend(commands.map(|bytes| step(COMMAND, 0, &bytes)).chain(stores));
    seeds
}

/// The device survives `input`, and a new driver can then take it over.
pub(crate) fn check(input: &[u8]) {
    let mut rig = Rig::new();
    rig.play(input);
    rig.reset();
    assert_eq!(
        rig.run::<Numbered>(&header(Opcode::AllocPd))
            .map(|pd| pd.number),
        Ok(rig.pd)
    );
}
