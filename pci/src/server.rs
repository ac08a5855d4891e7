//! The vfio-user server. Its client is the virtual machine monitor, which it trusts.
//!
//! No BAR is mapped into the guest, so each access is a message, and the device sees every store.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;
use std::{fmt, io, thread};

use memmap2::MmapOptions;
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_ERR_IRQ_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use crate::function::ConfigSpace;
use crate::guest::lock;
use crate::{Description, Function, Guest};

/// Makes a device as it is after a reset.
type PlugIn<'a> = dyn Fn(&Arc<Guest>) -> io::Result<Box<dyn Function>> + Sync + 'a;

/// A device that waits for its virtual machine.
pub struct Server<'a> {
    socket: vfio_user::Server,
    slot: Slot<'a>,
}

/// What the two threads share.
struct Slot<'a> {
    plug_in: Box<PlugIn<'a>>,
    guest: Arc<Guest>,
    state: Mutex<State>,
    /// Makes the timers' thread look at `alarm` and `stopping` again.
    changed: Condvar,
}

struct State {
    function: Box<dyn Function>,
    config: ConfigSpace,
    /// When the timers' thread wakes at the latest.
    alarm: Option<Instant>,
    stopping: bool,
}

impl State {
    fn new(function: Box<dyn Function>) -> Self {
        Self {
            config: ConfigSpace::new(&function.description()),
            function,
            alarm: None,
            stopping: false,
        }
    }
}

impl<'a> Server<'a> {
    /// Listens at `path`. `plug_in` makes the device, now and at each reset.
    pub fn bind(
        path: &Path,
        plug_in: impl Fn(&Arc<Guest>) -> io::Result<Box<dyn Function>> + Sync + 'a,
    ) -> io::Result<Self> {
        let guest = Arc::default();
        let function = plug_in(&guest)?;
        let description = function.description();
        let interrupts = (0..VFIO_PCI_NUM_IRQS).map(|index| IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD,
            count: match index {
                VFIO_PCI_MSIX_IRQ_INDEX => description.vectors.into(),
                // It is never raised, but QEMU warns of a device without it.
                VFIO_PCI_ERR_IRQ_INDEX => 1,
                _ => 0,
            },
        });
        let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| region(&description, index));
        let socket = vfio_user::Server::new(path, true, interrupts.collect(), regions.collect());
        Ok(Self {
            socket: socket.map_err(io::Error::other)?,
            slot: Slot {
                plug_in: Box::new(plug_in),
                guest,
                state: Mutex::new(State::new(function)),
                changed: Condvar::new(),
            },
        })
    }

    /// Serves one client, until it disconnects.
    pub fn run(self) -> io::Result<()> {
        let slot = &self.slot;
        thread::scope(|scope| {
            scope.spawn(|| slot.keep_time());
            self.socket
                .run(&mut Session(slot))
                .map_err(io::Error::other)
        })
    }
}

impl fmt::Debug for Server<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

fn region(description: &Description, index: u32) -> ServerRegion {
    let size = match index {
        VFIO_PCI_CONFIG_REGION_INDEX => ConfigSpace::SIZE as u64,
        0 | 2 | 4 => description.bars[index as usize / 2],
        _ => 0,
    };
    let access = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
    ServerRegion {
        region_info: vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: if size == 0 { 0 } else { access },
            index,
            size,
            ..vfio_region_info::default()
        },
        sparse_areas: Vec::new(),
        mmap_fd: None,
    }
}

impl Slot<'_> {
    /// The life of the timers' thread.
    fn keep_time(&self) {
        loop {
            let mut state = lock(&self.state);
            let now = Instant::now();
            match state.alarm {
                _ if state.stopping => return,
                None => drop(self.changed.wait(state)),
                Some(alarm) if alarm > now => drop(self.changed.wait_timeout(state, alarm - now)),
                Some(_) => {
                    state.alarm = state.function.advance(now);
                    drop(state);
                    // A long transfer must not keep the guest from its registers.
                    thread::yield_now();
                }
            }
        }
    }
}

/// One client's connection.
struct Session<'a, 'b>(&'a Slot<'b>);

impl Drop for Session<'_, '_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.stopping = true;
        self.0.changed.notify_one();
    }
}

impl ServerBackend for Session<'_, '_> {
    fn region_read(&mut self, region: u32, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let state = &mut *lock(&self.0.state);
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => {
                state.config.read(offset, into, state.function.counters());
            }
            bar => state.function.read(bar as usize, offset, into),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, from: &[u8]) -> io::Result<()> {
        let mut state = lock(&self.0.state);
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => state.config.write(offset, from),
            bar => state.function.write(bar as usize, offset, from),
        }
        let deadline = state.function.advance(Instant::now());
        if deadline.is_some_and(|deadline| state.alarm.is_none_or(|alarm| deadline < alarm)) {
            state.alarm = deadline;
            drop(state);
            self.0.changed.notify_one();
        }
        Ok(())
    }

    /// ROMs, and RAM that the monitor doesn't share, come without a file and stay out of reach.
    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        if let Some(file) = file.filter(|_| flags.contains(DmaMapFlags::WRITE)) {
            let mut options = MmapOptions::new();
            let pages = options.offset(offset).len(size as usize).map_raw(&file)?;
            self.0.guest.map(address, pages.into());
        }
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        self.0
            .guest
            .unmap(match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
                true => 0..Guest::DEVICE_MEMORY,
                false => address..address.saturating_add(size),
            });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        let function = (self.0.plug_in)(&self.0.guest)?;
        *lock(&self.0.state) = State::new(function);
        Ok(())
    }

    /// A count of zero disables every vector.
    fn set_irqs(
        &mut self,
        index: u32,
        _flags: u32,
        start: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        let vectors = match count {
            0 => 0..u32::MAX,
            _ => start..start.saturating_add(count),
        };
        if index == VFIO_PCI_MSIX_IRQ_INDEX {
            self.0.guest.set_vectors(vectors, eventfds);
        }
        Ok(())
    }
}
