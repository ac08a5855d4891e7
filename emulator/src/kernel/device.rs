//! A device as its user holds it: identity, counters, and the means to make it misbehave.

use std::io;
use std::sync::Arc;

use once_cell::race::OnceBox;
use uverbs_abi::verbs::{GidEntry, QueryPortResp};

use crate::kernel::host::Host;
use crate::kernel::{Hca, Kernel};
use crate::link::{self, Faults, Node, PortAddress, PortConfig};
use crate::memory::errno;
use crate::transport::Transport;
use crate::{Config, Errno, File, Result};

/// What discovery would tell of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its name.
    pub name: String,
    /// Its node GUID, in host order.
    pub node_guid: u64,
    /// The name of its kernel driver.
    pub driver: &'static str,
    /// That driver's `rdma_driver_id`.
    pub driver_id: u32,
    /// The version of that driver's private data.
    pub abi_version: u32,
    /// Its PCI vendor.
    pub pci_vendor: u16,
    /// Its PCI device.
    pub pci_device: u16,
    /// Its firmware's major, minor and subminor version.
    pub firmware: [u16; 3],
    /// How many ports it has.
    pub ports: u8,
}

/// What a device has done, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Commands submitted.
    pub commands: u64,
    /// Mappings asked for.
    pub mmaps: u64,
    /// Doorbells rung.
    pub doorbells: u64,
    /// Pages of on-demand regions that traffic found absent.
    pub page_faults: u64,
    /// Open files.
    pub files: u64,
    /// Objects that have a handle.
    pub objects: u64,
    /// The memory regions among them.
    pub regions: u64,
    /// Bytes that count against the memlock limit.
    pub pinned_bytes: u64,
    /// Packets.
    pub packets: link::Counters,
}

/// A kind of call that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// [`File::ioctl`].
    Command,
    /// [`File::mmap`].
    Mmap,
}

/// Changes each output of a command before the caller gets it.
pub type AnswerFilter = Arc<dyn Fn(&mut [u8]) + Send + Sync>;

/// The adapter of one process, and the place where a child of that process puts its own.
#[derive(Debug)]
struct Instance {
    process: u32,
    node: Arc<Node<Hca>>,
    /// Set without a lock, since a child can't take one that it inherited.
    forked: OnceBox<Instance>,
}

impl Instance {
    fn new(config: &Config) -> io::Result<Self> {
        let host = Host::new(config)?;
        let hca = |address| Kernel::plug_in(config.clone(), host, address);
        let port = PortConfig {
            attachment: config.attachment,
            mtu: config.mtu,
            capture: config.capture.clone(),
            isolated: config.key_seed.is_some(),
        };
        let node = Node::with_config(&port, hca)?;
        let down = !config.port_up;
        let started = node.with(|_, transport| transport.set_port_down(down));
        started.map_err(Errno::from)?;
        node.set_faults(config.faults).map_err(Errno::from)?;
        Ok(Self {
            process: std::process::id(),
            node: Arc::new(node),
            forked: OnceBox::new(),
        })
    }
}

#[derive(Debug)]
struct Shared {
    config: Config,
    identity: Identity,
    first: Instance,
}

/// An emulated adapter with its driver. Clones are the same device.
///
/// A forked child that uses an inherited `Device` gets a new adapter of the same make.
#[derive(Clone, Debug)]
pub struct Device(Arc<Shared>);

impl Device {
    /// Plugs in a device.
    pub fn new(config: Config) -> io::Result<Self> {
        config.check()?;
        let profile = config.model.profile();
        let first = Instance::new(&config)?;
        let ports = first
            .node
            .with(|hca, _| (hca.front.node_guid, hca.front.ports.cabled));
        let (node_guid, ports) = ports.map_err(Errno::from)?;
        let identity = Identity {
            name: config.take_name(),
            node_guid,
            driver: profile.driver,
            driver_id: profile.driver_id,
            abi_version: profile.abi_version,
            pci_vendor: profile.pci_vendor,
            pci_device: profile.pci_device,
            firmware: profile.firmware,
            ports,
        };
        Ok(Self(Arc::new(Shared {
            config,
            identity,
            first,
        })))
    }

    /// This process's adapter. Only a forked child, which must make its own, can fail to have one.
    fn node(&self) -> Result<&Arc<Node<Hca>>> {
        let mut instance = &self.0.first;
        while instance.process != std::process::id() {
            let new = || Instance::new(&self.0.config).map(Box::new).map_err(errno);
            instance = instance.forked.get_or_try_init(new)?;
        }
        Ok(&instance.node)
    }

    /// Runs `action`, unless there is no adapter for it to act on.
    fn with<R: Default>(&self, action: impl FnOnce(&mut Hca, &mut Transport) -> R) -> R {
        let outcome = self.node().ok().and_then(|node| node.with(action).ok());
        outcome.unwrap_or_default()
    }

    /// What it was made from.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// What discovery would tell of it.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The LID and GID of its working port.
    pub fn address(&self) -> Result<PortAddress, Errno> {
        Ok(self.node()?.address())
    }

    pub(super) fn port(&self, port: u8) -> Option<QueryPortResp> {
        self.with(|hca, _| Some(hca.front.describe_port(port).ok()?.legacy_resp))
    }

    pub(super) fn gid(&self, port: u8, index: u32) -> Option<GidEntry> {
        self.with(|hca, _| hca.front.ports.gid(port, index).ok())
    }

    pub(super) fn catch_up(&self) {
        let _ = self.node().map(|node| node.catch_up());
    }

    /// Opens it.
    pub fn open(&self) -> Result<File, Errno> {
        let node = self.node()?;
        let id = node.with(|hca, _| hca.front.open())??;
        Ok(File::new(Arc::clone(node), id))
    }

    /// Its counters.
    pub fn counters(&self) -> Counters {
        let packets = self.node().ok().and_then(|node| node.counters().ok());
        self.with(|hca, _| Counters {
            page_faults: hca.memory.page_faults,
            regions: hca.memory.keys.regions() as u64,
            pinned_bytes: hca.front.host.pinned_bytes(),
            packets: packets.unwrap_or_default(),
            ..hca.front.counters
        })
    }

    /// Replaces the faults of the packets that it sends.
    pub fn set_faults(&self, faults: Faults) {
        // The node is this process's own, so it doesn't refuse.
        let _ = self.node().map(|node| node.set_faults(faults));
    }

    /// Pulls or plugs the cable, with the event that this brings.
    pub fn set_port_up(&self, up: bool) {
        self.with(|hca, transport| hca.front.set_port_up(transport, up));
    }

    /// Holds back all send requests not yet begun, or lets them go. Flushing goes on.
    pub fn set_paused(&self, paused: bool) {
        self.with(|hca, transport| hca.set_paused(transport, paused));
    }

    /// Lets `after` calls succeed, then fails one with `errno`, before it has any effect.
    pub fn fail(&self, call: Call, after: u64, errno: Errno) {
        self.with(|hca, _| hca.front.failures.insert(call, (after, errno)));
    }

    /// Withdraws the failures that have not yet happened. Returns whether there were any.
    pub fn cancel_failures(&self) -> bool {
        self.with(|hca, _| hca.front.failures.drain().count() != 0)
    }

    /// Falsifies its answers, all but those that hold a descriptor, to try a caller's checks.
    pub fn set_answer_filter(&self, filter: Option<AnswerFilter>) {
        self.with(|hca, _| hca.front.answer_filter = filter);
    }

    /// Unplugs it: a fatal event, no more completions, and `EIO` from every command.
    pub fn remove(&self) {
        self.with(Hca::remove);
        super::cm::remove_device(self);
    }

    /// Whether it has been unplugged.
    pub fn is_removed(&self) -> bool {
        self.with(|hca, _| hca.front.removed)
    }
}
