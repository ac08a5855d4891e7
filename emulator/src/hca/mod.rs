//! The state of one device. All of it lies under the one lock of its [`Node`](crate::link::Node).

mod numbers;
mod ports;
mod queues;
mod traffic;

use std::collections::HashMap;
use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;

use numbers::Numbers;
pub(crate) use numbers::table_size;
use ports::Ports;
pub(crate) use ports::{GID_SLOTS, mac_address};
pub(crate) use queues::{Cq, FileId, Qp, Srq};
use uverbs_abi::verbs::EventType;

use crate::events::{EventQueue, async_event};
use crate::link::PortAddress;
use crate::memory::Memory;
use crate::model::{Doorbell, Target};
use crate::transport::Transport;
use crate::{AnswerFilter, Call, Config, Counters, Errno, Result};

/// A host channel adapter, with what its kernel driver keeps for all files together.
pub(crate) struct Hca {
    pub config: Config,
    pub node_guid: u64,
    pub ports: Ports,
    pub memory: Memory,
    pub pd_numbers: Numbers,
    pub cq_numbers: Numbers,
    /// Of queue pairs and shared receive queues together: Tavor rings both through one register.
    pub queue_numbers: Numbers,
    pub cqs: HashMap<u32, Cq>,
    pub srqs: HashMap<u32, Srq>,
    pub qps: HashMap<u32, Qp>,
    /// The number of members of each multicast group.
    pub groups: HashMap<Ipv6Addr, u32>,
    pub address_handles: u32,
    pub device_memory: u64,
    /// The descriptors that get the events of ports and of the whole device.
    pub listeners: Vec<(FileId, Arc<EventQueue>)>,
    pub counters: Counters,
    /// For each kind of call: how many are still to succeed, and how the next one fails.
    pub failures: HashMap<Call, (u64, Errno)>,
    pub answer_filter: Option<AnswerFilter>,
    pub removed: bool,
    paused: bool,
    files_opened: u64,
}

impl Hca {
    pub(crate) fn new(config: Config, memory: Memory, address: PortAddress) -> Self {
        let (limits, ports) = (config.limits, Ports::new(&config, address));
        let queues = limits.max_qp.saturating_add(limits.max_srq);
        Self {
            node_guid: ports.guid(),
            ports,
            memory,
            pd_numbers: Numbers::new(limits.max_pd, true, None),
            cq_numbers: Numbers::new(limits.max_cq, true, None),
            queue_numbers: Numbers::new(queues, config.reuse_qp_numbers, config.key_seed),
            cqs: HashMap::new(),
            srqs: HashMap::new(),
            qps: HashMap::new(),
            groups: HashMap::new(),
            address_handles: 0,
            device_memory: 0,
            listeners: Vec::new(),
            counters: Counters::default(),
            failures: HashMap::new(),
            answer_filter: None,
            removed: false,
            paused: false,
            files_opened: 0,
            config,
        }
    }

    pub(crate) fn open(&mut self) -> Result<FileId> {
        if self.removed {
            return Err(Errno::IO);
        }
        self.files_opened += 1;
        self.counters.files += 1;
        Ok(FileId(self.files_opened))
    }

    /// Counts a call, and fails it if the device is gone or its turn to fail has come.
    pub(crate) fn admit(&mut self, call: Call) -> Result<()> {
        match call {
            Call::Command => self.counters.commands += 1,
            Call::Mmap => self.counters.mmaps += 1,
        }
        if self.removed {
            return Err(Errno::IO);
        }
        match self.failures.remove(&call) {
            Some((0, errno)) => return Err(errno),
            Some((left, errno)) => self.failures.insert(call, (left - 1, errno)),
            None => None,
        };
        Ok(())
    }

    pub(crate) fn ring(
        &mut self,
        transport: &mut Transport,
        file: FileId,
        target: Target,
        doorbell: Doorbell,
    ) {
        let memory = &mut self.memory;
        match target {
            Target::Completion(number) => {
                if let Some(cq) = self.cqs.get_mut(&number).filter(|cq| cq.file == file)
                    && let Some(arm) = cq.ring.doorbell(memory, doorbell)
                {
                    cq.arm(arm);
                }
            }
            Target::Work(number) => {
                if let Some(qp) = self.qps.get_mut(&number).filter(|qp| qp.file == file) {
                    qp.rings.doorbell(memory, doorbell);
                    transport.ring(number);
                } else if let Some(srq) = self.srqs.get_mut(&number).filter(|srq| srq.file == file)
                {
                    srq.ring.doorbell(memory, doorbell);
                }
            }
        }
    }

    pub(crate) fn set_paused(&mut self, transport: &mut Transport, paused: bool) {
        self.paused = paused;
        if !paused {
            self.qps.keys().for_each(|&qp| transport.ring(qp));
        }
    }

    pub(crate) fn set_port_up(&mut self, transport: &mut Transport, up: bool) {
        if self.removed || up == self.ports.is_up {
            return;
        }
        self.ports.is_up = up;
        transport.set_port_down(!up);
        let event = if up {
            EventType::PortActive
        } else {
            EventType::PortErr
        };
        self.broadcast(event, self.ports.cabled.into());
    }

    /// Destroys every object, as Linux does when a device goes from under open files.
    pub(crate) fn remove(&mut self, transport: &mut Transport) {
        if std::mem::replace(&mut self.removed, true) {
            return;
        }
        self.qps.drain().for_each(|(qp, _)| transport.destroy(qp));
        transport.set_port_down(true);
        self.srqs.clear();
        self.cqs.drain().for_each(|(_, cq)| cq.channel.hang_up());
        self.memory.keys.clear();
        self.counters.objects = 0;
        self.broadcast(EventType::DeviceFatal, 0);
        self.listeners
            .drain(..)
            .for_each(|(_, queue)| queue.hang_up());
    }

    fn broadcast(&self, event: EventType, element: u64) {
        for (_, queue) in &self.listeners {
            queue.post(&async_event(event, element));
        }
    }
}

impl fmt::Debug for Hca {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut hca = f.debug_struct("Hca");
        hca.field("counters", &self.counters)
            .finish_non_exhaustive()
    }
}
