//! A device as its user holds it: identity, counters, and the means to make it misbehave.

use std::io;
use std::sync::Arc;

use crate::link::{self, Faults, PortAddress};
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// [`File::ioctl`].
    Command,
    /// [`File::mmap`].
    Mmap,
}

/// An emulated adapter with its driver. Clones are the same device.
///
/// A forked child that uses an inherited `Device` gets a new adapter of the same make.
#[derive(Clone, Debug)]
pub struct Device(Arc<(Config, Identity)>);

impl Device {
    /// Plugs in a device.
    pub fn new(_config: Config) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// What it was made from.
    pub fn config(&self) -> &Config {
        &self.0.0
    }

    /// What discovery would tell of it.
    pub fn identity(&self) -> &Identity {
        &self.0.1
    }

    /// The LID and GID of its working port.
    pub fn address(&self) -> Result<PortAddress, Errno> {
        Err(Errno::NOSYS)
    }

    /// Opens it.
    pub fn open(&self) -> Result<File, Errno> {
        Ok(File)
    }

    /// Its counters.
    pub fn counters(&self) -> Counters {
        Counters::default()
    }

    /// Replaces the faults of the packets that it sends.
    pub fn set_faults(&self, _faults: Faults) {}

    /// Pulls or plugs the cable, with the event that this brings.
    pub fn set_port_up(&self, _up: bool) {}

    /// Holds back all send requests not yet begun, or lets them go.
    pub fn set_paused(&self, _paused: bool) {}

    /// Lets `after` calls succeed, then fails one with `errno`, before it has any effect.
    pub fn fail(&self, _call: Call, _after: u64, _errno: Errno) {}

    /// Withdraws the failures that have not yet happened. Returns whether there were any.
    pub fn cancel_failures(&self) -> bool {
        false
    }

    /// Unplugs it: a fatal event, no more completions, and `EIO` from every command.
    pub fn remove(&self) {}

    /// Whether it has been unplugged.
    pub fn is_removed(&self) -> bool {
        false
    }
}
