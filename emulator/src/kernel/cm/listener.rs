//! The sockets of an identifier that listens, and the streams on which no request has come yet.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::net::{self, AddressFamily, SocketType};
use uverbs_abi::cm::PortSpace;

use super::Caller;
use super::address::Address;
use super::message::{Kind, Message};
use super::poller::{SOCKET_FLAGS, Socket, Watcher, open_socket};
use super::port::{Claim, Role, socket_name, tcp_socket};
use super::stream::{Arrival, Stream};
use crate::{Errno, Result};

/// The most requests that wait as events. Each has a descriptor, which one that waits in the
/// socket's own queue has not.
const MAX_BACKLOG: usize = 64;

/// The most streams that may be silent, and how long the oldest then has to speak.
const MAX_SILENT: usize = 256;
const PATIENCE: Duration = Duration::from_secs(1);

/// How long to stop accepting when descriptors have run out.
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Listener {
    watcher: Watcher,
    unix: Vec<Socket>,
    pub tcp: Vec<Socket>,
    is_accepting: bool,
    silent: VecDeque<(Stream, Instant)>,
    backlog: usize,
    /// The requests whose event the program has not taken.
    pub unreported: usize,
    /// When to look again, though no socket has news.
    pub resume_at: Option<Instant>,
}

impl Listener {
    /// `is_public` says whether one of its devices reaches other machines.
    pub(super) fn new(
        watcher: &Watcher,
        claim: Claim,
        backlog: u32,
        is_public: bool,
        caller: Caller,
    ) -> Result<Self> {
        let listen = |fd: OwnedFd| {
            net::listen(&fd, i32::MAX)?;
            watcher.adopt(fd, EventFlags::IN)
        };
        let (mut unix, mut tcp) = (Vec::new(), Vec::new());
        for address in claim.addresses() {
            let fd = open_socket(AddressFamily::UNIX, SocketType::STREAM)?;
            net::bind(&fd, &socket_name(Role::Listener, claim.space, address)?)?;
            unix.push(listen(fd)?);
            if address.is_gid || !(is_public || claim.space == PortSpace::Tcp) {
                continue;
            }
            match bind_tcp(address, is_public).and_then(listen) {
                Ok(socket) => tcp.push(socket),
                Err(errno @ (Errno::ADDRINUSE | Errno::ACCESS)) if caller == Caller::Rust => {
                    return Err(errno);
                }
                // The machine lacks IPv6, or the program serves TCP on the same port.
                Err(
                    Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL | Errno::ADDRINUSE | Errno::ACCESS,
                ) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(Self {
            watcher: watcher.clone(),
            unix,
            tcp,
            is_accepting: true,
            silent: VecDeque::new(),
            backlog: match backlog as usize {
                0 => MAX_BACKLOG,
                backlog => backlog.min(MAX_BACKLOG),
            },
            unreported: 0,
            resume_at: None,
        })
    }

    /// The next request. While there is no room for one, clients wait in the sockets' queues.
    pub(super) fn next_request(&mut self) -> Option<(Stream, Box<Message>)> {
        let mut index = 0;
        while let Some((stream, _)) = self.silent.get_mut(index) {
            match read_request(stream) {
                Ok(None) => index += 1,
                Ok(Some(request)) => return Some((self.silent.remove(index)?.0, request)),
                Err(_) => drop(self.silent.remove(index)),
            }
        }
        let is_crowded = self.silent.len() == MAX_SILENT;
        let oldest = self.silent.front().filter(|_| is_crowded);
        self.resume_at = (self.resume_at)
            .max(oldest.map(|(_, since)| *since + PATIENCE))
            .filter(|&time| time > Instant::now());
        self.set_accepting(self.unreported < self.backlog && self.resume_at.is_none());

        let mut stream = self.accept()?;
        if let Some(request) = read_request(&mut stream).ok()? {
            return Some((stream, request));
        }
        if is_crowded {
            self.silent.pop_front();
        }
        self.silent.push_back((stream, Instant::now()));
        None
    }

    fn accept(&mut self) -> Option<Stream> {
        let unix = self.unix.iter().map(|socket| (socket, false));
        let sockets = unix.chain(self.tcp.iter().map(|socket| (socket, true)));
        let outcome = (sockets.filter(|_| self.is_accepting))
            .map(|(socket, is_tcp)| {
                let fd = net::accept_with(socket, SOCKET_FLAGS)?;
                Stream::new(&self.watcher, fd, is_tcp)
            })
            .find(|outcome| !matches!(outcome, Err(Errno::AGAIN | Errno::CONNABORTED)))?;
        if outcome.is_err() {
            self.resume_at = Some(Instant::now() + PAUSE);
            self.set_accepting(false);
        }
        outcome.ok()
    }

    fn set_accepting(&mut self, wanted: bool) {
        if std::mem::replace(&mut self.is_accepting, wanted) == wanted {
            return;
        }
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, wanted);
        for socket in self.unix.iter().chain(&self.tcp) {
            // Changing the interest in a socket that is watched doesn't fail.
            let _ = socket.watch(interest);
        }
    }
}

/// "Every address" means every one at which a device can be reached.
fn bind_tcp(address: Address, is_public: bool) -> Result<OwnedFd> {
    let address = match address.is_wildcard() && !is_public {
        true => address.to_loopback().socket,
        false => address.socket,
    };
    let fd = tcp_socket(address)?;
    net::bind(&fd, &address).map(|()| fd)
}

fn read_request(stream: &mut Stream) -> Result<Option<Box<Message>>> {
    match stream.receive() {
        Arrival::Nothing => Ok(None),
        Arrival::Message(message) if message.head.kind == Kind::Request => Ok(Some(message)),
        Arrival::Message(_) | Arrival::Garbage | Arrival::End => Err(Errno::PROTO),
    }
}
