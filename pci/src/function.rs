//! A PCI function: what a device provides, and the configuration space that is made of it.

use std::ops::Range;
use std::time::Instant;

use zerocopy::little_endian::U32;
use zerocopy::{Immutable, IntoBytes};

/// A device. Whatever a guest does to it, no method may panic or block.
pub trait Function: Send {
    /// What the guest finds on its bus.
    fn description(&self) -> Description;

    /// Reads from a BAR, into zeros.
    fn read(&mut self, bar: usize, offset: u64, into: &mut [u8]);

    /// Writes to a BAR.
    fn write(&mut self, bar: usize, offset: u64, from: &[u8]);

    /// Does a bounded amount of the work that is due, and says when to be called again at the
    /// latest. It is also called after each write.
    fn advance(&mut self, now: Instant) -> Option<Instant>;

    /// What the device has been asked to do so far.
    fn counters(&self) -> Counters;
}

/// The fixed facts of a PCI Express endpoint with MSI-X.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// The vendor's ID.
    pub vendor: u16,
    /// The device's ID.
    pub device: u16,
    /// Class, subclass and programming interface.
    pub class: u32,
    /// The sizes of BARs 0, 2 and 4, which are 64 bits wide: a power of two, or zero for none.
    pub bars: [u64; 3],
    /// How many interrupt vectors it has, at least one.
    pub vectors: u16,
    /// Where the MSI-X table lies in BAR 0.
    pub vector_table: u32,
    /// Where the MSI-X pending bits lie in BAR 0.
    pub pending_bits: u32,
}

/// Counts that wrap around. A guest reads them from configuration space, at [`Self::OFFSET`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(C)]
pub struct Counters {
    /// Firmware commands.
    pub commands: U32,
    /// Those of them that were refused.
    pub refused: U32,
    /// Send doorbells, and requests for completion events.
    pub doorbells: U32,
    /// The stores that made those doorbells, and copied WQEs to the device.
    pub stores: U32,
    /// WQEs that were copied whole to the device.
    pub pushed_wqes: U32,
    /// Page faults reported to the driver.
    pub page_faults: U32,
    /// Doorbell pages in use now.
    pub uars: U32,
}

impl Counters {
    /// Their place, among the registers that PCI leaves to each device.
    pub const OFFSET: usize = 0xe0;
}

/// Adds one to a counter.
pub(crate) fn count(counter: &mut U32) {
    counter.set(counter.get().wrapping_add(1));
}

// Offsets in configuration space.
const VENDOR: usize = 0x00;
const DEVICE: usize = 0x02;
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const CLASS: usize = 0x08;
const FIRST_BAR: usize = 0x10;
const SUBSYSTEM: usize = 0x2c;
const FIRST_CAPABILITY: usize = 0x34;
const EXPRESS: usize = 0x60;
const EXPRESS_DEVICE_CONTROL: usize = EXPRESS + 8;
const MSIX: usize = 0x9c;

const HAS_CAPABILITIES: u16 = 1 << 4;
/// A BAR of prefetchable memory, 64 bits wide.
const WIDE_MEMORY: u8 = 0x0c;
const EXPRESS_ID: u8 = 0x10;
/// Version 2 of that capability, for an endpoint.
const EXPRESS_ENDPOINT: u16 = 2;
const MSIX_ID: u8 = 0x11;

/// The registers that keep what is written. The monitor sizes and places the BARs itself.
const WRITABLE: [Range<usize>; 3] = [
    COMMAND..COMMAND + 2,
    EXPRESS_DEVICE_CONTROL..EXPRESS_DEVICE_CONTROL + 2,
    MSIX + 3..MSIX + 4,
];

pub(crate) struct ConfigSpace([u8; Self::SIZE]);

impl ConfigSpace {
    pub(crate) const SIZE: usize = 4096;

    pub(crate) fn new(description: &Description) -> Self {
        let mut space = Self([0; Self::SIZE]);
        space.set(VENDOR, &description.vendor.to_le_bytes());
        space.set(DEVICE, &description.device.to_le_bytes());
        space.set(STATUS, &HAS_CAPABILITIES.to_le_bytes());
        space.set(CLASS, &(description.class << u8::BITS).to_le_bytes());
        for (pair, _) in (0..).zip(description.bars).filter(|(_, size)| *size != 0) {
            space.set(FIRST_BAR + pair * size_of::<u64>(), &[WIDE_MEMORY]);
        }
        space.set(SUBSYSTEM, &description.vendor.to_le_bytes());
        space.set(FIRST_CAPABILITY, &[EXPRESS as u8]);
        space.set(EXPRESS, &[EXPRESS_ID, MSIX as u8]);
        space.set(EXPRESS + 2, &EXPRESS_ENDPOINT.to_le_bytes());
        space.set(MSIX, &[MSIX_ID, 0]);
        space.set(MSIX + 2, &(description.vectors - 1).to_le_bytes());
        space.set(MSIX + 4, &description.vector_table.to_le_bytes());
        space.set(MSIX + 8, &description.pending_bits.to_le_bytes());
        space
    }

    fn set(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    pub(crate) fn read(&mut self, offset: u64, into: &mut [u8], counters: Counters) {
        self.set(Counters::OFFSET, counters.as_bytes());
        read_register(&self.0, 0, offset, into);
    }

    pub(crate) fn write(&mut self, offset: u64, from: &[u8]) {
        for (at, &byte) in (offset as usize..Self::SIZE).zip(from) {
            if WRITABLE.iter().any(|register| register.contains(&at)) {
                self.0[at] = byte;
            }
        }
    }
}

/// Serves a read at `offset` with whatever part of it lies in `register`, which starts at `start`.
pub(crate) fn read_register(register: &[u8], start: u64, offset: u64, into: &mut [u8]) {
    let skipped = |from: u64, to: u64| to.saturating_sub(from) as usize;
    let source = register.iter().skip(skipped(start, offset));
    for (slot, byte) in into.iter_mut().skip(skipped(offset, start)).zip(source) {
        *slot = *byte;
    }
}
