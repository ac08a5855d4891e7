//! The port spaces, which all the processes of a network namespace share.
//!
//! A bound identifier holds an abstract Unix name, so its port is apart from TCP's and UDP's as on
//! hardware, and is free again when its process ends. The name's socket also answers those who ask
//! for the GID behind the address, which is ARP's job on hardware.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::event::epoll::EventFlags;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketAddrUnix};
use rustix::net::{SocketType, sockopt};
use uverbs_abi::cm::PortSpace;
use zerocopy::IntoBytes;

use super::address::{Adapter, Address, Family};
use super::message::{LONG_SIZE, Message};
use super::poller::{Socket, Watcher, open_socket};
use crate::kernel::interface;
use crate::{Device, Errno, Result};

/// How many ports to try before giving up on finding a free one.
const ATTEMPTS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Owner,
    Listener,
}

/// `uverbs-cm/listener/tcp/7471/0.0.0.0`, for instance.
pub(super) fn socket_name(
    role: Role,
    space: PortSpace,
    address: Address,
) -> Result<SocketAddrUnix> {
    let (port, ip) = (address.port(), address.canonical().socket.ip());
    let family = if address.is_gid { "gid/" } else { "" };
    let name = format!("uverbs-cm/{role:?}/{space:?}/{port}/{family}{ip}").to_lowercase();
    SocketAddrUnix::new_abstract_name(name.as_bytes())
}

/// A TCP socket for the family of `address`, and for no other.
pub(super) fn tcp_socket(address: SocketAddr) -> Result<OwnedFd> {
    let fd = match address {
        SocketAddr::V4(_) => open_socket(AddressFamily::INET, SocketType::STREAM)?,
        SocketAddr::V6(_) => open_socket(AddressFamily::INET6, SocketType::STREAM)?,
    };
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&fd, true)?;
    }
    sockopt::set_socket_reuseaddr(&fd, true)?;
    Ok(fd)
}

/// A port that TCP has free too, so that it can be listened on there.
fn ephemeral_port() -> Result<u16> {
    let fd = open_socket(AddressFamily::INET, SocketType::STREAM)?;
    net::bind(&fd, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)))?;
    Ok(SocketAddr::try_from(net::getsockname(&fd)?)?.port())
}

/// What an identifier binds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub space: PortSpace,
    pub address: Address,
    /// Whether the IPv6 wildcard leaves IPv4 to others.
    pub family_only: bool,
}

impl Claim {
    pub(super) fn addresses(self) -> impl Iterator<Item = Address> {
        let Self { address, .. } = self;
        let is_dual = address.family() == Family::V6 && address.is_wildcard() && !self.family_only;
        let ipv4 = is_dual.then(|| address.with_ip(Ipv4Addr::UNSPECIFIED));
        [address.canonical()].into_iter().chain(ipv4)
    }
}

/// A port that is held.
#[derive(Debug)]
pub(super) struct Port {
    pub claim: Claim,
    sockets: Vec<Socket>,
}

impl Port {
    /// Takes a port: a free one, if the claim's is 0. The errors are those of Linux.
    pub(super) fn reserve(watcher: &Watcher, devices: &[Device], mut claim: Claim) -> Result<Self> {
        if claim.address.port() != 0 {
            return Self::take(watcher, devices, claim);
        }
        for _ in 0..ATTEMPTS {
            claim.address = claim.address.with_port(ephemeral_port()?);
            match Self::take(watcher, devices, claim) {
                Err(Errno::ADDRINUSE | Errno::ADDRNOTAVAIL) => {}
                outcome => return outcome,
            }
        }
        Err(Errno::ADDRNOTAVAIL)
    }

    /// It takes its own names before it looks for rivals, so two that race can't both succeed.
    fn take(watcher: &Watcher, devices: &[Device], claim: Claim) -> Result<Self> {
        let name = |address| socket_name(Role::Owner, claim.space, address);
        let mut sockets = Vec::new();
        for address in claim.addresses() {
            let fd = open_socket(AddressFamily::UNIX, SocketType::DGRAM)?;
            match net::bind(&fd, &name(address)?) {
                Err(Errno::ADDRINUSE) if address.is_wildcard() => return Err(Errno::ADDRNOTAVAIL),
                outcome => outcome?,
            }
            sockets.push(watcher.adopt(fd, EventFlags::IN)?);
            let probe = open_socket(AddressFamily::UNIX, SocketType::DGRAM)?;
            for rival in rivals(address, devices) {
                if net::connect(&probe, &name(rival)?).is_ok() {
                    return Err(Errno::ADDRNOTAVAIL);
                }
            }
        }
        Ok(Self { claim, sockets })
    }

    /// Sends `question` to the identifier that has bound `address`. Says whether there is one.
    pub(super) fn ask(&self, address: Address, question: &Message) -> bool {
        let address = address.canonical();
        [address, address.to_wildcard()].into_iter().any(|address| {
            let name = socket_name(Role::Owner, self.claim.space, address);
            name.is_ok_and(|name| self.send(&name.into(), question))
        })
    }

    pub(super) fn send(&self, to: &SocketAddrAny, message: &Message) -> bool {
        net::sendto(
            &self.sockets[0],
            message.as_bytes(),
            SendFlags::NOSIGNAL,
            to,
        )
        .is_ok()
    }

    /// Takes a datagram from each socket that has one, and gives those that are messages.
    pub(super) fn receive(&self) -> Vec<(Message, SocketAddrAny)> {
        let receive = |socket| {
            let mut bytes = [0; LONG_SIZE];
            let (size, _, sender) = net::recvfrom(socket, &mut bytes, RecvFlags::empty()).ok()?;
            Some((Message::parse(&bytes[..size])?, sender?))
        };
        self.sockets.iter().filter_map(receive).collect()
    }
}

/// The other addresses that can't be bound together with `address`.
fn rivals(address: Address, devices: &[Device]) -> Vec<Address> {
    if !address.is_wildcard() {
        return vec![address.to_wildcard()];
    }
    let gids = Adapter::all(devices).map(|adapter| adapter.port.gid);
    let hosts: Vec<IpAddr> = match address.is_gid {
        true => gids.map(IpAddr::V6).collect(),
        false => (gids.map(|gid| gid.to_canonical()))
            .chain(interface::addresses().map(|(_, ip)| ip))
            .collect(),
    };
    let hosts = hosts.into_iter().map(|ip| address.with_ip(ip));
    hosts
        .filter(|rival| rival.family() == address.family())
        .collect()
}
