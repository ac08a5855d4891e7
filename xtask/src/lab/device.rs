//! The RDMA devices that a guest can have: what each needs, and which tests run on it.

use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use super::driver::Driver;
use super::{Series, pci};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Device {
    /// Soft-RoCE: rxe0 (192.0.2.1) and rxe1 (192.0.2.2), on the ends of a veth pair
    #[default]
    Rxe,
    /// mlx5_0: Linux's mlx5 driver on an emulated ConnectX-5, on InfiniBand
    Mlx5Ib,
    /// mlx5_0: the same on Ethernet, with eth0 at 192.0.2.1
    Mlx5Roce,
    /// Software iWARP: siw0, on a veth with 192.0.2.1
    Siw,
    /// efa_0: Linux's efa driver on an emulated EFA
    Efa,
}

impl Device {
    /// Its kernel driver. Devices with one driver boot the same image.
    pub(super) fn driver(self) -> &'static str {
        match self {
            Self::Rxe => "rxe",
            Self::Mlx5Ib | Self::Mlx5Roce => "mlx5",
            Self::Siw => "siw",
            Self::Efa => "efa",
        }
    }

    /// The modules to load. A kernel may have any of them built in, or no longer need it.
    pub(super) fn modules(self) -> &'static [&'static str] {
        match self {
            Self::Rxe => &["crc32_generic", "rdma_rxe"],
            Self::Mlx5Ib | Self::Mlx5Roce => &["ib_umad", "mlx5_ib"],
            Self::Siw => &["crc32c_generic", "libcrc32c", "siw"],
            Self::Efa => &["efa"],
        }
    }

    /// Its driver, if Debian's kernels lack that.
    pub(super) fn unpackaged_driver(self) -> Option<Driver> {
        let (folder, option) = match self {
            Self::Siw => ("sw/siw", "CONFIG_RDMA_SIW"),
            Self::Efa => ("hw/efa", "CONFIG_INFINIBAND_EFA"),
            _ => return None,
        };
        Some(Driver { folder, option })
    }

    /// The kernels that its tests run on. The first is the default for a single command.
    pub(crate) fn kernels(self) -> &'static [Series] {
        match self {
            Self::Rxe => &[Series::V6_1, Series::V5_10, Series::Odp],
            Self::Mlx5Ib | Self::Mlx5Roce => &[Series::V6_1, Series::V5_10, Series::Odp],
            Self::Siw | Self::Efa => &[Series::V6_12],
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
            Self::Mlx5Ib => {
                "await test -e /dev/infiniband/uverbs0
                export UVERBS_TEST_DEVICE=mlx5_0"
            }
            Self::Mlx5Roce => {
                "await test -e /dev/infiniband/uverbs0
                await ip link set eth0 up
                ip address add 192.0.2.1/24 dev eth0
                await grep -q ACTIVE /sys/class/infiniband/mlx5_0/ports/1/state
                await grep -q c000:0201 /sys/class/infiniband/mlx5_0/ports/1/gids/3
                export UVERBS_TEST_DEVICE=mlx5_0"
            }
            Self::Siw => {
                "add_veth_pair
                rdma link add siw0 type siw netdev veth0
                export UVERBS_TEST_DEVICE=siw0"
            }
            Self::Efa => {
                "await test -e /dev/infiniband/uverbs0
                export UVERBS_TEST_DEVICE=efa_0"
            }
        }
    }

    /// QEMU, with the arguments that the device needs, and the server of an emulated one.
    pub(super) fn qemu(self, scratch: &Path) -> Result<(Command, Option<pci::Server>)> {
        match self {
            Self::Rxe | Self::Siw => Ok((Command::new("qemu-system-x86_64"), None)),
            Self::Mlx5Ib | Self::Mlx5Roce | Self::Efa => {
                pci::attach(self, scratch).map(|(qemu, server)| (qemu, Some(server)))
            }
        }
    }

    /// Whether the kernel test at `path` runs on it. One with `on_DRIVER` in its path runs only there.
    pub(crate) fn runs(self, path: &str) -> bool {
        let is_named = |device: &Self| path.contains(&format!("on_{}", device.driver()));
        if Self::value_variants().iter().any(is_named) {
            let other_link = match self {
                Self::Mlx5Ib => path.contains("on_mlx5_roce"),
                Self::Mlx5Roce => path.contains("on_mlx5_ib"),
                _ => false,
            };
            return is_named(&self) && !other_link;
        }
        match self {
            Self::Rxe => true,
            Self::Efa => false,
            Self::Mlx5Ib | Self::Mlx5Roce | Self::Siw => path.starts_with("conformance::"),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}
