//! What kind of device to emulate.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use uverbs_abi::verbs::Mtu;

use crate::kernel::dialect::Dialect;
use crate::kernel::model::{Features, Profile};
use crate::link::{Attachment, Faults};

/// An adapter that can be emulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Model {
    /// ConnectX-5.
    Mlx5,
    /// InfiniHost, with memory of its own.
    MthcaTavor,
    /// InfiniHost III Ex in its mem-free mode.
    MthcaArbel,
    /// Amazon's Elastic Fabric Adapter.
    Efa,
}

impl Model {
    pub(crate) fn profile(self) -> &'static Profile {
        match self {
            Self::Mlx5 => &super::mlx5::PROFILE,
            Self::MthcaTavor => &super::mthca::TAVOR,
            Self::MthcaArbel => &super::mthca::ARBEL,
            Self::Efa => &super::efa::PROFILE,
        }
    }
}

/// The limits that a device reports and enforces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Protection domains.
    pub max_pd: u32,
    /// Memory regions and windows, together.
    pub max_mr: u32,
    /// Bytes in a region.
    pub max_mr_size: u64,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in a completion queue.
    pub max_cqe: u32,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests in a work queue.
    pub max_qp_wr: u32,
    /// Scatter/gather entries in a request.
    pub max_sge: u32,
    /// Reads and atomics outstanding on a queue pair, in each direction.
    pub max_rd_atomic: u8,
    /// Shared receive queues.
    pub max_srq: u32,
    /// Requests in a shared receive queue.
    pub max_srq_wr: u32,
    /// Scatter entries in such a request.
    pub max_srq_sge: u32,
    /// Address handles.
    pub max_ah: u32,
    /// Multicast groups.
    pub max_mcast_groups: u32,
    /// Queue pairs in a multicast group.
    pub max_mcast_members: u32,
    /// Bytes of device memory.
    pub device_memory: u64,
    /// UAR pages that one context can allocate, each with two BlueFlame registers for QPs.
    pub max_uar_pages: u32,
}

/// The make-up of a device. [`Config::new`] gives a healthy one; the fields depart from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The adapter.
    pub model: Model,
    /// The device's name. By default it is made of the driver's and a serial number.
    pub name: Option<String>,
    /// The link layer and address. The mthca models have InfiniBand only, and an EFA's GID is
    /// made of its RoCE address.
    pub attachment: Attachment,
    /// The port's active MTU, in bytes.
    pub mtu: u32,
    /// A pcap file for the packets that it sends and receives.
    pub capture: Option<PathBuf>,
    /// Its address on the PCI bus, as Linux spells it.
    pub pci_address: Option<String>,
    /// Its NUMA node.
    pub numa_node: Option<u32>,
    /// What goes wrong with its packets at first.
    pub faults: Faults,
    /// The limits.
    pub limits: Limits,
    /// Whether the port starts out active.
    pub port_up: bool,
    /// Puts a port without a cable before the working one, which becomes port 2.
    pub uncabled_first_port: bool,
    /// Lists RoCE GIDs as Linux does: link-local v1 and v2, then the address as v1 and v2. Only
    /// the last reaches anything. Otherwise the first four are all the address as v2.
    pub full_gid_table: bool,
    /// Without this, queue pairs are granted no inline data, and inline requests fail.
    pub inline: bool,
    /// Whether on-demand paging is offered, on a model that has it.
    pub on_demand_paging: bool,
    /// mlx5: without this the driver is one that knows static UARs only.
    pub dynamic_uars: bool,
    /// mlx5: whether the UARs have BlueFlame registers, which need write combining.
    pub blue_flame: bool,
    /// mlx5: the newest CQE version offered, 0 or 1.
    pub cqe_version: u8,
    /// mlx5: the operand sizes that it reports as atomic on the PCI bus, for fetch-and-add, swap and
    /// compare-and-swap. None, as an adapter leaves the factory; its atomics are never the CPU's.
    pub pci_atomics: [u16; 3],
    /// Hands out the number of a destroyed queue pair again at once.
    pub reuse_qp_numbers: bool,
    /// Makes keys and queue numbers repeatable, and so guessable: for comparing two runs. LIDs
    /// become repeatable too, and the device reaches other processes over UDP only.
    pub key_seed: Option<u64>,
    /// EFA: decides the order in which requests start. Without it, they start as they were posted.
    pub reorder_seed: Option<u64>,
    /// Bytes that may be pinned, as under `RLIMIT_MEMLOCK`.
    pub memlock: Option<u64>,
    /// Treats every address outside this range as unmapped, so that any bytes are a safe command.
    pub confinement: Option<Range<u64>>,
}

impl Config {
    /// A healthy device: RoCE at a free loopback address if the model can, else InfiniBand.
    pub fn new(model: Model) -> Self {
        let profile = model.profile();
        Self {
            model,
            name: None,
            attachment: match model {
                Model::Mlx5 | Model::Efa => Attachment::Roce(None),
                Model::MthcaTavor | Model::MthcaArbel => Attachment::InfiniBand,
            },
            mtu: profile.max_mtu,
            capture: None,
            pci_address: None,
            numa_node: None,
            faults: Faults::default(),
            limits: profile.limits,
            port_up: true,
            uncabled_first_port: false,
            full_gid_table: false,
            inline: true,
            on_demand_paging: true,
            dynamic_uars: true,
            blue_flame: true,
            cqe_version: 1,
            pci_atomics: [0; 3],
            reuse_qp_numbers: false,
            key_seed: None,
            reorder_seed: Some(1),
            memlock: None,
            confinement: None,
        }
    }

    /// Refuses what the model can't do.
    pub fn check(&self) -> io::Result<()> {
        let profile = self.model.profile();
        let invalid = |why: String| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        let (mtu, max_mtu) = (self.mtu, profile.max_mtu);
        if mtu > max_mtu || !Mtu::ALL.iter().any(|known| known.bytes() == mtu) {
            return invalid(format!(
                "an MTU of {mtu} is not a power of two from 256 to {max_mtu}"
            ));
        }
        match (self.model, self.attachment == Attachment::InfiniBand) {
            (Model::MthcaTavor | Model::MthcaArbel, false) => {
                invalid(format!("{} adapters have InfiniBand only", profile.driver))
            }
            (Model::Efa, true) => invalid("an EFA has no InfiniBand".into()),
            _ => Ok(()),
        }
    }

    /// Its own name, or else one with the process's next serial number.
    pub fn take_name(&self) -> String {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let driver = self.model.profile().driver;
        let numbered = || format!("{driver}_emu{}", SERIAL.fetch_add(1, Relaxed));
        self.name.clone().unwrap_or_else(numbered)
    }

    /// How many ports it has. The last has the cable.
    pub(crate) fn ports(&self) -> u8 {
        1 + u8::from(self.uncabled_first_port)
    }

    /// The first GID of that port whose packets reach others.
    pub(crate) fn routable_gid_index(&self) -> u8 {
        match self.full_gid_table && self.attachment != Attachment::InfiniBand {
            true => 3,
            false => 0,
        }
    }

    pub(crate) fn dialect(&self) -> &'static Dialect {
        &self.model.profile().dialect
    }

    pub(crate) fn features(&self) -> Features {
        let mut features = self.model.profile().features;
        if !self.on_demand_paging {
            features -= Features::ON_DEMAND_PAGING;
        }
        features
    }
}
