//! An EFA, and the checks that Linux's `efa` and the firmware make before it.

mod driver;
mod pages;

use uverbs_abi::DriverId;
use uverbs_abi::efa::command::{MODIFIABLE, QUERYABLE};
use uverbs_abi::efa::io::{LKEY_MASK, SEND_SGES};
use uverbs_abi::efa::{ABI_VERSION, PCI_DEVICE, PCI_VENDOR};
use uverbs_abi::verbs::{
    AccessFlags, LinkLayer, LinkSpeed, QpType, QueryDeviceResp, QueryPortResp,
};

use super::dialect::Dialect;
use super::model::{Features, Profile};
use crate::Limits;
use crate::efa::{Addresses, DEFAULT_RNR_RETRY, MAX_CQES, MAX_REGIONS, MAX_SENDS};
use crate::transport::srd;

pub(crate) static PROFILE: Profile = Profile {
    driver: "efa",
    driver_id: DriverId::EFA.0,
    abi_version: ABI_VERSION,
    pci_vendor: PCI_VENDOR,
    pci_device: PCI_DEVICE,
    firmware: [0; 3],
    max_mtu: 4096,
    lane_speed: LinkSpeed::Edr as u8,
    limits: Limits {
        max_pd: 1 << 15,
        max_mr: MAX_REGIONS,
        max_mr_size: 1 << 40,
        max_cq: 1 << 14,
        max_cqe: MAX_CQES,
        max_qp: 1 << 14,
        max_qp_wr: MAX_SENDS,
        max_sge: SEND_SGES as u32,
        max_rd_atomic: 0,
        max_srq: 0,
        max_srq_wr: 0,
        max_srq_sge: 0,
        max_ah: Addresses::MAX,
        max_mcast_groups: 0,
        max_mcast_members: 0,
        device_memory: 0,
        max_uar_pages: 1,
    },
    features: Features::DMA_BUF
        .union(Features::ADDRESS_HANDLES)
        .union(Features::DEEPER_RECEIVES),
    dialect: Dialect {
        describe_device,
        describe_port,
        has_own_fabric: true,
        qp_types: &[QpType::Ud, QpType::Driver],
        modifiable: MODIFIABLE,
        queryable: QUERYABLE,
        rnr_retry: DEFAULT_RNR_RETRY,
        rights: AccessFlags::LOCAL_WRITE
            .union(AccessFlags::REMOTE_READ)
            .union(AccessFlags::REMOTE_WRITE)
            .union(AccessFlags::OPTIONAL_RANGE),
        key_mask: LKEY_MASK,
    },
    open: driver::open,
};

fn describe_device(device: &mut QueryDeviceResp) {
    device.vendor_id = PCI_VENDOR.into();
    (device.device_cap_flags, device.atomic_cap) = (0, 0);
    (device.sys_image_guid, device.max_sge_rd) = (0.into(), 1);
}

fn describe_port(port: &mut QueryPortResp) {
    port.link_layer = LinkLayer::Unspecified.raw();
    (port.port_cap_flags, port.flags, port.lmc) = (0, 0, 1);
    port.max_msg_sz = srd::MAX_SEND;
}
