//! The in-process front: it plays Linux's uverbs core and the adapter's driver.
//!
//! ```text
//! device, file  what a program holds
//! uverbs        the uverbs core: attributes, handles, use counts, QP transitions
//! mlx5, mthca,  each driver's checks, which end in a queue context for the core
//! efa
//! watcher       doorbells that a program stores itself
//! host, bus     the process's memory
//! cm            the connection manager
//! files         /dev/infiniband and sysfs
//! ```
//!
//! All the state of a device lies under the one lock of its [`Node`](crate::link::Node).

mod bus;
pub mod cm;
pub(crate) mod config;
pub(crate) mod device;
mod dialect;
mod direct;
mod efa;
pub(crate) mod events;
pub(crate) mod file;
pub mod files;
mod host;
mod interface;
mod memlock;
mod mlx5;
mod model;
mod mthca;
mod ports;
mod queues;
mod uverbs;
mod watcher;

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv6Addr;
use std::sync::Arc;

use events::{EventQueue, async_event};
use host::Host;
use ports::Ports;
use queues::FileId;
use uverbs_abi::verbs::EventType;

use crate::hca::{self, Numbers};
use crate::link::PortAddress;
use crate::memory::{KeyEntry, Memory, Region};
use crate::transport::Transport;
use crate::{AnswerFilter, Call, Config, Counters, Errno, Result};

/// An adapter behind this front.
pub(crate) type Hca = hca::Hca<Kernel>;

/// What the kernel keeps of a device for all its files together.
pub(crate) struct Kernel {
    pub config: Config,
    pub node_guid: u64,
    pub ports: Ports,
    pub host: Host,
    pub pd_numbers: Numbers,
    pub cq_numbers: Numbers,
    /// Of queue pairs and shared receive queues together: Tavor rings both through one register.
    pub queue_numbers: Numbers,
    /// The number of members of each multicast group.
    pub groups: HashMap<Ipv6Addr, u32>,
    pub xrcds: BTreeMap<u32, uverbs::Xrcd>,
    pub address_handles: u32,
    pub device_memory: u64,
    /// The descriptors that get the events of ports and of the whole device.
    pub listeners: Vec<(FileId, Arc<EventQueue>)>,
    pub counters: Counters,
    /// For each kind of call: how many are still to succeed, and how the next one fails.
    pub failures: HashMap<Call, (u64, Errno)>,
    pub answer_filter: Option<AnswerFilter>,
    pub removed: bool,
    files_opened: u64,
}

impl Kernel {
    /// Makes the adapter at `address`, with this front.
    fn plug_in(config: Config, mut host: Host, address: PortAddress) -> Hca {
        let (limits, ports) = (config.limits, Ports::new(&config, address));
        let has_null_key = config.features().contains(model::Features::NULL_KEY);
        let keys = limits.max_mr.saturating_add(has_null_key.into());
        let mut memory = Memory::new(host.bus.clone(), keys, config.key_seed);
        memory.keys.restrict(config.dialect().key_mask);
        if has_null_key {
            host.null_key = memory.keys.insert(KeyEntry::Region(Region::null())).ok();
        }
        let queues = limits.max_qp.saturating_add(limits.max_srq);
        let kernel = Self {
            node_guid: ports.guid(),
            ports,
            host,
            pd_numbers: Numbers::new(limits.max_pd, true, None),
            cq_numbers: Numbers::new(limits.max_cq, true, None),
            queue_numbers: Numbers::new(queues, config.reuse_qp_numbers, config.key_seed),
            groups: HashMap::new(),
            xrcds: BTreeMap::new(),
            address_handles: 0,
            device_memory: 0,
            listeners: Vec::new(),
            counters: Counters::default(),
            failures: HashMap::new(),
            answer_filter: None,
            removed: false,
            files_opened: 0,
            config,
        };
        Hca::new(kernel, memory)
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

    fn broadcast(&self, event: EventType, element: u64) {
        for (_, queue) in &self.listeners {
            queue.post(&async_event(event, element));
        }
    }
}

impl Hca {
    /// Destroys every object, as Linux does when a device goes from under open files.
    pub(crate) fn remove(&mut self, transport: &mut Transport) {
        let kernel = &mut self.front;
        if std::mem::replace(&mut kernel.removed, true) {
            return;
        }
        self.qps.drain().for_each(|(qp, _)| transport.destroy(qp));
        transport.set_port_down(true);
        self.srqs.clear();
        self.cqs
            .drain()
            .for_each(|(_, cq)| cq.front.channel.hang_up());
        self.memory.keys.clear();
        kernel.counters.objects = 0;
        kernel.broadcast(EventType::DeviceFatal, 0);
        kernel
            .listeners
            .drain(..)
            .for_each(|(_, queue)| queue.hang_up());
    }
}
