//! RoCEv2 on a plain UDP socket.
//!
//! The ICRC covers the IP header, which a UDP socket neither writes nor sees. But Linux gives id 0
//! to every datagram of an unconnected socket that forbids fragmenting, so the sender can tell what
//! the header will be. The receiver can't, and leaves the ICRC unchecked.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use uverbs_abi::roce::network::Envelope;
use uverbs_abi::roce::{ICRC_SIZE, UDP_PORT};

use super::frame::Frame;
use super::path::{Path, PortAddress, Route};

/// Room for any datagram, so that none is cut down to something valid.
pub(super) const MAX_DATAGRAM: usize = 1 << 16;

/// The socket buffers asked for. The kernel grants what `net.core.rmem_max` and `wmem_max` allow.
const BUFFER_SIZE: usize = 4 << 20;

/// The hop limit reported for received packets, whose own the socket doesn't show.
const HOP_LIMIT: u8 = 64;

/// The GID of an IP address.
pub(super) fn gid(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

#[derive(Debug)]
pub(super) struct Socket(UdpSocket);

impl Socket {
    pub(super) fn bind(address: IpAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((address, UDP_PORT))?;
        socket.set_nonblocking(true)?;
        match address {
            IpAddr::V4(_) => sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?,
            IpAddr::V6(_) => sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?,
        }
        sockopt::set_socket_recv_buffer_size(&socket, BUFFER_SIZE)?;
        sockopt::set_socket_send_buffer_size(&socket, BUFFER_SIZE)?;
        Ok(Self(socket))
    }

    /// Sends a packet. One that the kernel refuses is lost, as on any link.
    pub(super) fn send(&self, mut frame: Frame) {
        let Some(route) = frame.path.route else {
            return;
        };
        let mut icrc = crc32fast::Hasher::new();
        Envelope::cover(frame.source.gid, route.gid, &frame.bytes, |bytes| {
            icrc.update(bytes)
        });
        frame
            .bytes
            .extend_from_slice(&icrc.finalize().to_le_bytes());
        let _ = self.0.send_to(
            &frame.bytes,
            SocketAddr::new(route.gid.to_canonical(), UDP_PORT),
        );
    }

    /// Takes a waiting packet for `port`, by way of `buffer`.
    pub(super) fn receive(&self, port: PortAddress, buffer: &mut [u8]) -> Option<Frame> {
        let (length, sender) = self.0.recv_from(buffer).ok()?;
        let route = Route {
            gid: port.gid,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: HOP_LIMIT,
        };
        Some(Frame {
            source: PortAddress {
                gid: gid(sender.ip()),
                ..port
            },
            path: Path {
                route: Some(route),
                ..Path::default()
            },
            bytes: buffer[..length.saturating_sub(ICRC_SIZE)].to_vec(),
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
