//! The IP addresses of the caller's network namespace.

use std::net::IpAddr;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::if_nametoindex;

/// How surely an address on an interface is the caller's. The surest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ownership {
    Own,
    /// The namespace has the address on an interface of another index.
    SameAddress,
    Foreign,
}

#[derive(Debug, Default)]
pub(crate) struct LocalAddresses(Vec<(IpAddr, String)>);

impl LocalAddresses {
    /// There are none if the kernel refuses to tell.
    pub(crate) fn read() -> Self {
        let entry = |found: InterfaceAddress| {
            let address = found.address?;
            let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
            let v6 = address.as_sockaddr_in6().map(|it| it.ip().into());
            Some((v4.or(v6)?, found.interface_name))
        };
        let found = getifaddrs().into_iter().flatten();
        Self(found.filter_map(entry).collect())
    }

    pub(crate) fn ownership(&self, address: IpAddr, interface: u32) -> Ownership {
        let holders = self.0.iter().filter(|(own, _)| *own == address);
        let judge = |(_, name): &(_, String)| match if_nametoindex(name.as_str()) {
            Ok(index) if index == interface => Ownership::Own,
            _ => Ownership::SameAddress,
        };
        holders.map(judge).min().unwrap_or(Ownership::Foreign)
    }
}
