//! Stands in for a paused EFA in benchmarks, as [`Paused`](super::Paused) does for the others.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ptr::with_exposed_provenance_mut;

use uverbs_abi::efa::command::CreateQpResponse;
use uverbs_abi::efa::io::{Cqe, Operation, Queue, RxDescriptor, TxMeta};
use uverbs_abi::ioctl::UHW_OUT;
use uverbs_abi::ioctl::method::{create_cq, create_qp};

use super::Command;
use super::efa::{Ring, completion_ring, work_rings};

/// A work queue, whose receives have one SGE each.
#[derive(Debug)]
struct WorkQueue {
    ring: Ring,
    completed: u32,
    cq_handle: u64,
    sub_cq: u16,
}

#[derive(Debug, Default)]
pub(super) struct PausedEfa {
    /// The address of each mmap key.
    mappings: HashMap<u64, u64>,
    /// With the CQEs written to each sub-CQ.
    cqs: HashMap<u64, (Ring, HashMap<u16, u32>)>,
    /// By QP number, and whether it is the send queue.
    queues: HashMap<(u32, bool), WorkQueue>,
}

impl PausedEfa {
    pub(super) fn command(&mut self, command: &Command) {
        if command.method == create_cq::ID {
            let cq = (completion_ring(command), HashMap::new());
            self.cqs.insert(command.object().1, cq);
        } else if command.method == create_qp::ID {
            let made: CreateQpResponse = command.output(UHW_OUT);
            let [sends, receives] = work_rings(command);
            for (is_send, ring, cq, sub_cq) in [
                (true, sends, create_qp::SEND_CQ_HANDLE, made.send_sub_cq_idx),
                (
                    false,
                    receives,
                    create_qp::RECV_CQ_HANDLE,
                    made.recv_sub_cq_idx,
                ),
            ] {
                let queue = WorkQueue {
                    ring,
                    completed: 0,
                    cq_handle: command.handle(cq),
                    sub_cq,
                };
                let number = command.output(create_qp::RESP_QP_NUM);
                self.queues.insert((number, is_send), queue);
            }
        }
    }

    pub(super) fn mapped(&mut self, key: u64, address: u64) {
        self.mappings.insert(key, address);
    }

    /// # Safety
    ///
    /// As for [`Paused::complete`](super::Paused::complete).
    pub(super) unsafe fn complete(&mut self, qp_number: u32, is_send: bool) -> Option<()> {
        let queue = self.queues.get_mut(&(qp_number, is_send))?;
        let (cq, produced) = self.cqs.get_mut(&queue.cq_handle)?;
        let produced = produced.entry(queue.sub_cq).or_default();
        let at = |ring: &Ring, index: u32| {
            let start = self.mappings.get(&ring.key)? + ring.offset;
            let address = start as usize + index as usize * ring.element;
            Some(with_exposed_provenance_mut::<u8>(address))
        };
        let wqe = at(&queue.ring, queue.completed % queue.ring.count)?;
        let entry = at(
            cq,
            u32::from(queue.sub_cq) * cq.count + *produced % cq.count,
        )?;
        let phase = u8::from(*produced & cq.count == 0);
        queue.completed += 1;
        *produced += 1;

        // SAFETY: the caller's promise; the rings are mapped for reading and writing.
        unsafe {
            let (queue, req_id) = match is_send {
                true => (Queue::Send, wqe.cast::<TxMeta>().read().req_id),
                false => (Queue::Receive, wqe.cast::<RxDescriptor>().read().req_id),
            };
            entry.cast::<Cqe>().write(Cqe {
                req_id,
                flags: Cqe::flags_of(queue, Operation::Send) | phase,
                qp_num: qp_number as u16,
                ..Cqe::default()
            });
        }
        Some(())
    }
}
