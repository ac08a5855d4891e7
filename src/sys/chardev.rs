//! A device of the kernel's, and the file in `/dev` that leads to it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};
use uverbs_abi::DriverId;

use crate::{Error, ErrorKind, Result};

/// What discovery tells of a device, whether netlink or sysfs was asked.
#[derive(Clone, Debug)]
pub(crate) struct KernelDevice {
    /// Its name, safe to print.
    pub name: String,
    /// Its directory in sysfs.
    pub directory: PathBuf,
    /// The kernel's index, which only netlink tells.
    pub index: Option<u32>,
    pub node_guid: u64,
    pub driver: DriverId,
    pub abi_version: u32,
    /// The `N` of `uverbsN`.
    pub unit: u32,
    /// The number of that character device.
    pub number: u64,
}

impl KernelDevice {
    /// The `N` of a name of the form `uverbsN`.
    pub(super) fn parse_unit(name: &[u8]) -> Option<u32> {
        str::from_utf8(name.strip_prefix(b"uverbs")?)
            .ok()?
            .parse()
            .ok()
    }

    /// The name of its character device.
    pub(crate) fn node_name(&self) -> String {
        format!("uverbs{}", self.unit)
    }

    /// Where its character device should be.
    pub(crate) fn node(&self) -> PathBuf {
        Path::new("/dev/infiniband").join(self.node_name())
    }

    /// Opens its character device, by number if the usual name doesn't lead there.
    pub(crate) fn open(&self) -> Result<File> {
        let node = self.node();
        self.open_at(&node).or_else(|error| {
            self.open_at(&self.node_by_number())
                .map_err(|_| self.explain(&node, &error))
        })
    }

    /// Whether some file leads to its character device. A container may be given only some.
    pub(crate) fn has_node(&self) -> bool {
        let paths = [self.node(), self.node_by_number()];
        paths.iter().any(|path| self.check_node(path).is_ok())
    }

    fn node_by_number(&self) -> PathBuf {
        format!("/dev/char/{}:{}", major(self.number), minor(self.number)).into()
    }

    fn check_node(&self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        if !metadata.file_type().is_char_device() || metadata.rdev() != self.number {
            return Err(rustix::io::Errno::NODEV.into());
        }
        Ok(())
    }

    fn open_at(&self, path: &Path) -> io::Result<File> {
        // Looking first, because merely opening some other device can have effects.
        self.check_node(path)?;
        File::options().read(true).write(true).open(path)
    }

    fn explain(&self, node: &Path, error: &io::Error) -> Error {
        let errno = error.raw_os_error().unwrap_or(libc::EINVAL);
        let path = node.display();
        let expose = format!("in a container, pass --device {path}");
        let (kind, cause) = match (errno, fs::metadata(node)) {
            (libc::ENOENT, _) => (
                ErrorKind::NotFound,
                format!("does not exist; {expose}, and elsewhere check that udev runs"),
            ),
            (libc::ENODEV, _) => (
                ErrorKind::NotFound,
                format!(
                    "is not character device {}:{}; {expose}",
                    major(self.number),
                    minor(self.number)
                ),
            ),
            (libc::EACCES, Ok(metadata)) => (
                ErrorKind::PermissionDenied,
                format!(
                    "has owner {}:{} and mode {:04o}, which shuts this user out; \
                     join its group, or give it mode 0666 as rdma-core's udev rules do",
                    metadata.uid(),
                    metadata.gid(),
                    metadata.mode() & 0o7777
                ),
            ),
            (libc::EPERM, _) => (
                ErrorKind::PermissionDenied,
                format!("is barred by a device cgroup or belongs to another namespace; {expose}"),
            ),
            _ => return Error::os(format_args!("cannot open {} at {path}", self.name), errno),
        };
        Error::new(kind, format!("cannot open {}: {path} {cause}", self.name)).with_errno(errno)
    }
}
