//! The firmware of a ConnectX-5 with one port, as Linux's `mlx5_core` and `mlx5_ib` use it.
//!
//! ```text
//! BAR 0   0x0000      version, command queue and its doorbell
//!         0x1000      clock, health counter
//!         0x2000      MSI-X
//!         0x40000     UARs, a page each
//!         31 MiB      device memory
//! ```

#[macro_use]
mod request;

mod capabilities;
mod command_queue;
mod cq;
mod dispatch;
mod doorbells;
mod ethernet;
mod events;
mod key;
mod modify;
mod objects;
mod port;
mod port_registers;
mod qp;
mod srq;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use capabilities::{LOG_MAX_KEYS, LOG_MAX_QUEUES};
use dispatch::Stage;
use doorbells::Gathering;
use ethernet::SendQueue;
use events::Firmware;
use key::KeyTables;
use objects::{Kind, Objects};
pub use port::LinkLayer;
use port::Port;
use uverbs_abi::mlx5::NUMBER_MASK;
use uverbs_abi::mlx5::doorbell::UAR_SIZE;
use uverbs_abi::mlx5::firmware::registers::{
    CLOCK, COMMAND_DOORBELL, COMMAND_QUEUE, HEALTH_COUNTER, INTERFACE_REVISION, VERSION,
};
use uverbs_emulator::hca::Hca;
use uverbs_emulator::memory::{Dma, Mapping, Memory};
use uverbs_emulator::mlx5::Clock;
use uverbs_emulator::transport::Transport;

use crate::cable::Cable;
use crate::function::{count, read_register};
use crate::{Counters, Description, Function, Guest};

const PCI_VENDOR: u16 = 0x15b3;
const PCI_DEVICE: u16 = 0x1017;
/// Major, minor and subminor.
const FIRMWARE_VERSION: [u16; 3] = [16, 35, 4030];
const VECTORS: u16 = 16;

const BAR_SIZE: u64 = 32 << 20;
const VECTOR_TABLE: u32 = 0x2000;
const PENDING_BITS: u32 = 0x3000;
const UARS: u64 = 0x40 * UAR_SIZE as u64;
const DEVICE_MEMORY: u64 = 31 << 20;
const DEVICE_MEMORY_SIZE: u32 = 128 << 10;

/// The low half of the command queue's address.
const COMMAND_QUEUE_LOW: u64 = COMMAND_QUEUE + 4;

/// The device.
pub struct Mlx5 {
    guest: Arc<Guest>,
    clock: Arc<Clock>,
    counters: Counters,
    /// The bus address of the command queue.
    command_queue: u64,
    stage: Stage,
    /// The driver may lower it, until it initialises the device.
    log_max_queues: u8,
    hca: Hca<Firmware>,
    transport: Transport,
    cable: Cable,
    objects: Objects,
    keys: KeyTables,
    /// The start and the end of each allocation of device memory, in the BAR.
    device_memory: BTreeMap<u64, u64>,
    /// Each multicast group with each of its queue pairs.
    members: HashSet<(Ipv6Addr, u32)>,
    send_queues: HashMap<u32, SendQueue>,
    gathering: Vec<Gathering>,
}

impl Mlx5 {
    /// The device as it is after a reset.
    pub fn new(guest: &Arc<Guest>, link_layer: LinkLayer) -> io::Result<Self> {
        let device_memory = Mapping::anonymous(DEVICE_MEMORY_SIZE as usize)?;
        guest.map(Guest::DEVICE_MEMORY, device_memory);
        Ok(Self::empty(guest, link_layer, Arc::new(Clock::new()?)))
    }

    fn empty(guest: &Arc<Guest>, link_layer: LinkLayer, clock: Arc<Clock>) -> Self {
        let port = Port::new(link_layer);
        // Keys need not be secret, since no packet comes from outside. A seed makes runs repeat.
        let mut memory = Memory::new(guest.clone(), 1 << LOG_MAX_KEYS, Some(0));
        Self {
            guest: Arc::clone(guest),
            clock,
            counters: Counters::default(),
            command_queue: 0,
            stage: Stage::Disabled,
            log_max_queues: LOG_MAX_QUEUES,
            transport: Transport::new(port.address()),
            cable: Cable::default(),
            objects: Objects::new(LOG_MAX_QUEUES),
            keys: KeyTables::new(&mut memory),
            hca: Hca::new(Firmware::new(guest, port), memory),
            device_memory: BTreeMap::new(),
            members: HashSet::new(),
            send_queues: HashMap::new(),
            gathering: Vec::new(),
        }
    }

    /// Forgets every object and setting, and enters `stage`.
    fn tear_down(&mut self, stage: Stage) {
        let (link_layer, page_faults) =
            (self.hca.front.port.link_layer, self.hca.front.page_faults);
        *self = Self {
            counters: self.counters,
            command_queue: self.command_queue,
            stage,
            ..Self::empty(&self.guest, link_layer, Arc::clone(&self.clock))
        };
        self.hca.front.page_faults = page_faults;
    }

    fn is_roce(&self) -> bool {
        self.hca.front.port.link_layer == LinkLayer::Ethernet
    }
}

/// The bus address behind an offset in the BAR, if that lies in or past device memory.
fn in_device_memory(offset: u64) -> Option<u64> {
    Guest::DEVICE_MEMORY.checked_add(offset.checked_sub(DEVICE_MEMORY)?)
}

impl Function for Mlx5 {
    fn description(&self) -> Description {
        const ETHERNET: u32 = 0x02_00_00;
        const INFINIBAND: u32 = 0x02_07_00;
        Description {
            vendor: PCI_VENDOR,
            device: PCI_DEVICE,
            class: if self.is_roce() { ETHERNET } else { INFINIBAND },
            bars: [BAR_SIZE, 0, 0],
            vectors: VECTORS,
            vector_table: VECTOR_TABLE,
            pending_bits: PENDING_BITS,
        }
    }

    fn read(&mut self, _: usize, offset: u64, into: &mut [u8]) {
        if let Some(address) = in_device_memory(offset) {
            // What lies past its end reads as zeros.
            let _ = self.guest.read(address, into);
            return;
        }
        let [major, minor, subminor] = FIRMWARE_VERSION;
        let version = [minor, major, INTERFACE_REVISION, subminor].map(u16::to_be_bytes);
        let queue = self.command_queue | command_queue::GEOMETRY;
        let cycles = self.clock.tick();
        let health = (cycles >> 16) as u32 & NUMBER_MASK;
        read_register(version.as_flattened(), VERSION, offset, into);
        read_register(&queue.to_be_bytes(), COMMAND_QUEUE, offset, into);
        read_register(&cycles.to_be_bytes(), CLOCK, offset, into);
        read_register(&health.to_be_bytes(), HEALTH_COUNTER, offset, into);
    }

    fn write(&mut self, _: usize, offset: u64, from: &[u8]) {
        const LOW_HALF: u64 = u32::MAX as u64;
        if let Some(address) = in_device_memory(offset) {
            // A store past its end is lost.
            let _ = self.guest.write(address, from);
            return;
        }
        let word = from.try_into().map(u32::from_be_bytes);
        match (offset, word) {
            (COMMAND_QUEUE, Ok(high)) => {
                self.command_queue = u64::from(high) << u32::BITS | self.command_queue & LOW_HALF;
            }
            (COMMAND_QUEUE_LOW, Ok(low)) => {
                let page = u64::from(low) & !(command_queue::SIZE - 1);
                self.command_queue = self.command_queue & !LOW_HALF | page;
            }
            (COMMAND_DOORBELL, Ok(slots)) => {
                // Work that was posted before the command gets its turn first.
                self.end_gathering(|gathering| !gathering.is_nop());
                self.advance(Instant::now());
                self.run_commands(slots);
            }
            (UARS.., _) => self.store_to_uar(offset, from),
            _ => log::warn!("ignored a store of {} bytes at {offset:#x}", from.len()),
        }
    }

    fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.end_gathering(|gathering| gathering.deadline <= now);
        let arrives = |firmware: &Firmware, frame: &mut _| firmware.port.arrives(frame);
        let traffic = self
            .cable
            .advance(&mut self.hca, &mut self.transport, now, arrives);
        let gathering = self.gathering.iter().map(|gathering| gathering.deadline);
        gathering.chain(traffic).min()
    }

    fn counters(&self) -> Counters {
        Counters {
            page_faults: self.hca.front.page_faults,
            uars: self.objects.count(Kind::Uar).into(),
            ..self.counters
        }
    }
}

impl fmt::Debug for Mlx5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut device = f.debug_struct("Mlx5");
        device.field("stage", &self.stage).finish_non_exhaustive()
    }
}
