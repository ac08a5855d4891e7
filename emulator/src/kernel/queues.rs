//! What the kernel keeps with each queue, and how the core's events reach a program.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::sync::Arc;

use uverbs_abi::verbs::{EventType, ModifyQp, QpType};

use super::events::Subscriber;
use super::model::Capacity;
use super::{Hca, Kernel};
use crate::hca::{Doorbell, Front, Target};
use crate::link::Path;
use crate::transport::{Data, Operation, SendWork, Status};

/// Tells the open files of a device apart. A doorbell reaches only the queues of its own file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileId(pub u64);

pub(crate) struct KernelCq {
    pub file: FileId,
    pub channel: Subscriber,
    pub events: Subscriber,
    /// Its register, if the program stores to that itself.
    pub watched: Option<Doorbell>,
}

pub(crate) struct KernelSrq {
    pub file: FileId,
    pub events: Subscriber,
    pub max_wr: u32,
    pub max_sge: u32,
}

pub(crate) struct KernelQp {
    pub file: FileId,
    pub kind: QpType,
    pub events: Subscriber,
    pub capacity: Capacity,
    pub signal_all: bool,
    /// Every attribute as it was last set, for queries.
    pub settings: ModifyQp,
    /// The multicast groups joined, each by GID and LID.
    pub groups: BTreeSet<(Ipv6Addr, u16)>,
    /// Counts it among the users of a doorbell register that the driver chose.
    pub _register: Option<Arc<()>>,
    /// Its register, if the program stores to that itself.
    pub watched: Option<Doorbell>,
    /// A receiving XRC queue pair can have many handles. This one, in `file`, gets the events.
    pub first_handle: Option<u32>,
    /// How many more than one there are.
    pub other_handles: u32,
}

impl KernelQp {
    pub(crate) fn new(
        file: FileId,
        kind: QpType,
        events: Subscriber,
        capacity: Capacity,
        signal_all: bool,
    ) -> Self {
        Self {
            file,
            kind,
            events,
            capacity,
            signal_all,
            settings: ModifyQp::default(),
            groups: Default::default(),
            _register: None,
            watched: None,
            first_handle: None,
            other_handles: 0,
        }
    }
}

impl Hca {
    /// The file through which a queue was made.
    pub(crate) fn owner(&self, target: Target) -> Option<FileId> {
        match target {
            Target::Completion(number) => self.cqs.get(&number).map(|cq| cq.front.file),
            Target::Work(number) => match self.qps.get(&number) {
                Some(qp) => Some(qp.front.file),
                None => self.srqs.get(&number).map(|srq| srq.front.file),
            },
        }
    }
}

impl Front for Kernel {
    type Cq = KernelCq;
    type Srq = KernelSrq;
    type Qp = KernelQp;

    fn notify(&mut self, _: u32, cq: &mut KernelCq) {
        cq.channel.notify();
    }

    fn raise_on_cq(&mut self, _: u32, cq: &mut KernelCq, event: EventType) {
        cq.events.raise(event);
    }

    fn raise_on_srq(&mut self, _: u32, srq: &mut KernelSrq, event: EventType) {
        srq.events.raise(event);
    }

    fn raise_on_qp(&mut self, _: u32, qp: &mut KernelQp, event: EventType) {
        if event != EventType::SqDrained || qp.settings.en_sqd_async_notify != 0 {
            qp.events.raise(event);
        }
    }

    fn screen(&mut self, qp: &KernelQp, work: &mut SendWork) {
        if !self.config.inline
            && matches!(&work.data, Data::Inline(bytes) | Data::Mixed(bytes, _) if !bytes.is_empty())
        {
            work.operation = Operation::Invalid(Status::LocalQpOperation);
        }
        if qp.settings.port_num != self.ports.cabled
            && let Some(datagram) = &mut work.datagram
        {
            datagram.path = Path::default();
        }
    }
}
