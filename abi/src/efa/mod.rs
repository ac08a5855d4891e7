//! Formats of EFA, Amazon's Elastic Fabric Adapter.
//!
//! [`command`] is what a provider exchanges with the kernel driver, and [`io`] with the adapter.
//! [`admin`] and [`registers`] lie between the kernel driver and the adapter. All of it is
//! little-endian, as are the machines that have an EFA.

pub mod admin;
pub mod command;
pub mod io;
pub mod registers;

/// The driver's ABI version, as discovery reports it.
pub const ABI_VERSION: u32 = 1;

/// Amazon's PCI vendor id.
pub const PCI_VENDOR: u16 = 0x1d0f;

/// The PCI device id of the first generation, whose CQs have several sub-CQs.
pub const PCI_DEVICE: u16 = 0xefa0;
