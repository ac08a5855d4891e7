//! RoCEv2 on a plain UDP socket.
//!
//! The ICRC covers the IP header, which a UDP socket neither writes nor sees. But Linux gives id 0
//! to every datagram of an unconnected socket that forbids fragmenting, so the sender can tell what
//! the header will be. The receiver can't, and leaves the ICRC unchecked.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::{io, mem};

use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use uverbs_abi::roce::network::Envelope;
use uverbs_abi::roce::{ICRC_SIZE, Packet, Service, UDP_PORT};

use super::frame::Frame;
use super::lock;
use super::path::{Path, PortAddress, Route};

/// Room for any datagram, so that none is cut down to something valid.
pub(super) const MAX_DATAGRAM: usize = 1 << 16;

/// The socket buffers asked for. The kernel grants what `net.core.rmem_max` and `wmem_max` allow.
const BUFFER_SIZE: usize = 4 << 20;

/// The most packets that one thread leaves for another to send.
const MAX_LEFT: usize = 64;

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
    socket: UdpSocket,
    queued: Mutex<Vec<Frame>>,
    /// Held by the one thread that is sending.
    turn: Mutex<()>,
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
            socket,
            queued: Mutex::default(),
            turn: Mutex::default(),
        })
    }

    /// Queues a packet for the next [`flush`](Self::flush). An unreliable one goes at once: its
    /// request has completed, so the program may exit.
    pub(super) fn submit(&self, frame: Frame) {
        match Packet::parse(&frame.bytes).map(|packet| packet.header.service) {
            Ok(Service::Rc) => lock(&self.queued).push(frame),
            _ => self.send(frame),
        }
    }

    /// Sends the queued packets in order, or leaves a few to a thread that is sending already: it
    /// looks again when it has finished.
    pub(super) fn flush(&self) {
        loop {
            let count = lock(&self.queued).len();
            match count {
                0 => return,
                1..=MAX_LEFT => match self.turn.try_lock() {
                    Ok(turn) => self.send_queued(turn),
                    Err(TryLockError::Poisoned(turn)) => self.send_queued(turn.into_inner()),
                    Err(TryLockError::WouldBlock) => return,
                },
                _ => self.send_queued(lock(&self.turn)),
            }
        }
    }

    /// Returns once every packet that was queued before has been sent.
    pub(super) fn finish(&self) {
        self.send_queued(lock(&self.turn));
        self.flush();
    }

    fn send_queued(&self, _turn: MutexGuard<'_, ()>) {
        let frames = mem::take(&mut *lock(&self.queued));
        frames.into_iter().for_each(|frame| self.send(frame));
    }

    /// A packet that the kernel refuses is lost, as on any link.
    fn send(&self, mut frame: Frame) {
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
        let _ = self.socket.send_to(
            &frame.bytes,
            SocketAddr::new(route.gid.to_canonical(), UDP_PORT),
        );
    }

    /// Takes a waiting packet for `port`, by way of `buffer`.
    pub(super) fn receive(&self, port: PortAddress, buffer: &mut [u8]) -> Option<Frame> {
        let (length, sender) = self.socket.recv_from(buffer).ok()?;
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
        self.socket.as_fd()
    }
}
