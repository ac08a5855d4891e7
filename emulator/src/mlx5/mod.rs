//! The rings of a ConnectX-5. A front makes each from a typed context.

mod clock;
pub mod cq;
pub mod key;
mod qp;
mod receive;
mod wqe;

pub use clock::{CLOCK_KHZ, CLOCK_MASK, Clock};
pub(crate) use clock::{COUNTER_OFFSET, NANOSECONDS_PER_CYCLE, nanoseconds};
pub use cq::{CqContext, CqRing};
pub use qp::{Geometry, Privilege, QpContext, QpRings};
pub use receive::SrqRing;
use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::doorbell::{BLUEFLAME_OFFSET, CQ_DOORBELL_OFFSET, UAR_SIZE};

use crate::hca::{Doorbell, Target};

/// The largest send WQE, in bytes.
pub const MAX_SEND_WQE: usize = 1024;
/// The largest receive WQE, in bytes.
pub const MAX_RECEIVE_WQE: usize = 512;
/// Bytes in a BlueFlame register, of which a doorbell takes either half.
pub const REGISTER_SIZE: usize = 512;

/// The number of the queue pair that carries management datagrams.
pub const GSI_QP: u32 = 1;

/// The queue that a store to a UAR is a doorbell for, if it is one.
pub fn target(doorbell: Doorbell) -> Option<Target> {
    // The second word of either doorbell holds the number: a CQ's low, a QP's high.
    let word = doorbell.value as u32;
    match doorbell.register {
        CQ_DOORBELL_OFFSET => Some(Target::Completion(word & NUMBER_MASK)),
        register @ BLUEFLAME_OFFSET..UAR_SIZE if register.is_multiple_of(REGISTER_SIZE / 2) => {
            Some(Target::Work(word >> u8::BITS))
        }
        _ => None,
    }
}
