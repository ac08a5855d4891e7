//! The firmware of an EFA, as Linux's `efa` driver uses it.
//!
//! ```text
//! BAR 0   registers, and from 0x2000 MSI-X
//! BAR 2   send rings, each at its QP's number times the largest size
//! BAR 4   doorbells, a page for each QP and then one for each CQ
//! ```

mod admin;
mod events;
mod features;
mod queues;
mod regions;
mod registers;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Instant;

use events::Firmware;
use registers::Registers;
use uverbs_abi::efa::io::{LKEY_MASK, WQE_SIZE};
use uverbs_abi::efa::registers::{MEMORY_BAR, REGISTER_BAR};
use uverbs_abi::efa::{PCI_DEVICE, PCI_VENDOR};
use uverbs_emulator::efa::{Addresses, MAX_REGIONS, MAX_SENDS, RECEIVE_DOORBELL, SEND_DOORBELL};
use uverbs_emulator::hca::{Doorbell, Hca, Numbers, Target};
use uverbs_emulator::link::{Frame, PortAddress};
use uverbs_emulator::memory::Memory;
use uverbs_emulator::transport::Transport;

use crate::cable::Cable;
use crate::function::count;
use crate::{Counters, Description, Function, Guest};

const PORT: PortAddress = PortAddress {
    lid: 0,
    gid: Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, 1),
    mtu: 4096,
};

const VECTORS: u16 = 9;
const DOORBELL_BAR: u8 = 4;
const PAGE: u32 = 4096;
/// Of each kind of object but regions and address handles.
const MAX_OBJECTS: u32 = 960;
/// Their numbers are less than this.
const NUMBERS: u32 = MAX_OBJECTS.next_power_of_two();
const MAX_SEND_RING: u32 = MAX_SENDS * WQE_SIZE as u32;
/// The offsets of a QP's doorbells in their page.
const SENDS: u32 = 0;
const RECEIVES: u32 = 8;

/// Objects that are nothing but their numbers.
struct Names {
    numbers: Numbers,
    live: HashSet<u32>,
}

impl Names {
    fn new() -> Self {
        Self {
            numbers: numbers(),
            live: HashSet::new(),
        }
    }
}

fn numbers() -> Numbers {
    Numbers::new(MAX_OBJECTS, false, Some(0))
}

/// The device.
pub struct Efa {
    guest: Arc<Guest>,
    counters: Counters,
    registers: Registers,
    hca: Hca<Firmware>,
    transport: Transport,
    cable: Cable,
    pds: Names,
    uars: Names,
    cq_numbers: Numbers,
    qp_numbers: Numbers,
    /// The protection domain and the count of pages of each, by its key.
    regions: HashMap<u32, (u32, usize)>,
    /// The sum of those counts.
    region_pages: usize,
    addresses: Addresses,
}

impl Efa {
    /// The device as it is after a reset.
    pub fn new(guest: &Arc<Guest>) -> Self {
        // Keys need not be secret, since no packet comes from outside. A seed makes runs repeat.
        let mut memory = Memory::new(guest.clone(), MAX_REGIONS, Some(0));
        memory.keys.restrict(LKEY_MASK);
        Self {
            guest: Arc::clone(guest),
            counters: Counters::default(),
            registers: Registers::default(),
            hca: Hca::new(Firmware::new(guest), memory),
            transport: Transport::new(PORT),
            cable: Cable::default(),
            pds: Names::new(),
            uars: Names::new(),
            cq_numbers: numbers(),
            qp_numbers: numbers(),
            regions: HashMap::new(),
            region_pages: 0,
            addresses: Addresses::default(),
        }
    }

    /// A store that isn't of whole words inside a QP's ring is lost.
    fn store_to_send_ring(&mut self, offset: u64, from: &[u8]) {
        count(&mut self.counters.stores);
        let number = u32::try_from(offset / u64::from(MAX_SEND_RING)).ok();
        let within = (offset % u64::from(MAX_SEND_RING)) as usize;
        let Some(qp) = number.and_then(|number| self.hca.qps.get(&number)) else {
            return;
        };
        let ring = &qp.front.sends;
        if (within | from.len()).is_multiple_of(size_of::<u32>())
            && within + from.len() <= ring.size()
        {
            ring.write(within, from);
        }
    }

    fn ring(&mut self, offset: u32, word: [u8; 4]) {
        let (target, register) = match (offset / PAGE, offset % PAGE) {
            (qp @ ..NUMBERS, SENDS) => (Target::Work(qp), SEND_DOORBELL),
            (qp @ ..NUMBERS, RECEIVES) => (Target::Work(qp), RECEIVE_DOORBELL),
            (page @ NUMBERS.., 0) => (Target::Completion(page - NUMBERS), 0),
            _ => return log::warn!("ignored a doorbell at {offset:#x}"),
        };
        count(&mut self.counters.stores);
        count(&mut self.counters.doorbells);
        let doorbell = Doorbell {
            uar: 0,
            register,
            value: u64::from(u32::from_be_bytes(word)) << u32::BITS,
        };
        self.hca.ring(&mut self.transport, target, doorbell);
    }
}

impl Function for Efa {
    fn description(&self) -> Description {
        const ETHERNET: u32 = 0x02_00_00;
        Description {
            vendor: PCI_VENDOR,
            device: PCI_DEVICE,
            class: ETHERNET,
            bars: [4 * PAGE, NUMBERS * MAX_SEND_RING, 2 * NUMBERS * PAGE].map(u64::from),
            vectors: VECTORS,
            vector_table: 2 * PAGE,
            pending_bits: 3 * PAGE,
        }
    }

    /// Its driver loads nothing from a BAR.
    fn read(&mut self, _: usize, _: u64, _: &mut [u8]) {}

    fn write(&mut self, bar: usize, offset: u64, from: &[u8]) {
        match (bar as u8, u32::try_from(offset), from.try_into()) {
            (MEMORY_BAR, ..) => self.store_to_send_ring(offset, from),
            (REGISTER_BAR, Ok(offset), Ok(word)) => self.store(offset, u32::from_le_bytes(word)),
            (DOORBELL_BAR, Ok(offset), Ok(word)) => self.ring(offset, word),
            _ => log::warn!("ignored a store of {} bytes at {offset:#x}", from.len()),
        }
    }

    fn advance(&mut self, now: Instant) -> Option<Instant> {
        let arrives = |_: &Firmware, frame: &mut Frame| frame.path.leads_to(PORT);
        (self.cable).advance(&mut self.hca, &mut self.transport, now, arrives)
    }

    fn counters(&self) -> Counters {
        Counters {
            uars: (self.uars.live.len() as u32).into(),
            ..self.counters
        }
    }
}

impl fmt::Debug for Efa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Efa").finish_non_exhaustive()
    }
}
