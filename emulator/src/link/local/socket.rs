//! How local devices find each other: Unix sockets in the abstract namespace.
//!
//! Such a name belongs to a network namespace, as loopback does, and goes with its process. A
//! connection carries one greeting with the ring's file, and after that only wake-ups.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::process::geteuid;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::link::PortAddress;
use crate::link::path::UNICAST_LIDS;
use crate::link::process::Unforked;

/// Of the greeting and the ring. Devices of different versions don't find each other here.
const VERSION: u32 = 1;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const BACKLOG: i32 = 4096;

/// What a device listens at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::link) enum Name {
    Lid(u16),
    Gid(Ipv6Addr),
    /// One of the numbered places for devices that want multicast, on RoCE or not.
    Multicast {
        is_roce: bool,
        slot: u16,
    },
}

impl Name {
    fn address(self) -> io::Result<SocketAddrUnix> {
        let place = match self {
            Self::Lid(lid) => format!("lid/{lid}"),
            Self::Gid(gid) => format!("ip/{}", gid.to_canonical()),
            Self::Multicast { is_roce, slot } => match is_roce {
                true => format!("ip/multicast/{slot}"),
                false => format!("lid/multicast/{slot}"),
            },
        };
        let name = format!("uverbs/{VERSION}/{place}");
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }
}

/// The sender's address.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    gid: [u8; 16],
    lid: u16,
}

pub(super) fn new() -> io::Result<Unforked> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    Ok(Unforked::new(socket))
}

pub(in crate::link) fn listen(name: Name) -> io::Result<Unforked> {
    let socket = new()?;
    net::bind(&socket, &name.address()?)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// After a failure the socket can try another name.
pub(super) fn connect(socket: &Unforked, name: Name) -> io::Result<()> {
    Ok(net::connect(socket, &name.address()?)?)
}

pub(super) fn accept(listener: &Unforked) -> Result<Unforked, Errno> {
    net::accept_with(listener, FLAGS).map(Unforked::new)
}

/// Whether `port` may share memory with the process at the other end. Anybody can take any name,
/// so on RoCE another user could pose as a host on the network, and has to use UDP.
pub(super) fn is_trusted(socket: &Unforked, port: PortAddress) -> bool {
    let is_own = |peer: nix::sys::socket::UnixCredentials| peer.uid() == geteuid().as_raw();
    !port.is_roce() || getsockopt(socket, PeerCredentials).is_ok_and(is_own)
}

pub(super) fn greet(socket: &Unforked, port: PortAddress, ring: &OwnedFd) -> io::Result<()> {
    let (gid, lid) = (port.gid.octets(), port.lid);
    let (greeting, files) = (Greeting { gid, lid }, [ring.as_fd()]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let bytes = [IoSlice::new(greeting.as_bytes())];
    net::sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The address and the ring of a peer of `port`, unless its greeting has yet to come.
pub(super) fn read_greeting(
    socket: &Unforked,
    port: PortAddress,
) -> io::Result<Option<(PortAddress, OwnedFd)>> {
    let mut greeting = Greeting::new_zeroed();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let bytes = &mut [IoSliceMut::new(greeting.as_mut_bytes())];
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC;
    let length = match net::recvmsg(socket, bytes, &mut control, flags) {
        Err(Errno::AGAIN) => return Ok(None),
        received => received?.bytes,
    };
    let ring = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.last(),
        _ => None,
    });
    let (gid, lid) = (Ipv6Addr::from(greeting.gid), greeting.lid);
    let is_sound = length == size_of::<Greeting>()
        && !gid.to_canonical().is_multicast()
        && match port.is_roce() {
            true => lid == 0,
            false => UNICAST_LIDS.contains(&lid),
        };
    let ring = ring.filter(|_| is_sound);
    let source = PortAddress { lid, gid, ..port };
    Ok(Some((source, ring.ok_or(io::ErrorKind::InvalidData)?)))
}

/// Wakes the other end. If its socket is full, it has wake-ups enough.
pub(in crate::link) fn wake(socket: &Unforked) {
    let _ = net::send(socket, &[0], SendFlags::NOSIGNAL);
}

/// Takes a wake-up, and says whether the other end is still there.
pub(super) fn take_wake_up(socket: &Unforked) -> bool {
    let received = net::recv(socket, &mut [0], RecvFlags::empty());
    matches!(received, Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR))
}

/// Ends the connection for both sides.
pub(super) fn hang_up(socket: &Unforked) {
    let _ = net::shutdown(socket, net::Shutdown::Both);
}
