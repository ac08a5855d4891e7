//! The RDMA devices that a guest can have: what each needs, and which tests run on it.

use std::fmt;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use super::Series;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Device {
    /// Soft-RoCE: rxe0 (192.0.2.1) and rxe1 (192.0.2.2), on the ends of a veth pair
    #[default]
    Rxe,
}

impl Device {
    /// Its kernel driver. Devices with one driver boot the same image.
    pub(super) fn driver(self) -> &'static str {
        match self {
            Self::Rxe => "rxe",
        }
    }

    /// The modules to load. A kernel may have any of them built in, or no longer need it.
    pub(super) fn modules(self) -> &'static [&'static str] {
        match self {
            Self::Rxe => &["crc32_generic", "rdma_rxe"],
        }
    }

    /// The kernels that its tests run on. The first is the default for a single command.
    pub(crate) fn kernels(self) -> &'static [Series] {
        match self {
            Self::Rxe => &[Series::V6_1, Series::V5_10, Series::Odp],
        }
    }

    /// Shell lines that make it ready. `boot.sh` runs them, and defines the functions that they use.
    pub(super) fn setup(self) -> &'static str {
        match self {
            Self::Rxe => {
                "add_veth_pair
                rdma link add rxe0 type rxe netdev veth0
                rdma link add rxe1 type rxe netdev veth1"
            }
        }
    }

    /// QEMU, with the arguments that the device needs.
    pub(super) fn qemu(self) -> Result<Command> {
        match self {
            Self::Rxe => Ok(Command::new("qemu-system-x86_64")),
        }
    }

    /// Whether the kernel test at `path` runs on it. One with `on_DRIVER` in its path runs only there.
    pub(crate) fn runs(self, path: &str) -> bool {
        let is_named = |device: &Self| path.contains(&format!("on_{}", device.driver()));
        if Self::value_variants().iter().any(is_named) {
            return is_named(&self);
        }
        match self {
            Self::Rxe => true,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}
