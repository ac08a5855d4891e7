//! A ConnectX-5, and the checks that Linux's `mlx5_ib` and the firmware make before it.

mod context;
mod cq;
mod qp;
mod records;
mod srq;
mod uar;

use uverbs_abi::DriverId;
use uverbs_abi::mlx5::ABI_VERSION;
use uverbs_abi::verbs::LinkSpeed;

use super::dialect::Dialect;
use super::host::Host;
use super::model::{Features, MELLANOX, Profile};
use crate::memory::Pinned;
use crate::{Errno, Limits, Result};

pub(crate) static PROFILE: Profile = Profile {
    driver: "mlx5",
    driver_id: DriverId::MLX5.0,
    abi_version: ABI_VERSION,
    pci_vendor: MELLANOX,
    pci_device: 0x1017,
    firmware: [16, 35, 4030],
    max_mtu: 4096,
    lane_speed: LinkSpeed::Edr as u8,
    limits: Limits {
        max_pd: 1 << 23,
        max_mr: 1 << 23,
        max_mr_size: u64::MAX,
        max_cq: 1 << 23,
        max_cqe: (1 << 22) - 1,
        max_qp: 1 << 17,
        max_qp_wr: 1 << 15,
        max_sge: 30,
        max_rd_atomic: 16,
        max_srq: 1 << 16,
        max_srq_wr: (1 << 15) - 1,
        max_srq_sge: 31,
        max_ah: i32::MAX as u32,
        max_mcast_groups: 1 << 21,
        max_mcast_members: 240,
        device_memory: 128 << 10,
        max_uar_pages: 512,
    },
    features: Features::all(),
    dialect: Dialect::INFINIBAND,
    open: context::open,
};

/// Pins a ring. The adapter takes its offset in a page in units of 64 bytes.
fn pin_ring(host: &Host, address: u64, length: usize) -> Result<Pinned> {
    const ALIGNMENT: u64 = 64;
    let ring = host.pin(address, length)?;
    address
        .is_multiple_of(ALIGNMENT)
        .then_some(ring)
        .ok_or(Errno::INVAL)
}
