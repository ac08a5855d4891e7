//! RDMA devices that need no hardware, no kernel module and no root.
//!
//! An emulated device plays the kernel and the adapter, so a program runs on it with the same
//! commands, rings and doorbells as on the real thing. It is as strict as hardware, and can be
//! made to misbehave.
//!
//! ```
//! use uverbs::emulator::{Emulator, Faults, Model};
//!
//! let emulator = Emulator::new(Model::Mlx5)?;
//! let context = emulator.open()?;
//! emulator.set_faults(Faults::seeded(7).loss(0.05))?;
//! assert!(context.device().is_emulated());
//! # Ok::<(), uverbs::Error>(())
//! ```
//!
//! Without a change to the program, `UVERBS_EMULATE` adds devices to [`devices`](crate::devices).
//! It is a comma-separated list of what a [`Builder`] parses, such as `mlx5:name=mlx5_0:loss=1%`.

mod builder;
mod faults;
pub(crate) mod requested;
pub(crate) mod settings;

pub use builder::{Builder, Model};
pub use faults::Faults;
pub(crate) use requested::requested_devices;

use uverbs_emulator::{Call, Config, Errno};

use crate::{Context, Device, Error, ErrorKind, Result};

/// The controls of an emulated device. The device lasts while they or any of its objects do.
#[derive(Clone, Debug)]
pub struct Emulator(uverbs_emulator::Device);

impl Emulator {
    /// A healthy device, with the defaults of [`Builder`].
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`].
    pub fn new(model: Model) -> Result<Self> {
        Self::builder(model).build()
    }

    /// Starts describing a device.
    pub fn builder(model: Model) -> Builder {
        Builder::new(model)
    }

    /// The controls of `device`, if it is emulated.
    pub fn of(device: &Device) -> Option<Self> {
        device.emulated().cloned().map(Self)
    }

    /// The device. Only one that `UVERBS_EMULATE` made is also in [`devices`](crate::devices).
    pub fn device(&self) -> Device {
        Device::of_emulator(self.0.clone())
    }

    /// Opens the device.
    ///
    /// # Errors
    ///
    /// If it has been removed, or a command was made to fail.
    pub fn open(&self) -> Result<Context> {
        self.device().open()
    }

    /// What the device has done so far, and what it holds.
    pub fn counters(&self) -> Counters {
        Counters(self.0.counters())
    }

    /// Replaces what goes wrong with the packets that the device sends.
    ///
    /// # Errors
    ///
    /// If a share is not between 0 and 1, or the delay is over an hour.
    pub fn set_faults(&self, faults: Faults) -> Result<()> {
        self.0.set_faults(faults.checked()?);
        Ok(())
    }

    /// Pulls or plugs the cable, with the asynchronous event that this brings.
    pub fn set_port_up(&self, up: bool) {
        self.0.set_port_up(up);
    }

    /// Lets `after` commands succeed, then fails one with `errno`, before it has any effect.
    ///
    /// Commands are the calls that would enter the kernel: creating, changing, querying and
    /// destroying, but not posting or polling.
    ///
    /// # Errors
    ///
    /// If `errno` is not from 1 to 4095.
    pub fn fail_command(&self, after: u64, errno: i32) -> Result<()> {
        if !(1..=4095).contains(&errno) {
            let message = format!("{errno} is not an errno, which is from 1 to 4095");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.0
            .fail(Call::Command, after, Errno::from_raw_os_error(errno));
        Ok(())
    }

    /// Unplugs the device for good: a fatal event, no more completions, and an error of kind
    /// [`ErrorKind::DeviceGone`] from every command.
    pub fn remove(&self) {
        self.0.remove();
    }

    /// A device with settings that the builder doesn't offer.
    pub(crate) fn from_config(config: Config) -> Result<Self> {
        uverbs_emulator::Device::new(config)
            .map(Self)
            .map_err(|error| {
                let (kind, errno) = match (error.raw_os_error(), error.kind()) {
                    (Some(errno), _) => (ErrorKind::of_errno(errno), errno),
                    (None, std::io::ErrorKind::AddrInUse) => (ErrorKind::Busy, libc::EADDRINUSE),
                    (None, _) => (ErrorKind::InvalidInput, libc::EINVAL),
                };
                Error::new(kind, format!("cannot emulate the device: {error}")).with_errno(errno)
            })
    }

    /// All of the device's controls.
    pub(crate) fn raw(&self) -> &uverbs_emulator::Device {
        &self.0
    }
}

/// What an emulated device had done, and what it held, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters(uverbs_emulator::Counters);

impl Counters {
    /// Commands submitted.
    pub fn commands(&self) -> u64 {
        self.0.commands
    }

    /// Objects alive: domains, regions, queues and the like.
    pub fn objects(&self) -> u64 {
        self.0.objects
    }

    /// The memory regions among them.
    pub fn regions(&self) -> u64 {
        self.0.regions
    }

    /// Pages of on-demand regions that traffic found absent.
    pub fn page_faults(&self) -> u64 {
        self.0.page_faults
    }

    /// Packets sent, before any fault struck them.
    pub fn packets_sent(&self) -> u64 {
        self.0.packets.sent
    }

    /// Packets that arrived.
    pub fn packets_received(&self) -> u64 {
        self.0.packets.received
    }

    /// Those of them that were dropped as malformed or unsolicited.
    pub fn packets_dropped(&self) -> u64 {
        self.0.packets.dropped
    }

    /// Packets sent again.
    pub fn packets_retransmitted(&self) -> u64 {
        self.0.packets.retransmitted
    }
}
