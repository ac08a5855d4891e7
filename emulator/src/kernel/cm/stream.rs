//! The stream between two identifiers. Nothing here blocks.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::event::epoll::EventFlags;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketType, sockopt};
use uverbs_abi::cm::PortSpace;
use zerocopy::IntoBytes;

use super::address::Address;
use super::message::{Kind, LONG_SIZE, Message};
use super::poller::{Socket, Watcher, open_socket};
use super::port::{Role, socket_name, tcp_socket};
use crate::{Errno, Result};

/// What a stream has for its reader.
#[derive(Debug)]
pub(super) enum Arrival {
    Nothing,
    Message(Box<Message>),
    /// Bytes of some other protocol.
    Garbage,
    End,
}

#[derive(Debug)]
pub(super) struct Stream {
    pub socket: Socket,
    pub is_tcp: bool,
    /// Whether the peer is known to read the long form.
    is_extended: bool,
    partial: Vec<u8>,
}

impl Stream {
    pub(super) fn new(watcher: &Watcher, fd: OwnedFd, is_tcp: bool) -> Result<Self> {
        if is_tcp {
            sockopt::set_tcp_nodelay(&fd, true)?;
        }
        Ok(Self {
            socket: watcher.adopt(fd, EventFlags::IN)?,
            is_tcp,
            is_extended: !is_tcp,
            partial: Vec::new(),
        })
    }

    /// Starts connecting to whatever listens at `to`. `EAGAIN` if its queue is full.
    pub(super) fn dial(
        watcher: &Watcher,
        space: PortSpace,
        from: Address,
        to: Address,
    ) -> Result<Self> {
        let to = to.canonical();
        if to.is_local() {
            for address in [to, to.to_wildcard()] {
                let fd = open_socket(AddressFamily::UNIX, SocketType::STREAM)?;
                match net::connect(&fd, &socket_name(Role::Listener, space, address)?) {
                    Err(Errno::CONNREFUSED) => {}
                    outcome => return outcome.and_then(|()| Self::new(watcher, fd, false)),
                }
            }
            // All else that listens on this machine is of release 0.1.0.
            if to.is_gid || space != PortSpace::Tcp {
                return Err(Errno::CONNREFUSED);
            }
        }
        let fd = tcp_socket(to.socket)?;
        // A peer of that release takes the TCP address for ours. Any other will do for the rest.
        if from.port() != to.port() {
            let _ = net::bind(&fd, &from.canonical().socket);
        }
        match net::connect(&fd, &to.socket) {
            Ok(()) | Err(Errno::INPROGRESS) => Self::new(watcher, fd, true),
            Err(errno) => Err(errno),
        }
    }

    /// This end's TCP address, and the peer's.
    pub(super) fn tcp_addresses(&self) -> Option<(SocketAddr, SocketAddr)> {
        let own = net::getsockname(&self.socket).ok()?.try_into().ok()?;
        let peer = net::getpeername(&self.socket).ok()??.try_into().ok()?;
        Some((own, peer))
    }

    /// Each side sends three messages at most, so there is always room. `EAGAIN` while TCP connects.
    pub(super) fn send(&self, message: &Message) -> Result<()> {
        let needs_long_form = message.head.kind == Kind::Request && !message.fits_short_form();
        let bytes = match self.is_extended || needs_long_form {
            true => message.as_bytes().to_vec(),
            false => message.to_short_form(),
        };
        net::send(&self.socket, &bytes, SendFlags::NOSIGNAL).map(drop)
    }

    pub(super) fn receive(&mut self) -> Arrival {
        loop {
            let Some(size) = Message::size_from(&self.partial) else {
                return Arrival::Garbage;
            };
            let missing = size - self.partial.len();
            if missing == 0 {
                let Some(message) = Message::parse(&std::mem::take(&mut self.partial)) else {
                    return Arrival::Garbage;
                };
                self.is_extended |= message.terms.were_sent();
                return Arrival::Message(Box::new(message));
            }
            let mut bytes = [0; LONG_SIZE];
            match net::recv(&self.socket, &mut bytes[..missing], RecvFlags::empty()) {
                Ok((count @ 1.., _)) => self.partial.extend(&bytes[..count]),
                Err(Errno::AGAIN) => return Arrival::Nothing,
                Ok(_) | Err(_) => return Arrival::End,
            }
        }
    }

    /// Shows the peer the end of the stream, and goes on reading.
    pub(super) fn finish(&self) {
        // It fails if the peer has closed first.
        let _ = net::shutdown(&self.socket, Shutdown::Write);
    }
}
