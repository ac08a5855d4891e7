//! The InfiniHost models, Tavor and Arbel, behind Linux's `ib_mthca`.
//!
//! The driver passes keys and record indices to the firmware unchecked. So a wrong one shows here
//! where it would on the adapter: in a failed request or an overrun CQ, not in a failed command.

mod driver;
mod records;

use uverbs_abi::DriverId;
use uverbs_abi::mthca::{ABI_VERSION, Generation, QueueGeometry, Service};

use crate::Limits;
use crate::kernel::dialect::Dialect;
use crate::kernel::model::{Features, MELLANOX, Profile};
use driver::Mthca;

pub(crate) static TAVOR: Profile = Profile {
    firmware: [3, 5, 0],
    dialect: Dialect::INFINIBAND,
    open: |config, _, data| Mthca::open(Generation::Tavor, config, data),
    ..profile(Generation::Tavor)
};

pub(crate) static ARBEL: Profile = profile(Generation::Arbel);

/// The size in bytes of the largest WQE that the firmware takes.
const fn max_wqe_size(generation: Generation) -> u32 {
    match generation {
        Generation::Tavor => 1008,
        Generation::Arbel => 496,
    }
}

const fn profile(generation: Generation) -> Profile {
    const SINGLE_DATA_RATE: u8 = 1;
    let wqe_size = max_wqe_size(generation);
    let max_sge = Service::Datagram.max_entries(wqe_size);
    let (max_wr, max_srq_sge) = match generation {
        // An SRQ's WQEs fill their stride, which is a power of two.
        Generation::Tavor => (
            (1 << 16) - 1,
            QueueGeometry::max_receive_entries(1 << wqe_size.ilog2()),
        ),
        Generation::Arbel => (1 << 14, max_sge),
    };
    Profile {
        driver: "mthca",
        driver_id: DriverId::MTHCA.0,
        abi_version: ABI_VERSION,
        pci_vendor: MELLANOX,
        pci_device: generation.parts()[0],
        firmware: [5, 3, 0],
        max_mtu: 2048,
        lane_speed: SINGLE_DATA_RATE,
        limits: Limits {
            max_pd: 1 << 15,
            max_mr: 1 << 17,
            max_mr_size: u64::MAX,
            max_cq: 1 << 16,
            max_cqe: (1 << 17) - 1,
            max_qp: 1 << 16,
            max_qp_wr: max_wr,
            max_sge,
            max_rd_atomic: 4,
            max_srq: 1 << 10,
            max_srq_wr: max_wr,
            max_srq_sge,
            max_ah: 0,
            max_mcast_groups: 1 << 13,
            max_mcast_members: 56,
            device_memory: 0,
            max_uar_pages: 1,
        },
        features: Features::empty(),
        dialect: Dialect::INFINIBAND,
        open: |config, _, data| Mthca::open(Generation::Arbel, config, data),
    }
}
