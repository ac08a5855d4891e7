//! The checks of the kernel and of this process: modules, memlock, fork and userfaultfd.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use uverbs::Device;
use uverbs::emulator::{Emulator, Model};
use uverbs::internal::prelude::*;
use uverbs::memory::{self, ForkMode, ForkStatus, MrCache};

use super::Finding;
use super::Verdict::{Fault, Healthy, Warning};

const CONNECTION_MANAGER: &str = "/dev/infiniband/rdma_cm";
const MELLANOX: &str = "0x15b3";

/// Under this, even the rings of a few queue pairs don't fit.
const USELESS_MEMLOCK: u64 = 1 << 20;

pub(super) fn modules(devices: &[Device]) -> Vec<Finding> {
    let real = devices.iter().any(|device| !device.is_emulated());
    let root = Device::sysfs_root();
    if real {
        return vec![
            Healthy.on("modules", "ib_uverbs is loaded"),
            connection_manager(),
        ];
    }
    let text = if entries(&root.join("class/infiniband")).next().is_some() {
        "the kernel has a device, but offers no verbs on it: run `modprobe ib_uverbs`"
    } else if entries(&root.join("bus/pci/devices")).any(|function| is_mellanox(&function)) {
        "a Mellanox adapter has no RDMA device: run `modprobe mlx5_ib` (or ib_mthca); in a \
         container, share the host's network namespace"
    } else {
        "the kernel has no RDMA device: load your adapter's driver, add a software one with \
         `rdma link add rxe0 type rxe netdev INTERFACE`, or set UVERBS_EMULATE=mlx5"
    };
    vec![if devices.is_empty() { Fault } else { Warning }.on("modules", text)]
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn is_mellanox(function: &Path) -> bool {
    fs::read_to_string(function.join("vendor")).is_ok_and(|vendor| vendor.trim() == MELLANOX)
}

fn connection_manager() -> Finding {
    match fs::File::options()
        .read(true)
        .write(true)
        .open(CONNECTION_MANAGER)
    {
        Ok(_) => Healthy.on("rdma_cm", format!("{CONNECTION_MANAGER} opens")),
        Err(error) => Warning.on(
            "rdma_cm",
            format!(
                "connecting by IP address needs {CONNECTION_MANAGER} ({error}): run \
                 `modprobe rdma_ucm`, give it mode 0666, and pass it to containers with --device"
            ),
        ),
    }
}

pub(super) fn memlock() -> Finding {
    match getrlimit(Resource::Memlock).current {
        None => Healthy.on("memlock", "unlimited"),
        Some(_) if may_lock_freely() => Healthy.on("memlock", "CAP_IPC_LOCK lifts the limit"),
        Some(limit) => if limit < USELESS_MEMLOCK {
            Fault
        } else {
            Warning
        }
        .on(
            "memlock",
            format!(
                "only {} KiB can be registered: raise it with `ulimit -l unlimited`, Docker's \
                 `--ulimit memlock=-1` or systemd's `LimitMEMLOCK=infinity`",
                limit / 1024
            ),
        ),
    }
}

/// The capability counts only in the first user namespace, which maps every id to itself.
fn may_lock_freely() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    map.split_whitespace().eq(["0", "0", "4294967295"])
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
}

pub(super) fn fork() -> Finding {
    match memory::set_fork_mode(ForkMode::Auto).map(|()| memory::fork_status()) {
        Err(error) => Fault.on("fork", error),
        Ok(ForkStatus::Unneeded) => {
            Healthy.on("fork", "the kernel copies pinned pages for children")
        }
        Ok(ForkStatus::Enabled) => Healthy.on("fork", "registered memory is hidden from children"),
        Ok(ForkStatus::Disabled) => Warning.on(
            "fork",
            "a fork can part a process from its registered pages on this kernel: unset UVERBS_FORK",
        ),
    }
}

/// Asks a real registration cache, on a device that is always at hand.
pub(super) fn userfaultfd() -> Finding {
    let cache = Emulator::builder(Model::Mlx5)
        .infiniband()
        .build()
        .and_then(|emulator| MrCache::new(&emulator.open()?.alloc_pd()?));
    match cache.as_ref().map(MrCache::disabled_reason) {
        Ok(None) => Healthy.on("userfaultfd", "the registration cache can watch memory"),
        Ok(Some(reason)) => Warning.on("userfaultfd", reason),
        Err(error) => Fault.on("userfaultfd", error),
    }
}
