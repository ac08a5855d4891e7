//! What the device tells of itself.

use uverbs_abi::efa::admin::{
    AsyncEventGroups, Capabilities, DeviceAttributes, EqAttributes, Failure, Feature, GetFeature,
    NetworkAttributes, QueueAttributes,
};
use uverbs_abi::efa::io::{INLINE_SIZE, SEND_SGES};
use uverbs_emulator::efa::{self, Addresses};
use uverbs_emulator::transport::srd;

use super::admin::{Entry, Refusal, Result};
use super::events::{MAX_EQ_DEPTH, MAX_EQS};
use super::regions::{LOG_PAGE_SIZES, MAX_REGION_PAGES};
use super::{DOORBELL_BAR, MAX_OBJECTS, MAX_SEND_RING, PORT};

/// Fatal errors, warnings, notices and signs of life. The driver insists on all four.
const EVENT_GROUPS: u32 = 0b1_1110;
const ADDRESS_WIDTH: u8 = 48;

fn unsupported(command: GetFeature) -> Refusal {
    Refusal(
        Failure::Unsupported,
        format!("feature {} was not offered", command.feature_id),
    )
}

fn device() -> DeviceAttributes {
    let offered = Feature::ALL.iter().filter(|&&it| it != Feature::HostInfo);
    DeviceAttributes {
        supported_features: offered.map(|feature| 1 << feature.raw()).sum(),
        page_size_cap: LOG_PAGE_SIZES.map(|log| 1 << log).sum(),
        admin_api_version: 1,
        db_bar: DOORBELL_BAR.into(),
        phys_addr_width: ADDRESS_WIDTH,
        virt_addr_width: ADDRESS_WIDTH,
        device_caps: Capabilities::all().bits(),
        max_rdma_size: srd::MAX_RDMA,
        guid: (PORT.gid.to_bits() as u64).to_be(),
        ..DeviceAttributes::default()
    }
}

const QUEUES: QueueAttributes = QueueAttributes {
    max_qp: MAX_OBJECTS,
    max_sq_depth: efa::MAX_SENDS,
    inline_buf_size: INLINE_SIZE as u32,
    max_rq_depth: efa::MAX_RECEIVES,
    max_cq: MAX_OBJECTS,
    max_cq_depth: efa::MAX_CQES,
    sub_cqs_per_cq: efa::SUB_CQS,
    min_sq_depth: efa::MIN_SENDS,
    max_wr_send_sges: SEND_SGES as u16,
    max_wr_recv_sges: efa::RECEIVE_SGES,
    max_mr: efa::MAX_REGIONS,
    max_mr_pages: MAX_REGION_PAGES,
    max_pd: MAX_OBJECTS,
    max_ah: Addresses::MAX,
    max_llq_size: MAX_SEND_RING,
    max_wr_rdma_sges: 1,
    max_tx_batch: efa::MAX_BATCH,
};

pub(super) fn get(command: GetFeature) -> Result<Entry> {
    Ok(match Feature::from_raw(command.feature_id) {
        Some(Feature::Device) => Entry::with_body(&device()),
        Some(Feature::Queues) => Entry::with_body(&QUEUES),
        Some(Feature::Network) => Entry::with_body(&NetworkAttributes {
            addr: PORT.gid.octets(),
            mtu: srd::MAX_SEND,
        }),
        Some(Feature::EventQueues) => Entry::with_body(&EqAttributes {
            max_eq: MAX_EQS,
            max_eq_depth: MAX_EQ_DEPTH.into(),
            event_bitmask: 1,
        }),
        Some(Feature::AsyncEvents) => Entry::with_body(&AsyncEventGroups {
            supported_groups: EVENT_GROUPS,
            enabled_groups: 0,
        }),
        // Zeros leave the driver's timeouts as they are.
        Some(Feature::Hints) => Entry::default(),
        Some(Feature::HostInfo) | None => return Err(unsupported(command)),
    })
}

pub(super) fn set(command: GetFeature) -> Result<()> {
    match Feature::from_raw(command.feature_id) {
        Some(Feature::AsyncEvents) => Ok(()),
        _ => Err(unsupported(command)),
    }
}
