//! What kind of device to emulate.

use std::ops::Range;
use std::path::PathBuf;

use crate::kernel::model::{Features, Profile};
use crate::link::Attachment;

/// An adapter that can be emulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Model {
    /// ConnectX-5.
    Mlx5,
    /// InfiniHost, with memory of its own.
    MthcaTavor,
    /// InfiniHost III Ex in its mem-free mode.
    MthcaArbel,
}

impl Model {
    pub(crate) fn profile(self) -> &'static Profile {
        match self {
            Self::Mlx5 => &super::mlx5::PROFILE,
            Self::MthcaTavor => &super::mthca::TAVOR,
            Self::MthcaArbel => &super::mthca::ARBEL,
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The adapter.
    pub model: Model,
    /// The device's name. By default it is made of the driver's and a serial number.
    pub name: Option<String>,
    /// The link layer and address. The mthca models have InfiniBand only.
    pub attachment: Attachment,
    /// The port's active MTU, in bytes.
    pub mtu: u32,
    /// A pcap file for the packets that it sends and receives.
    pub capture: Option<PathBuf>,
    /// The limits.
    pub limits: Limits,
    /// Whether the port starts out active.
    pub port_up: bool,
    /// Puts a port without a cable before the working one, which becomes port 2.
    pub uncabled_first_port: bool,
    /// Lists RoCE GIDs as Linux does: link-local v1 and v2, then the address as v1 and v2. Only
    /// the last reaches anything. Otherwise it is the only one.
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
    /// Hands out the number of a destroyed queue pair again at once.
    pub reuse_qp_numbers: bool,
    /// Makes keys and queue numbers repeatable, and so guessable: for comparing two runs. LIDs
    /// become repeatable too, and the device reaches other processes over UDP only.
    pub key_seed: Option<u64>,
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
                Model::Mlx5 => Attachment::Roce(None),
                Model::MthcaTavor | Model::MthcaArbel => Attachment::InfiniBand,
            },
            mtu: profile.max_mtu,
            capture: None,
            limits: profile.limits,
            port_up: true,
            uncabled_first_port: false,
            full_gid_table: false,
            inline: true,
            on_demand_paging: true,
            dynamic_uars: true,
            blue_flame: true,
            cqe_version: 1,
            reuse_qp_numbers: false,
            key_seed: None,
            memlock: None,
            confinement: None,
        }
    }

    pub(crate) fn features(&self) -> Features {
        let mut features = self.model.profile().features;
        if !self.on_demand_paging {
            features -= Features::ON_DEMAND_PAGING;
        }
        features
    }
}
