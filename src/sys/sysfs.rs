//! What sysfs says of devices: the list where netlink is refused, and what no command tells.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, makedev};
use uverbs_abi::mthca::Generation;
use uverbs_abi::{DriverId, efa};

use super::{KernelDevice, env, printable};

/// No attribute that is read here is longer.
const MAX_ATTRIBUTE_LEN: usize = 256;

const MELLANOX: u16 = Generation::MELLANOX;

/// The place that `SYSFS_PATH` gives for sysfs.
pub(crate) fn relocated_root() -> Option<PathBuf> {
    env::trusted("SYSFS_PATH").map(|path| Path::new(&path).components().collect())
}

/// Where sysfs is.
pub(crate) fn root() -> PathBuf {
    relocated_root().unwrap_or_else(|| "/sys".into())
}

/// The directory of the device called `name`, if that can be a file's name.
pub(super) fn device_directory(root: &Path, name: &[u8]) -> Option<PathBuf> {
    let name = OsStr::from_bytes(name);
    (Path::new(name).file_name() == Some(name)).then(|| root.join("class/infiniband").join(name))
}

/// The directory that lists the character devices.
pub(crate) fn verbs_class(root: &Path) -> PathBuf {
    root.join("class/infiniband_verbs")
}

/// The devices under `root`. One that is half gone, or described in nonsense, is left out.
pub(crate) fn devices(root: &Path) -> io::Result<Vec<KernelDevice>> {
    let entries = match fs::read_dir(verbs_class(root)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let devices = entries.filter_map(|entry| describe(root, &entry.ok()?.path()));
    Ok(devices.collect())
}

fn describe(root: &Path, chardev: &Path) -> Option<KernelDevice> {
    let unit = KernelDevice::parse_unit(chardev.file_name()?.as_bytes())?;
    let name = read(chardev, "ibdev").ok()?;
    // The directory is absent if the device belongs to another network namespace.
    let directory = device_directory(root, &name).filter(|directory| directory.is_dir())?;
    Some(KernelDevice {
        index: None,
        node_guid: parse(&directory, "node_guid", |text| {
            u64::from_str_radix(&text.replace(':', ""), 16).ok()
        })
        .unwrap_or_default(),
        driver: identify(&directory, &name),
        abi_version: parse(chardev, "abi_version", |text| text.parse().ok())?,
        number: parse(chardev, "dev", |text| {
            let (major, minor) = text.split_once(':')?;
            Some(makedev(major.parse().ok()?, minor.parse().ok()?))
        })?,
        name: printable(&name),
        directory,
        unit,
    })
}

/// Only netlink tells the driver's number. Without it, the hardware gives it away.
fn identify(directory: &Path, name: &[u8]) -> DriverId {
    let is_described = |text: &[u8]| read(directory, "node_desc").is_ok_and(|it| it == text);
    match (pci_id(directory), bus_driver(directory).as_deref()) {
        (_, Some("mlx5_core" | "mlx5_core.sf")) => DriverId::MLX5,
        (Some((efa::PCI_VENDOR, 0xefa0..=0xefaf)), _) | (_, Some("efa")) => DriverId::EFA,
        // The ConnectX and BlueField families, from Connect-IB on.
        (Some((MELLANOX, 0x1011..=0x10ff | 0x2101 | 0xa2d2..=0xa2df)), _) => DriverId::MLX5,
        (Some((vendor, device)), _) if Generation::of_pci(vendor, device).is_some() => {
            DriverId::MTHCA
        }
        _ if name.starts_with(b"rxe") || is_described(b"rxe") => DriverId::RXE,
        _ if is_described(b"Software iWARP stack") => uverbs_abi::siw::DRIVER,
        _ => DriverId::UNKNOWN,
    }
}

/// The driver that is bound to the hardware behind a device.
pub(crate) fn bus_driver(directory: &Path) -> Option<String> {
    link_name(&directory.join("device/driver"))
}

/// The PCI vendor and device of the hardware behind a device.
pub(crate) fn pci_id(directory: &Path) -> Option<(u16, u16)> {
    parse(directory, "device/modalias", |text| {
        let (vendor, rest) = text.strip_prefix("pci:v")?.split_at_checked(8)?;
        let device = rest.strip_prefix('d')?.get(..8)?;
        let hex = |digits| u16::from_str_radix(digits, 16).ok();
        Some((hex(vendor)?, hex(device)?))
    })
}

/// The bus address of the PCI function behind a device.
pub(crate) fn pci_address(directory: &Path) -> Option<String> {
    pci_id(directory).and_then(|_| link_name(&directory.join("device")))
}

/// The NUMA node nearest to a device. Where there is none, the kernel writes -1.
pub(crate) fn numa_node(directory: &Path) -> Option<u32> {
    parse(directory, "device/numa_node", |text| text.parse().ok())
}

/// An entry of a port's P_Key table.
pub(crate) fn pkey(directory: &Path, port: u8, index: u16) -> io::Result<u16> {
    let text = read(directory, &format!("ports/{port}/pkeys/{index}"))?;
    str::from_utf8(&text)
        .ok()
        .and_then(|text| u16::from_str_radix(text.strip_prefix("0x")?, 16).ok())
        .ok_or_else(|| rustix::io::Errno::PROTO.into())
}

/// The counters of a port, and those of its whole device. `None` if there is no such port.
pub(crate) fn counters(directory: &Path, port: u8) -> io::Result<Option<BTreeMap<String, u64>>> {
    let port = directory.join(format!("ports/{port}"));
    if !port.try_exists()? {
        return fs::metadata(directory).map(|_| None);
    }
    let mut counters = BTreeMap::new();
    for folder in [
        directory.join("hw_counters"),
        port.join("counters"),
        port.join("hw_counters"),
    ] {
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let name = printable(entry?.file_name().as_bytes());
            // That one is a setting: how long the kernel keeps the others before asking again.
            if name != "lifespan"
                && let Some(value) = parse(&folder, &name, |text| text.parse().ok())
            {
                counters.insert(name, value);
            }
        }
    }
    Ok(Some(counters))
}

/// An attribute as text that is safe to print.
pub(crate) fn text(directory: &Path, name: &str) -> Option<String> {
    read(directory, name).ok().map(|bytes| printable(&bytes))
}

fn link_name(link: &Path) -> Option<String> {
    Some(printable(fs::read_link(link).ok()?.file_name()?.as_bytes()))
}

fn parse<T>(directory: &Path, name: &str, parser: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    parser(str::from_utf8(&read(directory, name).ok()?).ok()?)
}

/// One bounded read that can't block, whatever kind of file `SYSFS_PATH` leads to.
fn read(directory: &Path, name: &str) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = rustix::fs::open(directory.join(name), flags, Mode::empty())?;
    let mut bytes = [0; MAX_ATTRIBUTE_LEN];
    let len = rustix::io::read(file, &mut bytes)?;
    Ok(bytes[..len].trim_ascii_end().to_vec())
}
