//! One epoll instance for all the sockets of a process's identifiers.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType};

use crate::link::process::Unforked;
use crate::{Errno, Result};

/// The most sockets that one wait reports.
const BATCH: usize = 64;

/// The flags of every socket here.
pub(super) const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub(super) fn open_socket(family: AddressFamily, kind: SocketType) -> Result<OwnedFd> {
    net::socket_with(family, kind, SOCKET_FLAGS, None)
}

/// What a socket belongs to. It may be reported after it has gone, or with nothing to read.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner {
    /// An open file, by its key.
    File(u64),
    /// An identifier, by its number.
    Id(u32),
}

const WAKER: u64 = u64::MAX;

impl Owner {
    fn token(self) -> EventData {
        EventData::new_u64(match self {
            Self::File(key) => key << 1,
            Self::Id(number) => u64::from(number) << 1 | 1,
        })
    }

    fn of_token(token: u64) -> Option<Self> {
        match token {
            WAKER => None,
            _ if token & 1 == 0 => Some(Self::File(token >> 1)),
            _ => Some(Self::Id((token >> 1) as u32)),
        }
    }
}

#[derive(Debug)]
pub(super) struct Poller {
    epoll: OwnedFd,
    waker: OwnedFd,
}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &waker, EventData::new_u64(WAKER), EventFlags::IN)?;
        Ok(Self { epoll, waker })
    }

    /// Ends the present [`sleep`](Self::sleep), or the next.
    pub(super) fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1_u64.to_ne_bytes());
    }

    /// Waits until something is [`ready`](Self::ready).
    pub(super) fn sleep(&self, timeout: Option<Duration>) {
        self.wait(timeout.and_then(|timeout| timeout.try_into().ok()));
        let _ = rustix::io::read(&self.waker, &mut [0; size_of::<u64>()]);
    }

    /// The owners of the sockets that have news.
    pub(super) fn ready(&self) -> Vec<Owner> {
        self.wait(Some(Timespec::default()))
    }

    fn wait(&self, timeout: Option<Timespec>) -> Vec<Owner> {
        let mut events = Vec::with_capacity(BATCH);
        // After an interruption there are no events.
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref());
        let tokens = events.into_iter().map(|event| event.data);
        tokens
            .filter_map(|token| Owner::of_token(token.u64()))
            .collect()
    }
}

/// The means to have sockets watched for one owner.
#[derive(Clone, Debug)]
pub(super) struct Watcher {
    pub poller: Arc<Poller>,
    pub owner: Owner,
}

impl Watcher {
    pub(super) fn adopt(&self, fd: OwnedFd, interest: EventFlags) -> Result<Socket> {
        let socket = Socket {
            fd: Unforked::new(fd),
            watcher: self.clone(),
        };
        socket.watch(interest).map(|()| socket)
    }
}

/// A socket that the poller knows.
#[derive(Debug)]
pub(super) struct Socket {
    fd: Unforked,
    pub watcher: Watcher,
}

impl Socket {
    /// Has it reported for `interest`, and for a hang-up.
    pub(super) fn watch(&self, interest: EventFlags) -> Result<()> {
        let (epoll, token) = (&self.watcher.poller.epoll, self.watcher.owner.token());
        match epoll::modify(epoll, self, token, interest) {
            Err(Errno::NOENT) => epoll::add(epoll, self, token, interest),
            outcome => outcome,
        }
    }

    pub(super) fn ignore(&self) {
        // It fails only if the socket is ignored already.
        let _ = epoll::delete(&self.watcher.poller.epoll, self);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Closing isn't enough while a child that is being spawned has a copy.
impl Drop for Socket {
    fn drop(&mut self) {
        self.ignore();
        let _ = net::shutdown(&self.fd, Shutdown::Both);
    }
}
