//! mlx5's part of the trace.

use std::mem::{offset_of, take};

use fastrand::Rng;
use uverbs_abi::ioctl::UHW_IN;
use uverbs_abi::ioctl::method::{create_cq, create_qp, create_srq, get_context, invoke_write};
use uverbs_abi::mlx5::command::{AllocContext, CreateCq, CreateQp, CreateSrq, ResizeCq};
use uverbs_abi::mlx5::cqe::{Cqe, ErrorCqe, Kind, Scatter};
use uverbs_abi::mlx5::doorbell::{BLUEFLAME_OFFSET, CqRecord, QpRecord, SrqRecord};
use uverbs_abi::mlx5::wqe::{Atomic, BASIC_BLOCK, Control, Opcode, RemoteAddress, SrqNext, UNIT};
use uverbs_abi::verbs::{self, WriteOpcode, read_extensible};

use super::watch::{Watch, Watches, edit};
use super::{Adapter, Command, Excused, is_guid};
use crate::trap::BLUEFLAME_BUFFER;

/// Where an atomic's WQE has the value to compare with.
const COMPARE: usize =
    size_of::<Control>() + size_of::<RemoteAddress>() + offset_of!(Atomic, compare);

#[derive(Debug)]
pub(super) struct Mlx5 {
    excused: Excused,
    /// The first word of the WQE that is being copied to a BlueFlame register.
    copied: [u8; 8],
}

impl Adapter for Mlx5 {
    fn command(&mut self, command: &Command, watches: &mut Watches) -> Option<String> {
        let watch = &mut |watch| watches.add(command.object(), watch);
        let text = match (command.method, command.write_opcode()) {
            (get_context::ID, _) => {
                let mut data: AllocContext = command.input(UHW_IN);
                self.excused.blank("cqe-version", &mut data.max_cqe_version);
                format!("{data:?}")
            }
            (create_cq::ID, _) => self.create_cq(command, watch),
            (create_qp::ID, _) => self.create_qp(command, watch),
            (create_srq::ID, _) => self.create_srq(command, watch),
            (_, Some(WriteOpcode::ResizeCq)) => {
                let mut data: ResizeCq = command.input(UHW_IN);
                let entries = command.input::<verbs::ResizeCq>(invoke_write::CORE_IN).cqe;
                watch(self.cq_ring(take(&mut data.buf_addr), entries, data.cqe_size.into()));
                format!("{data:?} of {entries}")
            }
            _ => return None,
        };
        Some(format!("{text}, {}", command.private_sizes()))
    }

    fn store(&mut self, offset: usize, mut value: [u8; 8]) -> (usize, [u8; 8]) {
        if offset < BLUEFLAME_OFFSET {
            return (offset, value);
        }
        let within = offset % BLUEFLAME_BUFFER;
        if within == 0 {
            self.copied = value;
        } else if within == value.len() && lacks_immediate(&self.copied) {
            let [flags, mut immediate]: [[u8; 4]; 2] = zerocopy::transmute!(value);
            self.excused.blank("unused-immediate", &mut immediate);
            value = zerocopy::transmute!([flags, immediate]);
        } else if within == COMPARE && is_addition(&self.copied) {
            self.excused.blank("unused-compare", &mut value);
        }
        match self.excused.has("register-choice") {
            true => (BLUEFLAME_OFFSET + within, value),
            false => (offset, value),
        }
    }
}

impl Mlx5 {
    pub(super) fn new(excused: Excused) -> Self {
        Self {
            excused,
            copied: [0; 8],
        }
    }

    fn create_cq(&self, command: &Command, watch: &mut impl FnMut(Watch)) -> String {
        let mut data: CreateCq = command.input(UHW_IN);
        let entries = command.input(create_cq::CQE);
        watch(self.cq_ring(take(&mut data.buf_addr), entries, data.cqe_size as usize));
        watch(record::<CqRecord>("cq record", &mut data.db_addr));
        format!("{data:?} of {entries}")
    }

    fn cq_ring(&self, address: u64, capacity: u32, entry_size: usize) -> Watch {
        let excused = self.excused;
        let ring = Watch::new("cq ring", address, capacity + 1, entry_size);
        ring.varying(vary).blanking(move |entry| {
            edit(last_half(entry), |cqe: &mut Cqe| {
                excused.blank("cqe-version", &mut cqe.srqn_uidx);
                if cqe.op_own.kind() == Some(Kind::Invalid) {
                    excused.blank("unwritten-cqe", &mut cqe.op_own);
                } else if !is_error(cqe) {
                    // The two runs don't share a clock.
                    cqe.timestamp = 0.into();
                }
            });
        })
    }

    fn create_qp(&self, command: &Command, watch: &mut impl FnMut(Watch)) -> String {
        let mut data: CreateQp = command.input(UHW_IN);
        let (address, stride) = (take(&mut data.buf_addr), 1 << data.rq_wqe_shift);
        watch(Watch::new(
            "receive ring",
            address,
            data.rq_wqe_count,
            stride,
        ));
        let address = address + u64::from(data.rq_wqe_count) * stride as u64;
        let sends = Watch::new("send ring", address, data.sq_wqe_count, BASIC_BLOCK);
        // These are cleared in the ring itself, since a later WQE may cover only part of them.
        let unused = ["unused-compare", "unused-immediate"].map(|name| self.excused.has(name));
        watch(sends.varying(match unused {
            [false, false] => clear::<false, false>,
            [false, true] => clear::<false, true>,
            [true, false] => clear::<true, false>,
            [true, true] => clear::<true, true>,
        }));
        watch(record::<QpRecord>("qp record", &mut data.db_addr));
        self.excused.blank("cqe-version", &mut data.uidx);
        self.excused.blank("register-choice", &mut data.bfreg_index);
        format!("{data:?}")
    }

    fn create_srq(&self, command: &Command, watch: &mut impl FnMut(Watch)) -> String {
        let mut data: CreateSrq = command.input(UHW_IN);
        let mut depth: u32 = command.input(create_srq::MAX_WR);
        let entries: u32 = command.input(create_srq::MAX_SGE);
        let stride = (size_of::<SrqNext>() + UNIT * entries.max(1) as usize).next_power_of_two();
        let slots = (depth + 1).next_power_of_two();
        let excused = self.excused;
        let ring = Watch::new("shared ring", take(&mut data.buf_addr), slots, stride);
        watch(ring.blanking(move |wqe| {
            edit(wqe, |next: &mut SrqNext| {
                excused.blank("srq-relinking", next)
            })
        }));
        watch(record::<SrqRecord>("shared record", &mut data.db_addr));
        excused.blank("cqe-version", &mut data.uidx);
        excused.blank("srq-spares", &mut depth);
        format!("{data:?} of {depth} by {entries}")
    }
}

/// Watches the record at `address`, which is then left out of its command.
fn record<T>(name: &'static str, address: &mut u64) -> Watch {
    Watch::new(name, take(address), 1, size_of::<T>())
}

/// Whether `bytes` begin as the WQE of a fetch-and-add does.
fn is_addition(bytes: &[u8]) -> bool {
    let control: Control = read_extensible(bytes);
    control.opcode() == Some(Opcode::FetchAdd) && control.units() * UNIT == BASIC_BLOCK
}

/// Whether `bytes` begin as a WQE does whose immediate field means nothing.
fn lacks_immediate(bytes: &[u8]) -> bool {
    use Opcode::{CompareSwap, FetchAdd, Read, Send, Write};
    let control: Control = read_extensible(bytes);
    // A data entry has the top of its address here, and its length where the opcode would be.
    control.dci_stream_channel_id == 0
        && control.signature == 0
        && matches!(
            control.opcode(),
            Some(Send | Write | Read | CompareSwap | FetchAdd)
        )
}

/// Clears the device's GUID in a block of a send ring, and the fields that are excused.
fn clear<const UNUSED_COMPARE: bool, const UNUSED_IMMEDIATE: bool>(block: &mut [u8], _: &mut Rng) {
    if UNUSED_COMPARE && is_addition(block) {
        block[COMPARE..][..size_of::<u64>()].fill(0);
    }
    if UNUSED_IMMEDIATE && lacks_immediate(block) {
        block[offset_of!(Control, imm)..size_of::<Control>()].fill(0);
    }
    let words = block.chunks_mut(size_of::<u64>());
    words
        .filter(|word| is_guid(word))
        .for_each(|word| word.fill(0));
}

/// A wide entry ends with what a narrow one holds.
fn last_half(entry: &mut [u8]) -> &mut [u8] {
    let start = entry.len() - size_of::<Cqe>();
    &mut entry[start..]
}

fn is_error(cqe: &Cqe) -> bool {
    matches!(
        cqe.op_own.kind(),
        Some(Kind::RequesterError | Kind::ResponderError)
    )
}

/// Gives a failure any syndrome, known or not, and a receive any source.
fn vary(entry: &mut [u8], rng: &mut Rng) {
    /// Leaves out "remote aborted", with which some vendor syndromes mean a page fault.
    const PAST_THE_LAST_SYNDROME: u8 = 0x20;
    edit(last_half(entry), |cqe: &mut Cqe| {
        let is_receive = matches!(
            cqe.op_own.kind(),
            Some(Kind::Send | Kind::SendImmediate | Kind::WriteImmediate)
        );
        if is_error(cqe) {
            let error: ErrorCqe = zerocopy::transmute!(*cqe);
            let (syndrome, vendor_err_synd) = (rng.u8(..PAST_THE_LAST_SYNDROME), rng.u8(..));
            *cqe = zerocopy::transmute!(ErrorCqe {
                syndrome,
                vendor_err_synd,
                ..error
            });
        } else if is_receive && cqe.op_own.scatter() == Some(Scatter::None) {
            (cqe.flags_rqpn, cqe.slid, cqe.ml_path) =
                (rng.u32(..).into(), rng.u16(..).into(), rng.u8(..));
        }
    });
}
