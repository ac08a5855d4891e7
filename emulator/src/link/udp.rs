//! RoCEv2 on a plain UDP socket.
//!
//! The ICRC covers the IP header, which a UDP socket neither writes nor sees. But Linux gives id 0
//! to every datagram of an unconnected socket that forbids fragmenting, so the sender can tell what
//! the header will be. The receiver can't, and leaves the ICRC unchecked.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use rustix::net::{RecvFlags, SendFlags, recvfrom, sendto};
use uverbs_abi::roce::{ICRC_SIZE, UDP_PORT};

use super::frame::Frame;
use super::path::{Path, PortAddress, Route};
use super::process::Unforked;

/// Room for any datagram, so that none is cut down to something valid.
const MAX_DATAGRAM: usize = 1 << 16;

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
pub(super) struct Socket {
    socket: Unforked,
    buffer: Vec<u8>,
}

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
        Ok(Self {
            socket: Unforked::new(socket),
            buffer: Vec::new(),
        })
    }

    /// A packet that the kernel refuses is lost, as on any link.
    pub(super) fn send(&self, mut frame: Frame) {
        if let (Some(route), Some(icrc)) = (frame.path.route, frame.icrc()) {
            frame.bytes.extend(icrc);
            let peer = SocketAddr::new(route.gid.to_canonical(), UDP_PORT);
            let _ = sendto(&self.socket, &frame.bytes, SendFlags::empty(), &peer);
        }
    }

    /// Takes a waiting packet for `port`.
    pub(super) fn receive(&mut self, port: PortAddress) -> Option<Frame> {
        let buffer = &mut self.buffer;
        buffer.clear();
        buffer.reserve(MAX_DATAGRAM);
        let received = recvfrom(&self.socket, spare_capacity(buffer), RecvFlags::empty());
        let (length, _, sender) = received.ok()?;
        let sender = SocketAddr::try_from(sender?).ok()?;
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
            train_mtu: 0,
            bytes: buffer[..length.saturating_sub(ICRC_SIZE)].to_vec(),
        })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
