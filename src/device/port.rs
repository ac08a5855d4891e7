//! Ports: their state, their link, their partitions, and which one to use.

use std::fmt;

use uverbs_abi::verbs::{self as abi, LinkSpeed, LinkWidth, PortFlags, QueryPortRespEx};

use super::Context;
use crate::command::{self, nonsense};
use crate::sys::sysfs;
use crate::{Error, ErrorKind, Result};

/// The P_Key of full membership in the default partition.
const DEFAULT_PKEY: u16 = 0xffff;

/// The most payload that one packet carries.
#[doc(alias = "ibv_mtu")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 256,
    /// 512 bytes.
    Bytes512 = 512,
    /// 1024 bytes.
    Bytes1024 = 1024,
    /// 2048 bytes.
    Bytes2048 = 2048,
    /// 4096 bytes.
    Bytes4096 = 4096,
}

impl Mtu {
    /// The MTU of exactly this size, if there is one.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        [
            Self::Bytes256,
            Self::Bytes512,
            Self::Bytes1024,
            Self::Bytes2048,
            Self::Bytes4096,
        ]
        .into_iter()
        .find(|mtu| mtu.bytes() == bytes)
    }

    /// The size in bytes.
    pub fn bytes(self) -> u32 {
        self as u32
    }

    /// The MTU that the kernel and the wire mean by `code`.
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::from_bytes(abi::Mtu::from_raw(code)?.bytes())
    }

    /// The inverse of [`from_code`](Self::from_code).
    pub(crate) fn code(self) -> u8 {
        abi::Mtu::Mtu256.raw() + (self.bytes() / Self::Bytes256.bytes()).ilog2() as u8
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}

/// How far a port has come towards carrying traffic.
#[doc(alias = "ibv_port_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PortState {
    /// There is no link.
    Down,
    /// There is a link, which no subnet manager has configured.
    Init,
    /// It is configured, and about to become active.
    Armed,
    /// It carries traffic.
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "down",
            Self::Init => "initializing",
            Self::Armed => "armed",
            Self::Active => "active",
        })
    }
}

/// The network that a port is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand, where LIDs address ports.
    InfiniBand,
    /// Ethernet (RoCE), where only GIDs do.
    Ethernet,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Ethernet => "Ethernet",
        })
    }
}

/// A port, as it was when it was queried.
#[doc(alias = "ibv_port_attr")]
#[derive(Clone, Copy, Debug)]
pub struct PortAttributes {
    number: u8,
    raw: QueryPortRespEx,
}

impl PortAttributes {
    /// Its number, from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// Its state.
    pub fn state(&self) -> PortState {
        match abi::PortState::from_raw(self.raw.legacy_resp.state) {
            Some(abi::PortState::Init) => PortState::Init,
            Some(abi::PortState::Armed) => PortState::Armed,
            Some(abi::PortState::Active | abi::PortState::ActiveDefer) => PortState::Active,
            _ => PortState::Down,
        }
    }

    /// The network that it is on.
    pub fn link_layer(&self) -> LinkLayer {
        match abi::LinkLayer::from_raw(self.raw.legacy_resp.link_layer) {
            Some(abi::LinkLayer::Ethernet) => LinkLayer::Ethernet,
            _ => LinkLayer::InfiniBand,
        }
    }

    /// The MTU in force. A port that reports none gives the smallest.
    pub fn active_mtu(&self) -> Mtu {
        Mtu::from_code(self.raw.legacy_resp.active_mtu).unwrap_or(Mtu::Bytes256)
    }

    /// The largest MTU that it could have.
    pub fn max_mtu(&self) -> Mtu {
        Mtu::from_code(self.raw.legacy_resp.max_mtu).unwrap_or(Mtu::Bytes256)
    }

    /// Its address within an InfiniBand subnet; 0 on Ethernet.
    pub fn lid(&self) -> u16 {
        self.raw.legacy_resp.lid
    }

    /// The most bytes in one message.
    #[doc(alias = "max_msg_sz")]
    pub fn max_message_size(&self) -> u32 {
        self.raw.legacy_resp.max_msg_sz
    }

    /// The slots of its GID table, the empty ones included.
    pub fn gid_table_len(&self) -> u32 {
        self.raw.legacy_resp.gid_tbl_len
    }

    /// The slots of its P_Key table.
    pub fn pkey_table_len(&self) -> u16 {
        self.raw.legacy_resp.pkey_tbl_len
    }

    /// Whether every address needs a GID, as on Ethernet and on InfiniBand's virtual functions.
    #[doc(alias = "IBV_QPF_GRH_REQUIRED")]
    pub fn requires_gid(&self) -> bool {
        let flags = PortFlags::from_bits_retain(self.raw.legacy_resp.flags);
        self.link_layer() == LinkLayer::Ethernet || flags.contains(PortFlags::GRH_REQUIRED)
    }

    /// The link's nominal rate, over all its lanes; 0 if it is unknown.
    #[doc(alias = "active_speed", alias = "active_width")]
    pub fn megabits_per_second(&self) -> u64 {
        let speed = match self.raw.active_speed_ex {
            0 => self.raw.legacy_resp.active_speed.into(),
            extended => extended,
        };
        let lane = LinkSpeed::from_raw(speed).map_or(0, LinkSpeed::megabits_per_second);
        let lanes =
            LinkWidth::from_raw(self.raw.legacy_resp.active_width).map_or(0, LinkWidth::lanes);
        u64::from(lane * lanes)
    }

    /// The kernel's whole answer.
    pub(crate) fn raw(&self) -> &QueryPortRespEx {
        &self.raw
    }

    /// Why the port carries no traffic, and what to check.
    pub(crate) fn trouble(&self) -> Option<String> {
        let cure = match (self.state(), self.link_layer()) {
            (PortState::Active, _) => return None,
            (PortState::Down, LinkLayer::Ethernet) => {
                "check the cable, and that its interface is up"
            }
            (PortState::Down, _) => "check the cable and the switch",
            _ => "check that a subnet manager such as opensm runs",
        };
        Some(format!("port {} is {} ({cure})", self.number, self.state()))
    }
}

/// What need not be asked of a port twice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortConstants {
    pub(crate) is_ethernet: bool,
    pub(crate) requires_gid: bool,
    pub(crate) pkey_table_len: u16,
    /// The active MTU at the first query. That does change, but seldom.
    pub(crate) first_mtu: Mtu,
}

impl PortConstants {
    fn of(port: &PortAttributes) -> Self {
        Self {
            is_ethernet: port.link_layer() == LinkLayer::Ethernet,
            requires_gid: port.requires_gid(),
            pkey_table_len: port.pkey_table_len(),
            first_mtu: port.active_mtu(),
        }
    }
}

impl Context {
    /// The present attributes of a port. Ports are numbered from 1.
    ///
    /// # Errors
    ///
    /// If there is no such port, or the device has been removed.
    #[doc(alias = "ibv_query_port")]
    pub fn query_port(&self, number: u8) -> Result<PortAttributes> {
        let known = self.known_port(number)?;
        let raw = command::query_port(self.channel(), number)?;
        let port = PortAttributes { number, raw };
        known.get_or_init(|| PortConstants::of(&port));
        Ok(port)
    }

    pub(crate) fn pkey_table_len(&self, port: u8) -> Result<u16> {
        Ok(self.port_constants(port)?.pkey_table_len)
    }

    /// Asks the kernel only the first time: a port's query costs several firmware commands.
    pub(crate) fn port_constants(&self, number: u8) -> Result<PortConstants> {
        match self.known_port(number)?.get() {
            Some(&known) => Ok(known),
            None => Ok(PortConstants::of(&self.query_port(number)?)),
        }
    }

    /// The first active port.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidState`], with each port's state, if none is active.
    pub fn default_port(&self) -> Result<PortAttributes> {
        let mut troubles = Vec::new();
        for number in 1..=self.attributes().port_count() {
            let port = self.query_port(number)?;
            match port.trouble() {
                None => return Ok(port),
                Some(trouble) => troubles.push(trouble),
            }
        }
        if troubles.is_empty() {
            return Err(nonsense("the device has no ports"));
        }
        let message = format!(
            "{} has no active port: {}",
            self.device().name(),
            troubles.join(", ")
        );
        Err(Error::new(ErrorKind::InvalidState, message).with_errno(libc::ENETDOWN))
    }

    /// An entry of a port's table of partition keys, in host order.
    ///
    /// # Errors
    ///
    /// If there is no such port or entry.
    #[doc(alias = "ibv_query_pkey")]
    pub fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        let len = self.pkey_table_len(port)?;
        if index >= len {
            return Err(self.past_table("P_Key", port, index.into(), len.into()));
        }
        match self.device().sysfs_directory() {
            Some(directory) => sysfs::pkey(directory, port, index)
                .map_err(|error| Error::io("cannot read the P_Key in sysfs", &error)),
            // An emulated port is in the default partition alone.
            None => Ok(if index == 0 { DEFAULT_PKEY } else { 0 }),
        }
    }

    pub(crate) fn check_port(&self, number: u8) -> Result<()> {
        let present = match self.attributes().port_count() {
            count if (1..=count).contains(&number) => return Ok(()),
            1 => "its only port is 1".to_owned(),
            count => format!("its ports are 1 to {count}"),
        };
        let message = format!("{} has no port {number}; {present}", self.device().name());
        Err(Error::new(ErrorKind::NotFound, message).with_errno(libc::EINVAL))
    }

    pub(super) fn past_table(&self, table: &str, port: u8, index: u32, len: u32) -> Error {
        let name = self.device().name();
        let message = format!(
            "port {port} of {name} has no {table} index {index}; its table's length is {len}"
        );
        Error::new(ErrorKind::NotFound, message).with_errno(libc::EINVAL)
    }
}
