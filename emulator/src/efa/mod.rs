//! The rings and address handles of an EFA. A front makes each ring from a typed context.
//!
//! It has the sub-CQs of the first generation, and the reads and writes of later ones.

mod addresses;
mod cq;
mod qp;
mod receive;
mod send;

pub use addresses::Addresses;
pub use cq::{CqContext, CqRing};
pub use qp::{QpContext, QpRings};
use uverbs_abi::efa::io::{RxDescriptor, WQE_SIZE};

use crate::hca::Doorbell;

/// The rings that make up each CQ.
pub const SUB_CQS: u16 = 2;
/// The most entries in a sub-CQ.
pub const MAX_CQES: u32 = 1 << 15;
/// The fewest WQEs in a send ring.
pub const MIN_SENDS: u16 = 16;
/// The most.
pub const MAX_SENDS: u32 = 4096;
/// The most WQEs that one doorbell announces.
pub const MAX_BATCH: u16 = 16;
/// The most descriptors in a receive ring.
pub const MAX_RECEIVES: u32 = 1 << 15;
/// The most of them in one request.
pub const RECEIVE_SGES: u16 = 3;
/// The most memory regions. Their keys have 24 bits.
pub const MAX_REGIONS: u32 = 1 << 15;
/// The RNR retry count of a new SRD queue pair: for ever.
pub const DEFAULT_RNR_RETRY: u8 = 7;

/// The [register](Doorbell::register) of a send queue's doorbell.
pub const SEND_DOORBELL: usize = 0;
/// That of a receive queue's.
pub const RECEIVE_DOORBELL: usize = 1;

/// Whether the adapter takes rings of so many bytes. A queue pair may do without receives.
pub fn takes_rings(send_bytes: u32, receive_bytes: u32) -> bool {
    let fits = |bytes: u32, element: usize, least: u32, most: u32| {
        bytes.is_power_of_two() && (least..=most).contains(&(bytes / element as u32))
    };
    fits(send_bytes, WQE_SIZE, MIN_SENDS.into(), MAX_SENDS)
        && (receive_bytes == 0 || fits(receive_bytes, size_of::<RxDescriptor>(), 1, MAX_RECEIVES))
}

/// The 32 bits that were stored to a register.
fn stored(doorbell: Doorbell) -> u32 {
    ((doorbell.value >> u32::BITS) as u32).swap_bytes()
}
