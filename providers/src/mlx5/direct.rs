//! Direct verbs: the addresses with which a program drives mlx5's rings itself.
//!
//! Each address is valid for as long as the object that it came from. Once a program writes to a
//! ring, the provider's own counters for that ring are stale.

use std::any::Any;
use std::ptr::NonNull;

use uverbs_abi::mlx5::command::PortInfo;
use uverbs_abi::mlx5::ioctl::query_port;
use uverbs_abi::mlx5::wqe::AddressVector;
use zerocopy::IntoBytes;

pub use super::context::Device;
use super::queues::ProtectionDomain;
use crate::{
    Adapter, AnyAddress, AnyCompletionRing, AnySendRing, AnySharedRing, Attribute, Domain, Error,
    Result,
};

const NOT_MLX5: Error = Error::Unsupported("mlx5's direct verbs");

/// An array of WQEs, basic blocks or CQEs.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// The first entry.
    pub start: NonNull<u8>,
    /// Zero or a power of two.
    pub entries: u32,
    /// Bytes in an entry.
    pub stride: u32,
}

/// A QP's rings and doorbell.
#[derive(Clone, Copy, Debug)]
pub struct Qp {
    /// Its send ring, in basic blocks.
    pub send: Ring,
    /// Its receive ring.
    pub receive: Ring,
    /// Its doorbell record.
    pub record: NonNull<u8>,
    /// Its doorbell register.
    pub register: NonNull<u8>,
    /// Bytes in each half of the register; zero if it takes 8-byte doorbells only.
    pub blue_flame_size: u32,
    /// The mmap offset of the register's page.
    pub mmap_offset: u64,
}

/// A CQ's ring and doorbell.
#[derive(Clone, Copy, Debug)]
pub struct Cq {
    /// The adapter's number for it.
    pub number: u32,
    /// Its ring, until the next resize.
    pub ring: Ring,
    /// Its doorbell record.
    pub record: NonNull<u8>,
    /// The UAR through which it is armed.
    pub uar: NonNull<u8>,
}

/// An SRQ's ring.
#[derive(Clone, Copy, Debug)]
pub struct Srq {
    /// The adapter's number for it.
    pub number: u32,
    /// Its ring.
    pub ring: Ring,
    /// Its doorbell record.
    pub record: NonNull<u8>,
    /// The first WQE on the free list.
    pub head: u32,
    /// The last one.
    pub tail: u32,
}

/// The mlx5 device behind `adapter`.
pub fn device(adapter: &dyn Adapter) -> Result<&Device> {
    (adapter as &dyn Any).downcast_ref().ok_or(NOT_MLX5)
}

impl Device {
    /// Whether WQEs can be written to a register whole.
    pub fn has_blue_flame(&self) -> bool {
        self.context.uars.has_blue_flame()
    }

    /// What the driver knows of a port's place in the adapter's switch.
    pub fn query_port(&self, port: u32) -> Result<PortInfo> {
        let mut info = PortInfo::default();
        self.context.host.call(
            query_port::OBJECT,
            query_port::METHOD,
            &mut [
                Attribute::Input(query_port::PORT_NUM, port.as_bytes()),
                Attribute::Output(query_port::INFO, info.as_mut_bytes()),
            ],
        )?;
        Ok(info)
    }
}

/// The adapter's number for a protection domain.
pub fn pd_number(domain: &dyn Domain) -> Result<u32> {
    let domain: Option<&ProtectionDomain> = (domain as &dyn Any).downcast_ref();
    Ok(domain.ok_or(NOT_MLX5)?.number)
}

/// Hands over the rings of the QP that `ring` belongs to.
pub fn qp(ring: &AnySendRing) -> Result<Qp> {
    let AnySendRing::Mlx5(ring) = ring else {
        return Err(NOT_MLX5);
    };
    ring.hand_over()
}

/// Hands over a CQ. Its entries are then left alone when one of its QPs is reset or destroyed.
pub fn cq(ring: &AnyCompletionRing) -> Result<Cq> {
    let AnyCompletionRing::Mlx5(ring) = ring else {
        return Err(NOT_MLX5);
    };
    ring.hand_over()
}

/// Hands over an SRQ.
pub fn srq(ring: &AnySharedRing) -> Result<Srq> {
    let AnySharedRing::Mlx5(ring) = ring else {
        return Err(NOT_MLX5);
    };
    Ok(ring.hand_over())
}

/// The segment that a datagram's WQE copies.
pub fn address_vector(address: &AnyAddress) -> Result<&AddressVector> {
    let AnyAddress::Mlx5(address) = address else {
        return Err(NOT_MLX5);
    };
    Ok(address.vector())
}
