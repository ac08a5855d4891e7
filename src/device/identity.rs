//! A device that has been found: what it is, where it sits, and which provider drives it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use uverbs_abi::DriverId;
use uverbs_providers::{AnyProvider, OpenRequest};

use super::Context;
use crate::sys::{Channel, KernelDevice, sysfs};
use crate::{Error, ErrorKind, Result};

/// The 64-bit name that its maker gave an adapter. It prints as `0002:c903:0001:0203`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub(super) u64);

impl From<u64> for Guid {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Guid> for u64 {
    fn from(guid: Guid) -> Self {
        guid.0
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = [48, 32, 16, 0].map(|shift| format!("{:04x}", (self.0 >> shift) as u16));
        f.pad(&groups.join(":"))
    }
}

impl fmt::Debug for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An RDMA device, not yet opened. Clones are cheap.
#[doc(alias = "ibv_device")]
#[derive(Clone)]
pub struct Device(Arc<Description>);

struct Description {
    name: String,
    guid: Guid,
    driver: DriverId,
    abi_version: u32,
    source: Source,
}

enum Source {
    Kernel(KernelDevice),
    #[cfg(feature = "emulator")]
    Emulated(uverbs_emulator::Device),
}

impl Device {
    pub(crate) fn of_kernel(device: KernelDevice) -> Self {
        Self(Arc::new(Description {
            name: device.name.clone(),
            guid: Guid(device.node_guid),
            driver: device.driver,
            abi_version: device.abi_version,
            source: Source::Kernel(device),
        }))
    }

    #[cfg(feature = "emulator")]
    pub(crate) fn of_emulator(device: uverbs_emulator::Device) -> Self {
        let identity = device.identity();
        Self(Arc::new(Description {
            name: crate::sys::printable(identity.name.as_bytes()),
            guid: Guid(identity.node_guid),
            driver: DriverId(identity.driver_id),
            abi_version: identity.abi_version,
            source: Source::Emulated(device),
        }))
    }

    /// Opens the device.
    ///
    /// # Errors
    ///
    /// If there is no provider for its driver, or its file in `/dev/infiniband` is missing or
    /// denied to this user.
    #[doc(alias = "ibv_open_device")]
    pub fn open(&self) -> Result<Context> {
        Context::open(self, false)
    }

    /// Its name, such as `mlx5_0`.
    #[doc(alias = "ibv_get_device_name")]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its node GUID.
    #[doc(alias = "ibv_get_device_guid")]
    pub fn guid(&self) -> Guid {
        self.0.guid
    }

    /// The name of its kernel driver, such as `mlx5`, `mthca` or `rxe`, or else `unknown`.
    pub fn driver(&self) -> &str {
        self.0.driver.name().unwrap_or("unknown")
    }

    /// Whether this library has a provider for it.
    pub fn is_supported(&self) -> bool {
        self.open_request().is_ok()
    }

    /// Whether it exists only in this process.
    pub fn is_emulated(&self) -> bool {
        self.kernel().is_none()
    }

    /// Its place on the PCI bus, such as `0000:3b:00.0`. A software device has none, and an
    /// emulated one only if it was given one.
    pub fn pci_address(&self) -> Option<String> {
        #[cfg(feature = "emulator")]
        if let Some(device) = self.emulated() {
            return device.config().pci_address.clone();
        }
        sysfs::pci_address(self.sysfs_directory()?)
    }

    /// The NUMA node that it is attached to, if the machine tells.
    pub fn numa_node(&self) -> Option<u32> {
        #[cfg(feature = "emulator")]
        if let Some(device) = self.emulated() {
            return device.config().numa_node;
        }
        sysfs::numa_node(self.sysfs_directory()?)
    }

    /// Its directory in sysfs, such as `/sys/class/infiniband/mlx5_0`. An emulated device has none.
    #[doc(alias = "ibdev_path")]
    pub fn sysfs_path(&self) -> Option<&Path> {
        self.sysfs_directory()
    }

    fn kernel(&self) -> Option<&KernelDevice> {
        match &self.0.source {
            Source::Kernel(device) => Some(device),
            #[cfg(feature = "emulator")]
            Source::Emulated(_) => None,
        }
    }

    #[cfg(feature = "emulator")]
    pub(crate) fn emulated(&self) -> Option<&uverbs_emulator::Device> {
        match &self.0.source {
            Source::Kernel(_) => None,
            Source::Emulated(device) => Some(device),
        }
    }

    pub(super) fn open_channel(&self) -> Result<Channel> {
        match &self.0.source {
            Source::Kernel(device) => Channel::open(device),
            #[cfg(feature = "emulator")]
            Source::Emulated(device) => Channel::open_emulated(device),
        }
    }

    /// Its provider, and how to open it with that.
    pub(super) fn open_request(&self) -> Result<(AnyProvider, OpenRequest)> {
        let Some(provider) = self.provider() else {
            let driver = (self.0.driver.name().map(str::to_owned))
                .or_else(|| sysfs::bus_driver(self.sysfs_directory()?))
                .unwrap_or_else(|| "unknown".to_owned());
            let supported = AnyProvider::ALL.iter().filter_map(|it| it.driver().name());
            let supported = supported.collect::<Vec<_>>().join(", ");
            return Err(self.unsupported(&format!(
                "its driver ({driver}) has no provider here; these have: {supported}"
            )));
        };
        let request = OpenRequest {
            driver: self.0.driver,
            abi_version: self.0.abi_version,
            node_guid: self.guid().0,
            pci_device: self.pci_device(),
            single_threaded: false,
        };
        provider
            .check(&request)
            .map_err(|cause| self.unsupported(cause))?;
        Ok((provider, request))
    }

    pub(crate) fn provider(&self) -> Option<AnyProvider> {
        AnyProvider::of(self.0.driver)
    }

    fn pci_device(&self) -> Option<u16> {
        match &self.0.source {
            Source::Kernel(device) => sysfs::pci_id(&device.directory).map(|(_, device)| device),
            #[cfg(feature = "emulator")]
            Source::Emulated(device) => Some(device.identity().pci_device),
        }
    }

    fn unsupported(&self, cause: &str) -> Error {
        let message = format!("cannot open {}: {cause}", self.name());
        Error::new(ErrorKind::Unsupported, message).with_errno(libc::EOPNOTSUPP)
    }
}

/// What the C interface and the command line need besides.
impl Device {
    /// Where sysfs is.
    pub(crate) fn sysfs_root() -> PathBuf {
        sysfs::root()
    }

    /// Its directory in `class/infiniband`.
    pub(crate) fn sysfs_directory(&self) -> Option<&Path> {
        Some(&self.kernel()?.directory)
    }

    /// Its character device, such as `/dev/infiniband/uverbs0`.
    pub(crate) fn node(&self) -> Option<PathBuf> {
        Some(self.kernel()?.node())
    }

    /// False if its character device is missing from `/dev`.
    pub(crate) fn has_node(&self) -> bool {
        self.kernel().is_none_or(KernelDevice::has_node)
    }

    /// Whether it has a provider, and this process may open its character device.
    pub(crate) fn is_usable(&self) -> bool {
        self.is_supported() && self.kernel().is_none_or(|device| device.open().is_ok())
    }

    /// The kernel's index, if netlink found it.
    pub(crate) fn index(&self) -> Option<u32> {
        self.kernel()?.index
    }

    /// The name of its board, if the driver tells.
    pub(crate) fn board_id(&self) -> Option<String> {
        sysfs::text(self.sysfs_directory()?, "board_id")
    }

    /// Its firmware's version, as its driver spells it.
    pub(crate) fn firmware_version(&self) -> Option<String> {
        match &self.0.source {
            Source::Kernel(device) => {
                sysfs::text(&device.directory, "fw_ver").filter(|text| !text.is_empty())
            }
            #[cfg(feature = "emulator")]
            Source::Emulated(device) => Some(
                device
                    .identity()
                    .firmware
                    .map(|part| part.to_string())
                    .join("."),
            ),
        }
    }
}

/// Devices are equal if they have the same name and GUID, however they were found.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        (self.guid(), self.name()) == (other.guid(), other.name())
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.guid().hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("name", &self.name())
            .field("guid", &self.guid())
            .field("driver", &self.driver())
            .field("emulated", &self.is_emulated())
            .finish()
    }
}
