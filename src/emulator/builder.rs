//! Describing the device to emulate.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;

use uverbs_emulator::{Attachment, Config};

use super::{Emulator, Faults};
use crate::{Error, ErrorKind, Mtu, Result};

/// An adapter that can be emulated. It prints and parses as its name in `UVERBS_EMULATE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Model {
    /// `mlx5`: ConnectX-5. On RoCE, it reaches other processes and real adapters.
    Mlx5,
    /// `mthca-tavor`: InfiniHost, on InfiniBand.
    MthcaTavor,
    /// `mthca-arbel`: InfiniHost III Ex in its mem-free mode, on InfiniBand.
    MthcaArbel,
    /// `efa`: Amazon's Elastic Fabric Adapter, which has [`Srd`](crate::Srd) and UD only. It
    /// reaches other emulated ones, by a protocol of our own.
    Efa,
}

impl Model {
    /// Every model that has connections, which is all but [`Efa`](Self::Efa).
    pub const ALL: &'static [Self] = &[Self::Mlx5, Self::MthcaTavor, Self::MthcaArbel];

    fn name(self) -> &'static str {
        match self {
            Self::Mlx5 => "mlx5",
            Self::MthcaTavor => "mthca-tavor",
            Self::MthcaArbel => "mthca-arbel",
            Self::Efa => "efa",
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Model {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let models = || Self::ALL.iter().copied().chain([Self::Efa]);
        models()
            .find(|model| model.name().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| {
                let names: Vec<_> = models().map(Self::name).collect();
                invalid(format!(
                    "{name:?} is not a model; there are {}",
                    names.join(", ")
                ))
            })
    }
}

/// The make-up of an emulated device, from [`Emulator::builder`].
///
/// By default mlx5 is on RoCE, at a free address in 127.0.0.0/8, and the mthca models are on an
/// InfiniBand subnet that spans this process.
///
/// It parses from an entry of `UVERBS_EMULATE`: a model, then `@ADDRESS` or `:NAME=VALUE` for each
/// setting that docs/emulator.md lists.
///
/// ```
/// let builder: uverbs::emulator::Builder = "mlx5:name=mlx5_0:pci=0000:3b:00.0:numa=1".parse()?;
/// let device = builder.build()?.device();
/// assert_eq!((device.name(), device.numa_node()), ("mlx5_0", Some(1)));
/// # Ok::<(), uverbs::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder(Config);

impl Builder {
    pub(super) fn new(model: Model) -> Self {
        Self(Config::new(match model {
            Model::Mlx5 => uverbs_emulator::Model::Mlx5,
            Model::MthcaTavor => uverbs_emulator::Model::MthcaTavor,
            Model::MthcaArbel => uverbs_emulator::Model::MthcaArbel,
            Model::Efa => uverbs_emulator::Model::Efa,
        }))
    }

    /// Puts the device on RoCE at this local address. Whoever can send to UDP port 4791 there can
    /// reach it.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.0.attachment = Attachment::Roce(Some(address));
        self
    }

    /// Puts the device on the InfiniBand subnet of this process, where it needs no socket.
    pub fn infiniband(mut self) -> Self {
        self.0.attachment = Attachment::InfiniBand;
        self
    }

    /// Puts the device on RoCE, at the address that it was given or else at a free one.
    pub(super) fn roce(mut self) -> Self {
        if self.0.attachment == Attachment::InfiniBand {
            self.0.attachment = Attachment::Roce(None);
        }
        self
    }

    /// Names the device. By default the name has a serial number, as in `mlx5_emu0`.
    pub fn name(mut self, name: &str) -> Self {
        self.0.name = Some(name.to_owned());
        self
    }

    /// Gives it a [place on the PCI bus](crate::Device::pci_address), such as `0000:3b:00.0`.
    pub fn pci_address(mut self, address: &str) -> Self {
        self.0.pci_address = Some(address.to_owned());
        self
    }

    /// Gives it a [NUMA node](crate::Device::numa_node), which the machine need not have.
    pub fn numa_node(mut self, node: u32) -> Self {
        self.0.numa_node = Some(node);
        self
    }

    /// Sets what goes wrong with its packets, until [`Emulator::set_faults`] changes that.
    pub fn faults(mut self, faults: Faults) -> Self {
        self.0.faults = faults.0;
        self
    }

    /// Writes the packets that it sends and receives to a pcap file, which other devices may share.
    pub fn pcap(mut self, path: impl AsRef<Path>) -> Self {
        self.0.capture = Some(path.as_ref().to_owned());
        self
    }

    pub(super) fn present_faults(&self) -> Faults {
        Faults(self.0.faults)
    }

    /// Sets the port's active MTU.
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.0.mtu = mtu.bytes();
        self
    }

    /// Whether the device takes inline data. It does by default.
    pub fn inline(mut self, inline: bool) -> Self {
        self.0.inline = inline;
        self
    }

    /// Whether a model that has on-demand paging offers it. It does by default.
    pub fn on_demand_paging(mut self, offered: bool) -> Self {
        self.0.on_demand_paging = offered;
        self
    }

    /// Seeds the order in which an EFA starts each queue pair's requests. The default is 1. With
    /// `None` it starts them as they were posted, which hides what a real one would break.
    pub fn reorder_seed(mut self, seed: Option<u64>) -> Self {
        self.0.reorder_seed = seed;
        self
    }

    /// Plugs the device in.
    ///
    /// # Errors
    ///
    /// If a setting is malformed, the model can't be set up this way, or its address can't be bound.
    pub fn build(self) -> Result<Emulator> {
        Emulator::from_config(self.checked()?)
    }

    pub(super) fn checked(mut self) -> Result<Config> {
        self.present_faults().checked()?;
        if let Some(name) = self.0.name.as_ref().filter(|name| !is_device_name(name)) {
            return Err(invalid(format!(
                "a name must be up to {MAX_NAME_LEN} letters, digits, '_', '-' and '.', not {name:?}"
            )));
        }
        if let Some(text) = &mut self.0.pci_address {
            let refusal = || {
                invalid(format!(
                    "{text:?} is not a PCI address such as 0000:3b:00.0"
                ))
            };
            *text = pci_address(text).ok_or_else(refusal)?;
        }
        let refusal = |cause| invalid(format!("cannot emulate the device: {cause}"));
        self.0.check().map_err(refusal)?;
        Ok(self.0)
    }
}

/// What `struct ibv_device` has room for.
const MAX_NAME_LEN: usize = 63;

fn is_device_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (1..=MAX_NAME_LEN).contains(&name.len())
        && !name.starts_with('.')
        && name.chars().all(is_allowed)
}

/// `[DOMAIN:]BUS:DEVICE.FUNCTION`, as Linux spells it.
pub(super) fn pci_address(text: &str) -> Option<String> {
    let hex = |digits: &str, limit| {
        u16::from_str_radix(digits, 16)
            .ok()
            .filter(|&it| it <= limit)
    };
    let (rest, function) = text.trim().split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    let (domain, bus) = (hex(domain, u16::MAX)?, hex(bus, 0xff)?);
    let (device, function) = (hex(device, 0x1f)?, hex(function, 7)?);
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
}

pub(super) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_errno(libc::EINVAL)
}
