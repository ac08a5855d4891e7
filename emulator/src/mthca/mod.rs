//! The rings of the InfiniHost models, Tavor and Arbel.

mod chain;
mod cq;
mod qp;
mod records;
mod srq;
mod wqe;

pub(crate) use cq::Cq;
pub(crate) use qp::Qp;
pub(crate) use records::Counter;
pub(crate) use srq::Srq;
use uverbs_abi::mthca::Register;
pub(crate) use wqe::{Queue, Region, Sender};

use crate::hca::Doorbell;

/// The register that a store went to.
pub(crate) fn register(doorbell: Doorbell) -> Option<Register> {
    Register::at(doorbell.register as u64)
}
