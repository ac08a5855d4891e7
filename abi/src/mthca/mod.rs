//! Mellanox InfiniHost adapters, which Linux drives with `ib_mthca`.
//!
//! There are two [generations](Generation). They share their WQE and CQE formats, and differ in
//! how software tells the adapter about new work.

mod address;
mod command;
mod cqe;
mod doorbell;
mod geometry;
mod wqe;

pub use address::{AddressVector, GlobalRoute, Path};
pub use command::{
    ABI_VERSION, AllocContextResponse, AllocPdResponse, CreateCq, CreateCqResponse, CreateQp,
    CreateSrq, CreateSrqResponse, MrAttributes, RegMr, ResizeCq,
};
pub use cqe::{Arrival, Cqe, ErrorCqe, Source};
pub use doorbell::{
    ArbelSendDoorbell, Arm, CqCommand, CqDoorbell, RECORD_PAGE_SIZE, RECORDS_PER_PAGE,
    ReceiveDoorbell, Record, RecordKind, Register, TavorSendDoorbell,
};
pub use geometry::{QpGeometry, QueueGeometry, Service, cq_entries};
pub use wqe::{
    ArbelUdSegment, AtomicSegment, DataSegment, InlineHeader, Link, NextSegment, Opcode,
    RemoteSegment, SEGMENT_SIZE, TavorUdSegment, WqeFlags,
};

// mlx5 kept these codes, but for those of reliable datagrams, which Linux never offered.
pub use crate::mlx5::cqe::Syndrome;

/// The two programming models of the family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// InfiniHost, and InfiniHost III in compatibility mode. Every doorbell is a register write,
    /// and the adapter finds each WQE through the link in the one before.
    Tavor,
    /// InfiniHost III without memory of its own ("mem-free"). Queues are arrays whose length is a
    /// power of two, and their counters are records in host memory.
    Arbel,
}

impl Generation {
    const VENDORS: [u16; 2] = [Self::MELLANOX, Self::TOPSPIN];
    /// The PCI vendor that makes these adapters.
    pub const MELLANOX: u16 = 0x15b3;
    const TOPSPIN: u16 = 0x1867;

    /// The generation of a PCI function, if it is one of the family.
    pub fn of_pci(vendor: u16, device: u16) -> Option<Self> {
        Self::of_part(device).filter(|_| Self::VENDORS.contains(&vendor))
    }

    /// The generation of an adapter known to be of the family, from its PCI device id.
    pub fn of_part(device: u16) -> Option<Self> {
        [Self::Tavor, Self::Arbel]
            .into_iter()
            .find(|generation| generation.parts().contains(&device))
    }

    /// The PCI device ids of this generation, beginning with the chip that gave it its name.
    pub const fn parts(self) -> &'static [u16] {
        match self {
            Self::Tavor => &[0x5a44, 0x6278],
            Self::Arbel => &[0x6282, 0x6274, 0x5e8c],
        }
    }
}

/// Queue numbers are 24 bits wide wherever they appear.
pub const NUMBER_MASK: u32 = 0x00ff_ffff;

#[inline]
const fn join(high: u32, low: u32) -> u64 {
    (high as u64) << u32::BITS | low as u64
}

#[inline]
const fn split(doorbell: u64) -> (u32, u32) {
    ((doorbell >> u32::BITS) as u32, doorbell as u32)
}

#[cfg(test)]
mod tests {
    use super::Generation;

    #[test]
    fn compatibility_mode_is_programmed_as_tavor() {
        assert_eq!(Generation::of_pci(0x15b3, 0x6278), Some(Generation::Tavor));
        assert_eq!(Generation::of_pci(0x1867, 0x6274), Some(Generation::Arbel));
        assert_eq!(Generation::of_pci(0x8086, 0x6274), None);
        assert_eq!(Generation::of_pci(0x15b3, 0x1017), None);
    }
}
