//! What a device's thread sleeps on: its sockets, and a waker.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, epoll, eventfd, poll};

/// The resolution of `epoll_wait` before Linux 5.11.
const MILLISECOND: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct Poller {
    epoll: OwnedFd,
    waker: OwnedFd,
}

/// The descriptors that a [`Poller`] found readable.
pub(super) struct Ready(Vec<epoll::Event>);

impl Ready {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(64))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = RawFd> {
        self.0.iter().map(|event| { event.data }.u64() as RawFd)
    }
}

impl Poller {
    pub(super) fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        };
        // Each write is an edge, so the counter need never be read.
        poller.add(&poller.waker, epoll::EventFlags::ET)?;
        Ok(poller)
    }

    /// Watches a socket until it is closed.
    pub(super) fn watch(&self, socket: impl AsFd) -> io::Result<()> {
        self.add(socket, epoll::EventFlags::empty())
    }

    fn add(&self, source: impl AsFd, flags: epoll::EventFlags) -> io::Result<()> {
        let data = epoll::EventData::new_u64(source.as_fd().as_raw_fd() as u64);
        let flags = flags | epoll::EventFlags::IN;
        Ok(epoll::add(&self.epoll, source, data, flags)?)
    }

    pub(super) fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1_u64.to_ne_bytes());
    }

    /// Sleeps until something is readable or [`wake`](Self::wake) is called, and at most for
    /// `timeout`.
    pub(super) fn wait(&self, ready: &mut Ready, timeout: Option<Duration>) {
        let timespec = |time: Duration| Timespec::try_from(time).unwrap_or_default();
        let timeout = timeout.map(|time| time.min(LONGEST_SLEEP));
        if let Some(time) = timeout.filter(|time| !time.is_zero() && *time < MILLISECOND) {
            let mut all = [PollFd::new(&self.epoll, PollFlags::IN)];
            let _ = poll(&mut all, Some(&timespec(time)));
        }
        let whole = timeout.map(|time| timespec(MILLISECOND * time.as_millis() as u32));
        ready.0.clear();
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut ready.0), whole.as_ref());
    }
}

/// Whether [`Ready`] means this socket by `fd`.
pub(super) fn is(socket: impl AsFd, fd: RawFd) -> bool {
    socket.as_fd().as_raw_fd() == fd
}
