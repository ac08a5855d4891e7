//! Finding devices: over netlink, else in sysfs, and those that `UVERBS_EMULATE` asks for.

use std::path::Path;

use crate::sys::{KernelDevice, netlink, printable, sysfs};
use crate::{Device, Error, ErrorKind, Result};

/// The machine's RDMA devices in the kernel's order, then those that `UVERBS_EMULATE` names.
///
/// A device is listed even if it can't be opened: [`Device::open`] then says why. Devices are
/// found over RDMA netlink, or in sysfs where netlink is refused or `SYSFS_PATH` is set.
///
/// ```
/// for device in uverbs::devices()? {
///     println!("{} {}", device.name(), device.guid());
/// }
/// # Ok::<(), uverbs::Error>(())
/// ```
///
/// # Errors
///
/// If sysfs can't be read, or `UVERBS_EMULATE` is malformed. Having no device is not an error.
#[doc(alias = "ibv_get_device_list")]
pub fn devices() -> Result<Vec<Device>> {
    let found = match sysfs::relocated_root() {
        Some(root) => read_sysfs(&root),
        None => {
            let root = sysfs::root();
            netlink::devices(&root).or_else(|_| read_sysfs(&root))
        }
    };
    let devices = in_order(found?);
    #[cfg(feature = "emulator")]
    let devices = [&devices[..], &crate::emulator::requested_devices(&devices)?].concat();
    Ok(devices)
}

fn read_sysfs(root: &Path) -> Result<Vec<KernelDevice>> {
    sysfs::devices(root).map_err(|error| {
        let class = sysfs::verbs_class(root);
        let doing = format_args!("cannot list the devices in {class:?}");
        Error::io(doing, &error)
    })
}

fn in_order(mut devices: Vec<KernelDevice>) -> Vec<Device> {
    devices.sort_by_key(|device| device.unit);
    devices.into_iter().map(Device::of_kernel).collect()
}

impl Device {
    /// The device called `name`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`], with the names that there are.
    pub fn find(name: &str) -> Result<Self> {
        let devices = devices()?;
        if let Some(device) = devices.iter().find(|device| device.name() == name) {
            return Ok(device.clone());
        }
        let names: Vec<_> = devices.iter().map(Self::name).collect();
        let present = if names.is_empty() {
            "none".to_owned()
        } else {
            names.join(", ")
        };
        let name = printable(name.as_bytes());
        Err(absent(format!(
            "no RDMA device is called '{name}'; this machine has {present}"
        )))
    }

    /// The first device that this library can drive and this process may open.
    ///
    /// Failing that it is the first with a provider, or the first of all, and
    /// [`open`](Self::open) says what is wrong.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if there is no device. An emulated one never stands in unasked.
    pub fn first() -> Result<Self> {
        let devices = devices()?;
        let usable = devices.iter().find(|device| device.is_usable());
        let nearest = || devices.iter().min_by_key(|device| !device.is_supported());
        usable.or_else(nearest).cloned().ok_or_else(|| {
            absent(
                "no RDMA device found; load its driver and ib_uverbs, or set UVERBS_EMULATE=mlx5",
            )
        })
    }

    /// The devices that the sysfs tree at `root` describes.
    pub(crate) fn list_in_sysfs(root: &Path) -> Result<Vec<Self>> {
        read_sysfs(root).map(in_order)
    }
}

fn absent(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::NotFound, message).with_errno(libc::ENODEV)
}
