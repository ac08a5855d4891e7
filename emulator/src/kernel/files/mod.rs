//! The files that programs look at: `/dev/infiniband`, and the devices' part of sysfs.
//!
//! They are laid out in a temporary folder, to which a preloaded library redirects their paths, so
//! that listing, `stat` and links work as they do anywhere. The layout follows from the devices'
//! settings alone, so processes with the same settings share one folder and nobody need remove it.
//! A file that tells of a process's own device is *live*: on disk it holds just its own path, and
//! the library swaps its descriptor for one with the present contents.

mod folder;
mod host;
mod sysfs;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::{fmt, io};

pub use host::{free_unit, manager_number};

use crate::{Config, Device};

/// The permissions of a live file, by which `fstat` tells it from any other.
pub const LIVE_MODE: u32 = 0o1444;

const DEVICES: &str = "dev/infiniband";
const MANAGER: &str = "dev/infiniband/rdma_cm";
const MANAGER_CLASS: &str = "sys/class/misc/rdma_cm";
const CLASS: &str = "sys/class/infiniband";
const VERBS_CLASS: &str = "sys/class/infiniband_verbs";

/// The folders in which the machine's own devices are listed too.
const SHARED: [&str; 3] = [DEVICES, CLASS, VERBS_CLASS];

/// The PCI domain of a device whose settings give no address. No machine is known to use it.
const PCI_DOMAIN: &str = "0099";

/// What a path leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Whatever has the same path under [`Tree::root`].
    Tree,
    /// A device's node.
    Node,
    /// The connection manager's node.
    Manager,
}

/// The contents of a live file, or `None` if reading it fails with `EINVAL`.
type Reader = Box<dyn Fn(&Device) -> Option<String> + Send + Sync>;

enum Entry {
    Folder,
    Link(String),
    Text(String),
    /// Of the device at this position.
    Live(usize, Reader),
}

/// The files of some devices. Paths in it have no leading slash.
pub struct Tree {
    root: CString,
    entries: BTreeMap<String, Entry>,
    /// What is ours, with all that is under it.
    owned: Vec<(String, Place)>,
}

impl Tree {
    /// Lays out the files of devices that have these settings, with names, and these unit numbers.
    pub fn lay_out(devices: &[(&Config, u32)]) -> io::Result<Self> {
        let mut tree = Self {
            root: CString::default(),
            entries: BTreeMap::new(),
            owned: Vec::new(),
        };
        for folder in SHARED {
            for name in host::list(folder) {
                let path = format!("{folder}/{name}");
                tree.entries
                    .insert(path.clone(), Entry::Link(format!("/{path}")));
            }
        }
        tree.add_common_files();
        for (position, &(config, unit)) in devices.iter().enumerate() {
            tree.add_device(position, config, unit);
        }
        tree.root = CString::new(folder::write(&tree.entries)?.into_os_string().into_vec())?;
        Ok(tree)
    }

    /// The folder that stands for `/`.
    pub fn root(&self) -> &CStr {
        &self.root
    }

    /// What an absolute path leads to, if that is emulated. This neither allocates nor locks.
    pub fn locate(&self, path: &[u8]) -> Option<Place> {
        if SHARED
            .iter()
            .any(|folder| components(path).eq(components(folder.as_bytes())))
        {
            return Some(Place::Tree);
        }
        let contains = |top: &str| {
            let mut parts = components(path);
            components(top.as_bytes()).all(|part| parts.next() == Some(part))
        };
        let (top, place) = self.owned.iter().find(|(top, _)| contains(top))?;
        let is_exact = components(path).count() == components(top.as_bytes()).count();
        Some(if is_exact { *place } else { Place::Tree })
    }

    /// The position of the device that the live file with the contents `key` tells of, and a way
    /// to read that file. Reading gives `None` where Linux gives `EINVAL`.
    pub fn live_file(&self, key: &str) -> Option<(usize, impl Fn(&Device) -> Option<String>)> {
        match self.entries.get(key)? {
            Entry::Live(position, read) => Some((*position, move |device: &Device| read(device))),
            _ => None,
        }
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tree").field(&self.root).finish()
    }
}

/// Whether `path` can be an emulated device's, given the text of the `settings`. This spares the
/// programs that look at the machine's other PCI devices the laying out of a tree.
pub fn may_be_emulated(path: &[u8], settings: &[u8]) -> bool {
    let mut parts = components(path);
    let address = match (parts.next(), parts.next(), parts.next()) {
        (Some(b"sys"), Some(b"devices"), Some(root)) => root.strip_prefix(b"pci"),
        (Some(b"sys"), Some(b"bus"), _) => parts.nth(1),
        _ => return true,
    };
    let mut fields = address.unwrap_or_default().split(|&byte| byte == b':');
    let (domain, bus) = (fields.next(), fields.next().filter(|bus| !bus.is_empty()));
    let is_mentioned = |word: &[u8]| {
        settings
            .windows(word.len())
            .any(|text| text.eq_ignore_ascii_case(word))
    };
    domain == Some(PCI_DOMAIN.as_bytes()) || is_mentioned(b"pci") && bus.is_some_and(is_mentioned)
}

fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/')
        .filter(|part| !matches!(*part, [] | b"."))
}
