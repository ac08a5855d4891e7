//! The Ethernet address of the next hop to an IP address, from the kernel's routes and neighbours.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use uverbs_abi::Errno;
use uverbs_abi::netlink::Attrs;
use uverbs_abi::rtnetlink::{self, Link, Query, Route};

use super::netlink::Socket;

/// As long as the kernel itself tries: three probes, a second apart.
const TIMEOUT: Duration = Duration::from_secs(3);
const DISCARD_PORT: u16 = 9;

/// Where an Ethernet frame must go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextHop {
    /// The MAC address of the peer, or of the gateway to it.
    pub mac: [u8; 6],
    /// The VLAN of the interface that the frame leaves through.
    pub vlan: Option<u16>,
}

/// Finds the next hop from the local address `from`, which is on `interface` if that is known.
pub fn next_hop(from: IpAddr, to: IpAddr, interface: Option<u32>) -> Result<NextHop, Errno> {
    let socket = Socket::open_routing()?;
    let wanted = Query::Route {
        from,
        to,
        interface: interface.unwrap_or(0),
    };
    let route = ask(&socket, wanted, Route::decode)?.ok_or(Errno::EPROTO)?;
    let interface = interface.unwrap_or(route.interface);
    let link = ask(&socket, Query::Link { interface }, Link::decode)?.ok_or(Errno::EPROTO)?;
    let address = route.gateway.unwrap_or(to);
    let mac = match encoded_mac(address) {
        _ if route.is_local => link.mac,
        Some(mac) => mac,
        None => neighbour(&socket, from, address, interface)?,
    };
    Ok(NextHop {
        mac,
        vlan: link.vlan,
    })
}

fn ask<T>(
    socket: &Socket,
    query: Query,
    decode: fn(Attrs<'_>) -> Option<T>,
) -> Result<Option<T>, Errno> {
    let mut found = None;
    socket.exchange(query.encode(&mut [0; Query::MAX_LEN]), |answer| {
        found = decode(answer)
    })?;
    Ok(found)
}

/// The MAC address that a multicast address maps to, or that a link-local one was made from.
fn encoded_mac(address: IpAddr) -> Option<[u8; 6]> {
    match address {
        IpAddr::V4(address) => {
            let [_, a, b, c] = address.octets();
            address
                .is_multicast()
                .then_some([0x01, 0x00, 0x5e, a & 0x7f, b, c])
        }
        IpAddr::V6(address) => match address.octets() {
            [0xff, .., a, b, c, d] => Some([0x33, 0x33, a, b, c, d]),
            // EUI-64 inverts the bit of a locally administered address.
            [0xfe, 0x80, .., a, b, c, 0xff, 0xfe, d, e, f] => Some([a ^ 2, b, c, d, e, f]),
            _ => None,
        },
    }
}

fn neighbour(
    socket: &Socket,
    from: IpAddr,
    address: IpAddr,
    interface: u32,
) -> Result<[u8; 6], Errno> {
    let known = || match ask(
        socket,
        Query::Neighbour { address, interface },
        rtnetlink::neighbour,
    ) {
        Err(Errno::ENOENT) => Ok(None),
        outcome => outcome,
    };
    if let Some(mac) = known()? {
        return Ok(mac);
    }
    solicit(from, address, interface)
        .map_err(|error| Errno(error.raw_os_error().unwrap_or(libc::EIO)))?;
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        if let Some(mac) = known()? {
            return Ok(mac);
        }
        thread::sleep((start.elapsed() / 4).max(Duration::from_micros(100)));
    }
    Err(Errno(libc::EHOSTUNREACH))
}

/// Makes the kernel resolve `address`. Asking it to takes a privilege; an empty datagram doesn't.
fn solicit(from: IpAddr, address: IpAddr, interface: u32) -> std::io::Result<()> {
    let scoped = |address, port| {
        let mut socket_address = SocketAddr::new(address, port);
        if let SocketAddr::V6(v6) = &mut socket_address {
            v6.set_scope_id(interface);
        }
        socket_address
    };
    UdpSocket::bind(scoped(from, 0))?
        .send_to(&[], scoped(address, DISCARD_PORT))
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multicast_and_link_local_addresses_hold_their_mac() {
        let mac = |text: &str| encoded_mac(text.parse().unwrap());
        assert_eq!(mac("239.129.2.3"), Some([0x01, 0, 0x5e, 1, 2, 3]));
        assert_eq!(mac("ff0e::102:304"), Some([0x33, 0x33, 1, 2, 3, 4]));
        assert_eq!(mac("fe80::202:c9ff:fe01:203"), Some([0, 2, 0xc9, 1, 2, 3]));
        assert_eq!(
            (mac("192.0.2.1"), mac("fe80::1"), mac("2001:db8::1")),
            (None, None, None)
        );
    }
}
