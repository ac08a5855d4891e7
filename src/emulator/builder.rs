//! Describing the device to emulate.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use uverbs_emulator::{Attachment, Config};

use super::Emulator;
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
}

impl Model {
    /// Every model.
    pub const ALL: &'static [Self] = &[Self::Mlx5, Self::MthcaTavor, Self::MthcaArbel];

    fn name(self) -> &'static str {
        match self {
            Self::Mlx5 => "mlx5",
            Self::MthcaTavor => "mthca-tavor",
            Self::MthcaArbel => "mthca-arbel",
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
        let mut models = Self::ALL.iter().copied();
        models.find(|model| model.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|model| model.name()).collect();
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
/// It parses from an entry of `UVERBS_EMULATE`: `MODEL` or `MODEL@ADDRESS`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder(Config);

impl Builder {
    pub(super) fn new(model: Model) -> Self {
        Self(Config::new(match model {
            Model::Mlx5 => uverbs_emulator::Model::Mlx5,
            Model::MthcaTavor => uverbs_emulator::Model::MthcaTavor,
            Model::MthcaArbel => uverbs_emulator::Model::MthcaArbel,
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

    /// Plugs the device in.
    ///
    /// # Errors
    ///
    /// If the model can't be set up this way, or its address can't be bound.
    pub fn build(self) -> Result<Emulator> {
        Emulator::from_config(self.0)
    }
}

impl FromStr for Builder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((model, address)) = text.split_once('@') else {
            return Ok(Self::new(text.parse()?));
        };
        let builder = Self::new(model.parse()?);
        let refusal = |_| invalid(format!("{address:?} is not an IP address"));
        Ok(builder.address(address.parse().map_err(refusal)?))
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_errno(libc::EINVAL)
}
