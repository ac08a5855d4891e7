//! The ports of one process: it gives out their addresses, and finds their inboxes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;
use rustc_hash::FxHashMap;
use rustix::rand::{GetRandomFlags, getrandom};

use super::inbox::Inbox;
use super::local::{self, Name};
use super::node::PortConfig;
use super::path::{Attachment, Destination, PortAddress, UNICAST_LIDS};
use super::process::{self, Unforked};
use super::{lock, udp};

const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;

/// How many loopback addresses to try. All fail if something has the port on every address.
const ATTEMPTS: usize = 8;

/// The largest MTU whose packets fit a standard Ethernet frame.
const ETHERNET_MTU: u32 = 1024;

/// An address, and the sockets that hold it against other processes.
#[derive(Debug)]
pub(super) struct Reservation {
    pub(super) address: PortAddress,
    pub(super) listener: Option<Unforked>,
    pub(super) udp: Option<udp::Socket>,
}

#[derive(Debug, Default)]
struct Entry {
    /// Missing while the device is being built.
    inbox: Option<Arc<Inbox>>,
    multicast_slot: Option<Name>,
}

#[derive(Debug, Default)]
struct Table {
    ports: FxHashMap<Destination, Entry>,
    /// Isolated ports' LIDs go round, so that a stale path doesn't lead to a new device.
    last_lid: u16,
}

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
        let process = process::id();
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
        self.process != process::id()
    }

    pub(super) fn reserve(&self, config: &PortConfig) -> io::Result<Reservation> {
        let mut table = lock(&self.table);
        let mut reservation = match config.attachment {
            Attachment::InfiniBand => table.infiniband(config)?,
            Attachment::Roce(None) => table.loopback(config.mtu)?,
            Attachment::Roce(Some(ip)) => table
                .chosen(ip.to_canonical(), config.mtu)
                .map_err(|error| explain(ip, &error))?,
        };
        reservation.listener.take_if(|_| config.isolated);
        let port = reservation.address.destination();
        table.ports.insert(port, Entry::default());
        Ok(reservation)
    }

    /// Starts delivering the packets for a reserved address.
    pub(super) fn connect(&self, port: PortAddress, inbox: Arc<Inbox>) {
        let mut table = lock(&self.table);
        table.ports.entry(port.destination()).or_default().inbox = Some(inbox);
    }

    pub(super) fn release(&self, port: PortAddress) {
        lock(&self.table).ports.remove(&port.destination());
    }

    pub(super) fn find(&self, port: Destination) -> Option<Arc<Inbox>> {
        lock(&self.table).ports.get(&port)?.inbox.clone()
    }

    /// The inboxes of the ports that are `wanted`.
    pub(super) fn inboxes(&self, wanted: impl Fn(Destination) -> bool) -> Vec<Arc<Inbox>> {
        let table = lock(&self.table);
        let entries = table.ports.iter().filter(|(port, _)| wanted(**port));
        entries.filter_map(|(_, it)| it.inbox.clone()).collect()
    }

    /// Notes the multicast slot that `take` gets for `port`.
    pub(super) fn take_slot(
        &self,
        port: PortAddress,
        take: impl FnOnce() -> Option<(Name, Unforked)>,
    ) -> Option<Unforked> {
        let mut table = lock(&self.table);
        let entry = table.ports.get_mut(&port.destination())?;
        let (name, socket) = take()?;
        entry.multicast_slot = Some(name);
        Some(socket)
    }

    /// Shows `action` this process's multicast slots, whose ports get datagrams by their inboxes.
    /// No slot is taken meanwhile.
    pub(super) fn with_slots<R>(&self, action: impl FnOnce(&[Name]) -> R) -> R {
        let table = lock(&self.table);
        let slots = table.ports.values().filter_map(|it| it.multicast_slot);
        action(&slots.collect::<Vec<_>>())
    }

    /// Makes `exit` wait for the turns under way. A program that watches its memory may see an RDMA
    /// write, and exit, before the device's thread has sent the acknowledgement.
    pub(super) fn settle_at_exit() {
        extern "C" fn settle() {
            let Ok(table) = Fabric::current().table.try_lock() else {
                return;
            };
            let inboxes = table.ports.values().filter_map(|it| it.inbox.as_ref());
            let stations: Vec<_> = inboxes.filter_map(|it| it.station.upgrade()).collect();
            drop(table);
            stations.iter().for_each(|station| station.settle());
        }
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.swap(true, Ordering::Relaxed) {
            process::at_exit(settle);
        }
    }
}

/// Listens for local peers. Where a sandbox forbids that, the device does without them.
fn listen(name: Name) -> io::Result<Option<Unforked>> {
    match local::listen(name) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(error),
        outcome => Ok(outcome.ok()),
    }
}

impl Table {
    /// Takes a free LID. It is a random one, so that a stale path is unlikely to lead here.
    fn infiniband(&mut self, config: &PortConfig) -> io::Result<Reservation> {
        let gid = LINK_LOCAL_PREFIX | u128::from(u64::from_ne_bytes(random()?));
        let (gid, mtu) = (Ipv6Addr::from_bits(gid), config.mtu);
        let before = match config.isolated {
            true => self.last_lid,
            false => u16::from_ne_bytes(random()?) % UNICAST_LIDS.end(),
        };
        let lids = (before + 1..=*UNICAST_LIDS.end()).chain(*UNICAST_LIDS.start()..=before);
        for lid in lids.filter(|lid| !self.ports.contains_key(&Destination::Lid(*lid))) {
            let listener = match config.isolated {
                true => None,
                false => match listen(Name::Lid(lid)) {
                    Ok(listener) => listener,
                    Err(_) => continue,
                },
            };
            if config.isolated {
                self.last_lid = lid;
            }
            return Ok(Reservation {
                address: PortAddress { lid, gid, mtu },
                listener,
                udp: None,
            });
        }
        Err(io::Error::other("every LID is taken"))
    }

    /// Takes a free loopback address. Without a UDP socket, as when the kernel's own RoCE driver
    /// holds the port, the device still reaches the emulated ones.
    fn loopback(&self, mtu: u32) -> io::Result<Reservation> {
        let mut attempts = 0;
        loop {
            // 127.0.0.0/16 is left to others, and the last address is for broadcasts.
            let [b, c, d] = random()?;
            let ip = IpAddr::V4(Ipv4Addr::new(127, b.clamp(1, 254), c, d));
            let Ok(mut reservation) = self.roce(ip, mtu) else {
                continue;
            };
            reservation.udp = udp::Socket::bind(ip).ok();
            attempts += 1;
            if reservation.udp.is_some() || attempts == ATTEMPTS {
                return Ok(reservation);
            }
        }
    }

    fn chosen(&self, ip: IpAddr, mtu: u32) -> io::Result<Reservation> {
        if ip.is_unspecified() || ip.is_multicast() || ip == Ipv4Addr::BROADCAST {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        }
        let mtu = match ip.is_loopback() {
            true => mtu,
            false => mtu.min(ETHERNET_MTU),
        };
        let udp = Some(udp::Socket::bind(ip)?);
        Ok(Reservation {
            udp,
            ..self.roce(ip, mtu)?
        })
    }

    /// Takes an IP address among the emulated devices.
    fn roce(&self, ip: IpAddr, mtu: u32) -> io::Result<Reservation> {
        let gid = udp::gid(ip);
        if self.ports.contains_key(&Destination::Gid(gid)) {
            return Err(io::ErrorKind::AddrInUse.into());
        }
        Ok(Reservation {
            address: PortAddress { lid: 0, gid, mtu },
            listener: listen(Name::Gid(gid))?,
            udp: None,
        })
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
