//! mlx5's direct verbs, on this crate's objects. Each fails on a device of another driver.

use std::ptr::NonNull;

use uverbs_abi::mlx5::wqe::AddressVector;
use uverbs_providers::mlx5dv as provider;
pub use uverbs_providers::mlx5dv::{Cq, Device, Qp, Ring, Srq};

use super::Untyped;
use crate::memory::DeviceMemory;
use crate::{AddressHandle, CompletionQueue, Context, ProtectionDomain, Raw, Result};
use crate::{SendQueue, SharedReceiveQueue};

/// The provider's view of the device.
pub fn device(context: &Context) -> Result<&Device> {
    Ok(provider::device(context.provider())?)
}

/// The adapter's number for the domain.
pub fn pd_number(pd: &ProtectionDomain) -> Result<u32> {
    Ok(provider::pd_number(pd.provider()?)?)
}

/// The rings and the doorbell of the queue pair.
pub fn qp(sends: &SendQueue<Untyped, Raw>) -> Result<Qp> {
    Ok(provider::qp(sends.for_provider())?)
}

/// The ring and the doorbell of the CQ.
pub fn cq(cq: &CompletionQueue<Raw>) -> Result<Cq> {
    Ok(provider::cq(&cq.reader.gate().visit().ring)?)
}

/// The ring of the queue, with every completed WQE back on its free list.
pub fn srq(srq: &mut SharedReceiveQueue<Raw>) -> Result<Srq> {
    srq.free_slots();
    Ok(srq.poster.hold(|poster| provider::srq(&poster.ring))?)
}

/// The address as a datagram's WQE states it.
pub fn address_vector(address: &AddressHandle) -> Result<&AddressVector> {
    Ok(provider::address_vector(address.for_provider())?)
}

/// Where the memory is mapped, and its offset in the adapter's own address space.
pub fn device_memory(memory: &DeviceMemory) -> Result<(NonNull<u8>, u64)> {
    device(memory.context())?;
    memory.addresses()
}
