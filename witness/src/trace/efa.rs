//! EFA's part of the trace. Its rings are the driver's, so their places come with their mappings.

use std::collections::HashMap;

use uverbs_abi::efa::command::{
    AllocContext, CreateCq, CreateCqResponse, CreateQp, CreateQpResponse,
};
use uverbs_abi::efa::io::{RxDescriptor, TxMeta, WQE_SIZE};
use uverbs_abi::ioctl::method::{create_cq, create_qp, get_context};
use uverbs_abi::ioctl::{UHW_IN, UHW_OUT};
use uverbs_abi::verbs::QpCap;

use super::command::ObjectId;
use super::watch::{Watch, Watches, edit};
use super::{Adapter, Command, Excused};

/// A ring, by the mmap key of its pages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ring {
    pub(super) key: u64,
    pub(super) offset: u64,
    pub(super) count: u32,
    pub(super) element: usize,
}

/// The send ring and the receive ring of the QP that `command` made.
pub(super) fn work_rings(command: &Command) -> [Ring; 2] {
    let (asked, made): (CreateQp, CreateQpResponse) =
        (command.input(UHW_IN), command.output(UHW_OUT));
    let ring = |key, offset: u32, bytes: u32, element: usize| Ring {
        key,
        offset: offset.into(),
        count: bytes / element as u32,
        element,
    };
    let descriptor = size_of::<RxDescriptor>();
    [
        ring(
            made.llq_desc_mmap_key,
            made.llq_desc_offset,
            asked.sq_ring_size,
            WQE_SIZE,
        ),
        ring(made.rq_mmap_key, 0, asked.rq_ring_size, descriptor),
    ]
}

/// The first sub-CQ of the CQ that `command` made.
pub(super) fn completion_ring(command: &Command) -> Ring {
    Ring {
        key: command.output::<CreateCqResponse>(UHW_OUT).q_mmap_key,
        offset: 0,
        count: command.output(create_cq::RESP_CQE),
        element: command.input::<CreateCq>(UHW_IN).cq_entry_size as usize,
    }
}

#[derive(Debug)]
pub(super) struct Efa {
    excused: Excused,
    unmapped: HashMap<u64, (ObjectId, Ring)>,
}

impl Efa {
    pub(super) fn new(excused: Excused) -> Self {
        let unmapped = HashMap::new();
        Self { excused, unmapped }
    }
}

impl Adapter for Efa {
    fn command(&mut self, command: &Command, _: &mut Watches) -> Option<String> {
        Some(match command.method {
            get_context::ID => format!("{:?}", command.input::<AllocContext>(UHW_IN)),
            create_cq::ID => {
                let entries: u32 = command.input(create_cq::CQE);
                format!("{entries} {:?}", command.input::<CreateCq>(UHW_IN))
            }
            create_qp::ID => {
                let rings = work_rings(command).map(|ring| (ring.key, (command.object(), ring)));
                self.unmapped.extend(rings);
                // Newer libraries send more fields, which must then be zero.
                let (private, later): (CreateQp, [u64; 4]) =
                    (command.input(UHW_IN), command.input(UHW_IN));
                let kind: u64 = command.input(create_qp::TYPE);
                let capacity: QpCap = command.input(create_qp::CAP);
                let signals_all = command.signals_all();
                format!(
                    "{kind} {signals_all} {capacity:?} {private:?} {:?}",
                    &later[2..]
                )
            }
            _ => return None,
        })
    }

    fn mapped(&mut self, key: u64, address: u64, watches: &mut Watches) {
        let Some((object, ring)) = self.unmapped.remove(&key) else {
            return;
        };
        let excused = self.excused;
        let watch = |name| Watch::new(name, address + ring.offset, ring.count, ring.element);
        let watch = match ring.element {
            WQE_SIZE => watch("send ring").blanking(move |wqe| {
                edit(wqe, |meta: &mut TxMeta| {
                    excused.blank("request-ids", &mut meta.req_id)
                });
            }),
            _ => watch("receive ring").blanking(move |wqe| {
                edit(wqe, |sge: &mut RxDescriptor| {
                    excused.blank("request-ids", &mut sge.req_id)
                });
            }),
        };
        watches.add(object, watch);
    }
}
