//! Stands in for a paused adapter in benchmarks: writes a successful CQE for a request, and moves
//! no data. It stores straight into the ring, so that it disturbs the CPU's caches little.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ptr::with_exposed_provenance_mut;

use uverbs_abi::ioctl::UHW_IN;
use uverbs_abi::ioctl::method::{create_cq, create_qp};
use uverbs_abi::mlx5::command::{CreateQp, NO_USER_INDEX};
use uverbs_abi::mlx5::cqe::{Cqe, Kind, OpOwn, Scatter};
use uverbs_abi::mlx5::wqe::{BASIC_BLOCK, Control, UNIT};
use uverbs_abi::mthca;
use uverbs_emulator::Model;

use super::paused_efa::PausedEfa;
use super::watch::{Array, Watches};
use super::{Adapter, Command, Excused, adapter};

/// A ring, and how far the adapter has come in it.
#[derive(Debug)]
struct Cursor {
    ring: Array,
    next: u64,
}

impl Cursor {
    fn new(ring: Array) -> Self {
        Self { ring, next: 0 }
    }
}

/// A QP whose queues report to one CQ.
#[derive(Debug)]
struct Qp {
    cq_handle: u64,
    /// What mlx5's CQEs call it, under CQE version 1.
    user_index: u32,
    sends: Cursor,
    receives: Cursor,
}

#[derive(Debug)]
pub(crate) struct Paused {
    model: Model,
    /// Knows where a command puts its rings.
    adapter: Box<dyn Adapter>,
    cqs: HashMap<u64, Cursor>,
    qps: HashMap<u32, Qp>,
    efa: PausedEfa,
}

impl Paused {
    pub(crate) fn new(model: Model) -> Self {
        Self {
            model,
            adapter: adapter(model, Excused("")),
            cqs: HashMap::new(),
            qps: HashMap::new(),
            efa: PausedEfa::default(),
        }
    }

    pub(crate) fn mapped(&mut self, key: u64, address: u64) {
        self.efa.mapped(key, address);
    }

    pub(crate) fn command(&mut self, command: &Command) {
        if self.model == Model::Efa {
            return self.efa.command(command);
        }
        let mut watches = Watches::default();
        self.adapter.command(command, &mut watches);
        let ring = |name| watches.array(command.object(), name).map(Cursor::new);
        if command.method == create_cq::ID {
            self.cqs
                .extend(ring("cq ring").map(|cq| (command.object().1, cq)));
        } else if let (Some(sends), Some(receives)) = (ring("send ring"), ring("receive ring")) {
            let cq_handle = command.handle(create_qp::SEND_CQ_HANDLE);
            let user_index = command.input::<CreateQp>(UHW_IN).uidx % NO_USER_INDEX;
            self.qps.insert(
                command.output(create_qp::RESP_QP_NUM),
                Qp {
                    cq_handle,
                    user_index,
                    sends,
                    receives,
                },
            );
        }
    }

    /// Completes the next send or receive of a QP, if there is such a QP.
    ///
    /// # Safety
    ///
    /// The QP and its CQ still exist, the request was posted, and the CQ has room.
    pub(crate) unsafe fn complete(&mut self, qp_number: u32, is_send: bool) -> Option<()> {
        if self.model == Model::Efa {
            // SAFETY: the caller's promise.
            return unsafe { self.efa.complete(qp_number, is_send) };
        }
        let qp = self.qps.get_mut(&qp_number)?;
        let cq = self.cqs.get_mut(&qp.cq_handle)?;
        let first_wqe = qp.receives.ring.address;
        let queue = if is_send {
            &mut qp.sends
        } else {
            &mut qp.receives
        };
        let (wqe, counter) = (queue.ring.at(queue.next), queue.next);
        let (entry, odd_lap) = (cq.ring.at(cq.next), cq.next / cq.ring.count % 2 == 1);
        queue.next += 1;
        cq.next += 1;

        if self.model != Model::Mlx5 {
            let offset = (wqe - first_wqe) as u32;
            let cqe = match is_send {
                true => mthca::Cqe::sent(qp_number, offset, mthca::Opcode::Write, 0),
                false => mthca::Cqe::received(
                    qp_number,
                    offset,
                    mthca::Arrival::Send,
                    Default::default(),
                ),
            };
            // SAFETY: the caller's promise.
            unsafe { pointer::<mthca::Cqe>(entry).write(cqe) };
            return Some(());
        }
        let (mut kind, mut opcode) = (Kind::Send, 0);
        if is_send {
            // SAFETY: the caller's promise.
            let control = unsafe { pointer::<Control>(wqe).read() };
            queue.next = counter + (control.units() * UNIT).div_ceil(BASIC_BLOCK) as u64;
            (kind, opcode) = (Kind::Requester, control.opcode()? as u8);
        }
        let cqe = Cqe {
            srqn_uidx: qp.user_index.into(),
            sop_drop_qpn: Cqe::opcode_and_qp(opcode, qp_number),
            wqe_counter: (counter as u16).into(),
            op_own: OpOwn::new(kind, Scatter::None, false, odd_lap),
            ..Cqe::default()
        };
        // SAFETY: the caller's promise; an entry of either size ends with these bytes.
        unsafe { pointer::<Cqe>(entry + cq.ring.element).sub(1).write(cqe) };
        Some(())
    }
}

fn pointer<T>(address: u64) -> *mut T {
    with_exposed_provenance_mut(address as usize)
}
