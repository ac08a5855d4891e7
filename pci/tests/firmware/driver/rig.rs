//! Just enough of a driver to run commands, and to have a queue pair that is connected to itself.

#![allow(dead_code, reason = "the fuzz target uses a part")]

use std::sync::Arc;
use std::time::{Duration, Instant};

use uverbs_abi::mlx5::cqe::Cqe;
use uverbs_abi::mlx5::doorbell::{BLUEFLAME_OFFSET, UAR_SIZE};
use uverbs_abi::mlx5::firmware::registers::{
    COMMAND_DOORBELL, COMMAND_QUEUE, Command, MAILBOX_SIZE, MailboxLink,
};
use uverbs_abi::mlx5::firmware::{
    AccessMode, AddressPath, CqContext, CreateCq, CreateEq, CreateKey, CreateQp, EqContext,
    KeyContext, KeyFields, Layout, ModifyQp, Numbered, Opcode, PageRights, QpContext, ReceiveType,
    RequestHeader, SetRoceAddress, Status,
};
use uverbs_abi::mlx5::umr::{UmrControl, UmrFlags};
use uverbs_abi::mlx5::wqe::{self, BASIC_BLOCK, Control, ControlFlags, ControlQp, UNIT};
use uverbs_emulator::memory::{Dma, Mapping};
use uverbs_pci::{Function, Guest, LinkLayer, Mlx5};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) const PAGE: u64 = 4096;
/// The guest's memory: the command queue, two pages of mailboxes each way, rings, and data.
pub(crate) const RAM: u64 = 0x10_0000;
pub(crate) const RAM_SIZE: u64 = 16 * PAGE;
const INPUTS: u64 = RAM + PAGE;
const OUTPUTS: u64 = RAM + 3 * PAGE;
pub(crate) const RECORDS: u64 = RAM + 5 * PAGE;
const EQ_RING: u64 = RAM + 6 * PAGE;
pub(crate) const CQ_RING: u64 = RAM + 7 * PAGE;
pub(crate) const SEND_RING: u64 = RAM + 8 * PAGE;
pub(crate) const DATA: u64 = RAM + 9 * PAGE;
const MAILBOX_STRIDE: u64 = 1024;
const MAILBOXES: u32 = 8;

pub(crate) struct Rig {
    pub(crate) guest: Arc<Guest>,
    pub(crate) device: Mlx5,
    pub(crate) pd: u32,
    pub(crate) uar: u32,
    pub(crate) eq: u32,
    pub(crate) cq: u32,
    /// Names every bus address as itself, with every right.
    pub(crate) key: u32,
    pub(crate) qp: u32,
    /// The commands so far.
    pub(crate) history: Vec<Vec<u8>>,
    posted: u16,
    polled: u64,
}

/// A command, followed by the addresses of `pages`.
pub(crate) fn command<T: Layout>(opcode: Opcode, body: &T, pages: &[u64]) -> Vec<u8> {
    let mut bytes = vec![0; T::SIZE];
    body.encode(&mut bytes);
    bytes[..2].copy_from_slice(&opcode.raw().to_be_bytes());
    bytes.extend(pages.iter().flat_map(|page| page.to_be_bytes()));
    bytes
}

pub(crate) fn naming(opcode: Opcode, number: u32) -> Vec<u8> {
    command(opcode, &Numbered { number }, &[])
}

impl Rig {
    /// A device as it is after a reset.
    pub(crate) fn plugged_in(link_layer: LinkLayer) -> Self {
        let guest = Arc::<Guest>::default();
        guest.map(RAM, Mapping::anonymous(RAM_SIZE as usize).unwrap());
        Self {
            device: Mlx5::new(&guest, link_layer).unwrap(),
            guest,
            pd: 0,
            uar: 0,
            eq: 0,
            cq: 0,
            key: 0,
            qp: 0,
            history: Vec::new(),
            posted: 0,
            polled: 0,
        }
    }

    /// With one object of each kind. The queue pair is a kernel's if `is_privileged`.
    pub(crate) fn new(link_layer: LinkLayer, is_privileged: bool) -> Self {
        let mut rig = Self::plugged_in(link_layer);
        for opcode in [Opcode::EnableHca, Opcode::InitHca] {
            rig.run(&naming(opcode, 0)).unwrap();
        }
        rig.pd = rig.run(&naming(Opcode::AllocPd, 0)).unwrap();
        rig.uar = rig.run(&naming(Opcode::AllocUar, 0)).unwrap();
        let context = EqContext {
            log_eq_size: 6,
            uar_page: rig.uar,
            ..EqContext::default()
        };
        let eq = CreateEq {
            context,
            events: u64::MAX,
        };
        rig.eq = rig
            .run(&command(Opcode::CreateEq, &eq, &[EQ_RING]))
            .unwrap();
        rig.cq = rig
            .run(&command(Opcode::CreateCq, &rig.cq_command(), &[CQ_RING]))
            .unwrap();
        rig.key = rig.create_key(KeyContext {
            length64: true,
            ..rig.key_context()
        });
        if link_layer == LinkLayer::Ethernet {
            let gid = SetRoceAddress {
                index: 1,
                gid: [1; 16],
                roce_version: 2,
            };
            rig.run(&command(Opcode::SetRoceAddress, &gid, &[]))
                .unwrap();
        }
        rig.connect(is_privileged, None);
        rig
    }

    pub(crate) fn cq_command(&self) -> CreateCq {
        let context = CqContext {
            log_cq_size: 6,
            uar_page: self.uar,
            eqn: self.eq,
            dbr_addr: RECORDS + 8,
            ..CqContext::default()
        };
        CreateCq { context }
    }

    pub(crate) fn key_context(&self) -> KeyContext {
        KeyContext {
            pd: self.pd,
            lr: true,
            lw: true,
            rr: true,
            rw: true,
            ..KeyContext::default()
        }
    }

    pub(crate) fn create_key(&mut self, context: KeyContext) -> u32 {
        let key = CreateKey {
            context,
            ..CreateKey::default()
        };
        self.run(&command(Opcode::CreateMkey, &key, &[])).unwrap() << u8::BITS
    }

    /// Makes the queue pair, or one in its place if nothing has been posted.
    pub(crate) fn connect(&mut self, is_privileged: bool, srq: Option<u32>) {
        let mut qpc = QpContext {
            pd: self.pd,
            uar_page: self.uar,
            cqn_snd: self.cq,
            cqn_rcv: self.cq,
            dbr_addr: RECORDS,
            log_sq_size: 6,
            rq_type: srq
                .map_or(ReceiveType::Absent, |_| ReceiveType::Shared)
                .raw(),
            srqn_rmpn_xrqn: srq.unwrap_or(0),
            fre: is_privileged,
            mtu: 3,
            rwe: true,
            rre: true,
            primary_address_path: AddressPath {
                vhca_port_num: 1,
                rlid: 1,
                src_addr_index: 1,
                rgid_rip: [1; 16],
                ..AddressPath::default()
            },
            ..QpContext::default()
        };
        self.qp = self
            .run(&command(Opcode::CreateQp, &CreateQp { qpc }, &[SEND_RING]))
            .unwrap();
        qpc.remote_qpn = self.qp;
        for opcode in [Opcode::RstToInitQp, Opcode::InitToRtrQp, Opcode::RtrToRtsQp] {
            let transition = ModifyQp {
                qpn: self.qp,
                opt_param_mask: 0,
                qpc,
            };
            self.run(&command(opcode, &transition, &[])).unwrap();
        }
    }

    pub(crate) fn load<T: FromBytes + IntoBytes>(&self, address: u64) -> T {
        let mut value = T::new_zeroed();
        self.guest.read(address, value.as_mut_bytes()).unwrap();
        value
    }

    /// Stores to the BAR, and lets the device act on it, but no time pass.
    pub(crate) fn store(&mut self, offset: u64, bytes: &[u8]) {
        let before = Instant::now();
        self.device.write(0, offset, bytes);
        self.device.advance(before);
    }

    /// Lets every timer of the next second expire.
    pub(crate) fn wait(&mut self) {
        self.device.advance(Instant::now() + Duration::from_secs(1));
    }

    /// Runs a command, whose slot `spoil` may change first, and returns the slot afterwards.
    pub(crate) fn submit(&mut self, bytes: &[u8], spoil: impl FnOnce(&mut Command)) -> Command {
        let mut slot = Command {
            kind: Command::OVER_PCI,
            input_length: (bytes.len() as u32).into(),
            input_mailbox: INPUTS.into(),
            output_mailbox: OUTPUTS.into(),
            output_length: (MAILBOX_SIZE as u32).into(),
            status_own: Command::OWNED,
            ..Command::default()
        };
        let (head, rest) = bytes.split_at(bytes.len().min(RequestHeader::SIZE));
        slot.input[..head.len()].copy_from_slice(head);
        let mut parts = rest.chunks(MAILBOX_SIZE);
        for (first, number) in (0..MAILBOXES)
            .map(|number| (INPUTS, number))
            .chain([(OUTPUTS, 0)])
        {
            let mailbox = first + u64::from(number) * MAILBOX_STRIDE;
            let link = MailboxLink {
                next: (mailbox + MAILBOX_STRIDE).into(),
                block_number: number.into(),
                ..MailboxLink::default()
            };
            self.guest
                .write(mailbox, parts.next().unwrap_or_default())
                .unwrap();
            self.guest
                .write(mailbox + MAILBOX_SIZE as u64, link.as_bytes())
                .unwrap();
        }
        spoil(&mut slot);
        self.guest.write(RAM, slot.as_bytes()).unwrap();
        self.store(COMMAND_QUEUE, &0_u32.to_be_bytes());
        self.store(COMMAND_QUEUE + 4, &(RAM as u32).to_be_bytes());
        self.store(COMMAND_DOORBELL, &1_u32.to_be_bytes());
        self.load(RAM)
    }

    /// Runs a command, and returns the number in its reply.
    pub(crate) fn run(&mut self, bytes: &[u8]) -> Result<u32, Status> {
        self.history.push(bytes.to_vec());
        let slot = self.submit(bytes, |_| ());
        assert_eq!(slot.status_own, 0);
        match slot.output[0] {
            0 => Ok(Numbered::decode(&slot.output).number),
            status => Err(Status::from_raw(status).unwrap()),
        }
    }

    /// The next WQE, which is signalled.
    pub(crate) fn wqe(&self, opcode: wqe::Opcode, key: u32, segments: &[u8]) -> Vec<u8> {
        let (qp, units) = (ControlQp::new(self.qp), 1 + segments.len() / UNIT);
        let control = Control::new(
            opcode,
            self.posted,
            qp,
            units as u8,
            ControlFlags::SIGNALED,
            key,
        );
        [control.as_bytes(), segments].concat()
    }

    pub(crate) fn doorbell(&self) -> u64 {
        u64::from(self.uar) * UAR_SIZE as u64 + BLUEFLAME_OFFSET as u64
    }

    /// Puts `wqe` in the ring, stores `copy` to the doorbell, and returns the completion.
    pub(crate) fn post(&mut self, wqe: &[u8], copy: &[u8]) -> Cqe {
        let slot = SEND_RING + u64::from(self.posted) * BASIC_BLOCK as u64;
        self.guest.write(slot, wqe).unwrap();
        self.posted += wqe.len().div_ceil(BASIC_BLOCK) as u16;
        self.guest
            .write(RECORDS + 4, &u32::from(self.posted).to_be_bytes())
            .unwrap();
        // As one instant, however slow this machine is.
        for (offset, word) in (self.doorbell()..).step_by(8).zip(copy.chunks(8)) {
            self.device.write(0, offset, word);
        }
        self.wait();
        self.next_completion()
    }

    pub(crate) fn next_completion(&mut self) -> Cqe {
        let cqe: Cqe = self.load(CQ_RING + self.polled * size_of::<Cqe>() as u64);
        self.polled += u64::from(cqe != Cqe::default());
        cqe
    }

    /// An RDMA write of eight bytes from [`DATA`].
    pub(crate) fn write_wqe(&self, key: u32, address: u64) -> Vec<u8> {
        let (to, from) = (
            wqe::RemoteAddress::new(address, key),
            wqe::Data::new(DATA, 8, self.key),
        );
        self.wqe(
            wqe::Opcode::Write,
            0,
            &[to.as_bytes(), from.as_bytes()].concat(),
        )
    }

    /// A UMR that makes `key` show the page at `address`, from 0.
    pub(crate) fn umr_wqe(&self, key: u32, address: u64) -> Vec<u8> {
        let control = UmrControl {
            flags: UmrFlags::INLINE | UmrFlags::CHECK_FREE,
            klm_octowords: 1.into(),
            mkey_mask: (KeyFields::LEN | KeyFields::FREE).bits().into(),
            ..UmrControl::default()
        };
        let mut context = [0; KeyContext::SIZE];
        KeyContext {
            len: PAGE,
            ..KeyContext::default()
        }
        .encode(&mut context);
        let pages = [address | PageRights::all().bits(), 0].map(u64::to_be_bytes);
        self.wqe(
            wqe::Opcode::Umr,
            key,
            &[control.as_bytes(), &context, pages.as_flattened()].concat(),
        )
    }

    /// A key for a list of pages, which is free until a UMR fills it.
    pub(crate) fn create_free_key(&mut self) -> u32 {
        self.create_key(KeyContext {
            free: true,
            access_mode_1_0: AccessMode::Pages.raw(),
            translations_octword_size: 4,
            log_page_size: 12,
            ..self.key_context()
        })
    }
}
