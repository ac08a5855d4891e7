//! The switch between the devices of one process: it gives out addresses, and finds their owners.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use once_cell::race::OnceBox;
use rustix::rand::{GetRandomFlags, getrandom};

use super::frame::Frame;
use super::path::{Attachment, PortAddress};
use super::udp::{self, Socket};
use super::{Station, lock};

const UNICAST_LIDS: RangeInclusive<u16> = 1..=0xbfff;
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;

/// How many loopback addresses to try. All fail if something has the port on every address.
const ATTEMPTS: usize = 8;

/// The largest MTU whose packets fit a standard Ethernet frame.
const ETHERNET_MTU: u32 = 1024;

/// What a packet is switched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Lid(u16),
    Gid(Ipv6Addr),
}

impl Key {
    fn of(port: PortAddress) -> Self {
        if port.is_roce() {
            Self::Gid(port.gid)
        } else {
            Self::Lid(port.lid)
        }
    }
}

#[derive(Debug, Default)]
struct Table {
    /// The station is missing while its device is being built.
    ports: BTreeMap<Key, (PortAddress, Option<Weak<dyn Station>>)>,
    /// LIDs go round, so that a stale path doesn't lead to a new device.
    last_lid: u16,
}

/// The ports of one process.
#[derive(Debug)]
pub(super) struct Fabric {
    process: u32,
    table: Mutex<Table>,
    /// The fabric of a forked child, which must not touch this one's lock.
    successor: OnceBox<Fabric>,
}

impl Fabric {
    /// The fabric of the calling process.
    pub(super) fn current() -> &'static Self {
        static FIRST: OnceBox<Fabric> = OnceBox::new();
        let process = std::process::id();
        let create = || {
            Box::new(Self {
                process,
                table: Mutex::default(),
                successor: OnceBox::new(),
            })
        };
        let mut fabric = FIRST.get_or_init(create);
        while fabric.process != process || fabric.successor.get().is_some() {
            fabric = fabric.successor.get_or_init(create);
        }
        fabric
    }

    /// Whether the caller is a forked child of this fabric's process.
    pub(super) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Reserves an address, and for RoCE the socket at it.
    pub(super) fn reserve(
        &self,
        attachment: Attachment,
        mtu: u32,
    ) -> io::Result<(PortAddress, Option<Socket>)> {
        let mut table = self.table();
        let (address, socket) = match attachment {
            Attachment::InfiniBand => (table.infiniband(mtu)?, None),
            Attachment::Roce(None) => table.loopback(mtu)?,
            Attachment::Roce(Some(ip)) => {
                let (address, socket) = table
                    .chosen(ip.to_canonical(), mtu)
                    .map_err(|error| explain(ip, &error))?;
                (address, Some(socket))
            }
        };
        table.ports.insert(Key::of(address), (address, None));
        Ok((address, socket))
    }

    /// Starts delivering the packets for a reserved address.
    pub(super) fn connect(&self, address: PortAddress, station: Weak<dyn Station>) {
        self.table()
            .ports
            .insert(Key::of(address), (address, Some(station)));
    }

    pub(super) fn release(&self, address: PortAddress) {
        self.table().ports.remove(&Key::of(address));
    }

    /// The station of this process that a unicast frame is for.
    pub(super) fn find(&self, frame: &Frame) -> Option<Arc<dyn Station>> {
        let key = if frame.source.is_roce() {
            Key::Gid(frame.path.route?.gid)
        } else {
            Key::Lid(frame.path.lid)
        };
        let table = self.table();
        let (address, station) = table.ports.get(&key)?;
        station
            .as_ref()
            .filter(|_| frame.path.leads_to(*address))?
            .upgrade()
    }

    /// All stations with the link layer of `port`.
    pub(super) fn neighbours(&self, port: PortAddress) -> Vec<Arc<dyn Station>> {
        let table = self.table();
        let alike = table
            .ports
            .values()
            .filter(|(address, _)| address.is_roce() == port.is_roce());
        alike
            .filter_map(|(_, station)| station.as_ref()?.upgrade())
            .collect()
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }
}

impl Table {
    fn infiniband(&mut self, mtu: u32) -> io::Result<PortAddress> {
        let (used, fresh) = (
            *UNICAST_LIDS.start()..=self.last_lid,
            self.last_lid + 1..=*UNICAST_LIDS.end(),
        );
        let lid = fresh
            .chain(used)
            .find(|lid| !self.ports.contains_key(&Key::Lid(*lid)));
        self.last_lid = lid.ok_or_else(|| io::Error::other("every LID is taken"))?;
        let gid =
            Ipv6Addr::from_bits(LINK_LOCAL_PREFIX | u128::from(u64::from_ne_bytes(random()?)));
        Ok(PortAddress {
            lid: self.last_lid,
            gid,
            mtu,
        })
    }

    /// Takes a free loopback address. Without a socket, as when the kernel's own RoCE driver holds
    /// the port, the device still reaches those of its process.
    fn loopback(&self, mtu: u32) -> io::Result<(PortAddress, Option<Socket>)> {
        let mut attempts = 0;
        loop {
            // 127.0.0.0/16 is left to others, and the last address is for broadcasts.
            let [b, c, d] = random()?;
            let ip = IpAddr::V4(Ipv4Addr::new(127, b.clamp(1, 254), c, d));
            let address = PortAddress {
                lid: 0,
                gid: udp::gid(ip),
                mtu,
            };
            if self.ports.contains_key(&Key::of(address)) {
                continue;
            }
            let socket = Socket::bind(ip).ok();
            attempts += 1;
            if socket.is_some() || attempts == ATTEMPTS {
                return Ok((address, socket));
            }
        }
    }

    fn chosen(&self, ip: IpAddr, mtu: u32) -> io::Result<(PortAddress, Socket)> {
        let mtu = if ip.is_loopback() {
            mtu
        } else {
            mtu.min(ETHERNET_MTU)
        };
        let address = PortAddress {
            lid: 0,
            gid: udp::gid(ip),
            mtu,
        };
        if ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        }
        if self.ports.contains_key(&Key::of(address)) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        Ok((address, Socket::bind(ip)?))
    }
}

fn explain(ip: IpAddr, error: &io::Error) -> io::Error {
    let cause = match error.kind() {
        io::ErrorKind::AddrNotAvailable => {
            "it is not a unicast address of this machine (see `ip address`)".into()
        }
        io::ErrorKind::AddrInUse => {
            "UDP port 4791 is taken there, by another emulated device or by rxe; \
            choose another address or network namespace"
                .into()
        }
        _ => error.to_string(),
    };
    io::Error::new(error.kind(), format!("can't attach to {ip}: {cause}"))
}

/// Bytes from the kernel, which unlike a generator's differ after a fork.
fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(bytes)
}
