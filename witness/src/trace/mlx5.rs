//! mlx5's part of the trace.

use fastrand::Rng;
use uverbs_abi::ioctl::UHW_IN;
use uverbs_abi::ioctl::method::{create_cq, create_qp, create_srq, get_context, invoke_write};
use uverbs_abi::mlx5::command::{AllocContext, CreateCq, CreateQp, CreateSrq, ResizeCq};
use uverbs_abi::mlx5::cqe::{Cqe, ErrorCqe, Kind, Scatter};
use uverbs_abi::mlx5::doorbell::{CqRecord, QpRecord, SrqRecord};
use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, UNIT};
use uverbs_abi::verbs::{self, WriteOpcode};

use super::watch::{Watch, Watches, edit};
use super::{Adapter, Command, Excused};

#[derive(Debug)]
pub(super) struct Mlx5 {
    excused: Excused,
}

impl Mlx5 {
    pub(super) fn new(excused: Excused) -> Self {
        Self { excused }
    }
}

impl Adapter for Mlx5 {
    fn command(&mut self, command: &Command, watches: &mut Watches) -> Option<String> {
        let mut watch = |watch| watches.add(command.object(), watch);
        let text = match (command.method, command.write_opcode()) {
            (get_context::ID, _) => format!("{:?}", command.input::<AllocContext>(UHW_IN)),
            (create_cq::ID, _) => {
                let data: CreateCq = command.input(UHW_IN);
                let entries = command.input(create_cq::CQE);
                watch(cq_ring(data.buf_addr, entries, data.cqe_size as usize));
                watch(Watch::new(
                    "cq record",
                    data.db_addr,
                    1,
                    size_of::<CqRecord>(),
                ));
                format!(
                    "{:?} of {entries}",
                    CreateCq {
                        buf_addr: 0,
                        db_addr: 0,
                        ..data
                    }
                )
            }
            (_, Some(WriteOpcode::ResizeCq)) => {
                let data: ResizeCq = command.input(UHW_IN);
                let entries = command.input::<verbs::ResizeCq>(invoke_write::CORE_IN).cqe;
                watch(cq_ring(data.buf_addr, entries, data.cqe_size.into()));
                format!(
                    "{:?} of {entries}",
                    ResizeCq {
                        buf_addr: 0,
                        ..data
                    }
                )
            }
            (create_qp::ID, _) => {
                let data: CreateQp = command.input(UHW_IN);
                let send_ring = data.buf_addr + (u64::from(data.rq_wqe_count) << data.rq_wqe_shift);
                watch(Watch::new(
                    "receive ring",
                    data.buf_addr,
                    data.rq_wqe_count,
                    1 << data.rq_wqe_shift,
                ));
                watch(Watch::new(
                    "send ring",
                    send_ring,
                    data.sq_wqe_count,
                    BASIC_BLOCK,
                ));
                watch(Watch::new(
                    "qp record",
                    data.db_addr,
                    1,
                    size_of::<QpRecord>(),
                ));
                format!(
                    "{:?}",
                    CreateQp {
                        buf_addr: 0,
                        db_addr: 0,
                        ..data
                    }
                )
            }
            (create_srq::ID, _) => {
                let data: CreateSrq = command.input(UHW_IN);
                let (depth, entries): (u32, u32) = (
                    command.input(create_srq::MAX_WR),
                    command.input(create_srq::MAX_SGE),
                );
                let stride = (UNIT * (1 + entries.max(1) as usize)).next_power_of_two();
                let relinking = self.excused.has("srq-relinking");
                let ring = Watch::new(
                    "shared ring",
                    data.buf_addr,
                    (depth + 1).next_power_of_two(),
                    stride,
                );
                watch(ring.blanking(move |wqe| {
                    if relinking {
                        wqe[..UNIT].fill(0);
                    }
                }));
                watch(Watch::new(
                    "shared record",
                    data.db_addr,
                    1,
                    size_of::<SrqRecord>(),
                ));
                format!(
                    "{:?} of {depth} by {entries}",
                    CreateSrq {
                        buf_addr: 0,
                        db_addr: 0,
                        ..data
                    }
                )
            }
            _ => return None,
        };
        Some(format!("{text}, {}", command.private_sizes()))
    }
}

fn cq_ring(address: u64, capacity: u32, entry_size: usize) -> Watch {
    let ring = Watch::new("cq ring", address, capacity + 1, entry_size).varying(vary);
    // The two runs don't share a clock.
    ring.blanking(|entry| {
        edit(last_half(entry), |cqe: &mut Cqe| {
            if !is_error(cqe) {
                cqe.timestamp = 0.into()
            }
        })
    })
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
