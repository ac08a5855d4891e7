//! The machine's network interfaces, one of which carries each device's packets.

use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::if_nametoindex;

use crate::Attachment;

/// Linux gives every network namespace this one, with this index.
const LOOPBACK: (&str, u32) = ("lo", 1);

/// The machine's IP addresses, each with the name of its interface.
pub(super) fn addresses() -> impl Iterator<Item = (String, IpAddr)> {
    getifaddrs().into_iter().flatten().filter_map(|entry| {
        let address = entry.address?;
        let ipv4 = address.as_sockaddr_in().map(|socket| socket.ip().into());
        let ip = ipv4.or(address.as_sockaddr_in6().map(|socket| socket.ip().into()))?;
        Some((entry.interface_name, ip))
    })
}

/// The name and index of the interface that has a device's address, or else of loopback.
pub(super) fn of(attachment: Attachment) -> (String, u32) {
    let owner = || {
        let Attachment::Roce(Some(wanted)) = attachment else {
            return None;
        };
        let (label, _) = addresses().find(|(_, ip)| *ip == wanted.to_canonical())?;
        let name = label.split(':').next()?;
        Some((name.to_owned(), if_nametoindex(name).ok()?))
    };
    owner().unwrap_or((LOOPBACK.0.to_owned(), LOOPBACK.1))
}
