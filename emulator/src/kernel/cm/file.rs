//! An open file of the connection manager, and its queue of events.
//!
//! The program's descriptor is one end of a socket pair. It is readable while an event waits, and
//! the other end hangs up when its last copy is closed. Writing to it fails with `EPIPE` and no
//! signal, so a library that stands in for `write` need look only at the calls that fail.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::epoll::EventFlags;
use rustix::fs::{Mode, fchmod, fstat};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};
use uverbs_abi::cm::Event;

use super::command::Request;
use super::id::Origin;
use super::manager;
use super::poller::{Socket, Watcher};
use crate::{Device, Errno, Result};

/// The permissions of the descriptor, by which `fstat` tells it from any other socket.
pub const FILE_MODE: u32 = 0o1666;

/// Who opens the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// `uverbs::cm`, whose listeners must have their TCP port.
    Rust,
    /// librdmacm. Its programs may use a port for TCP too, and some connect a moment before their
    /// server listens, which the round trips of a real network hide.
    C,
}

/// An open file. Dropping it destroys its identifiers, except in a forked child.
#[derive(Debug)]
pub struct File(Option<OwnedFd>);

impl File {
    /// Opens a connection manager for `devices`.
    pub fn open(devices: Vec<Device>, caller: Caller) -> Result<Self, Errno> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (reader, writer) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        net::shutdown(&reader, Shutdown::Write)?;
        let origin = Origin {
            file: key(reader.as_fd())?,
            devices: devices.into(),
            caller,
        };
        if caller == Caller::C {
            fchmod(&reader, Mode::from_raw_mode(FILE_MODE))?;
        }
        manager::open(origin, writer)?;
        Ok(Self(Some(reader)))
    }

    /// Gives the descriptor away. The file closes when its last copy does.
    pub fn into_fd(mut self) -> OwnedFd {
        self.0.take().expect("only this takes it")
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("only `into_fd` takes it").as_fd()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if let Some(Ok(key)) = self.0.as_ref().map(|fd| key(fd.as_fd())) {
            manager::close(key);
        }
    }
}

/// Runs the command of `length` bytes at `address`, as a `write` to the file `fd` does.
///
/// It never blocks: without an event to take it fails with `EAGAIN`. As on Linux, a file that
/// another process opened refuses with `EACCES`.
///
/// # Safety
///
/// The answer is stored wherever the command points.
pub unsafe fn write(fd: RawFd, address: u64, length: usize) -> Result<(), Errno> {
    with_descriptor(fd, |fd| {
        let key = key(fd)?;
        manager::with(|manager| {
            let request = Request::read(manager, key, address, length)?;
            manager.execute(&request, fd)
        })
    })
}

/// Holds the file behind a caller's descriptor, which another thread may close meanwhile.
pub(super) fn with_descriptor<R>(
    fd: RawFd,
    action: impl FnOnce(BorrowedFd<'_>) -> Result<R>,
) -> Result<R> {
    if fd < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: the command lends the descriptor. If it isn't open after all, duplicating it fails.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    match rustix::io::fcntl_dupfd_cloexec(fd, 0) {
        Ok(copy) => action(copy.as_fd()),
        // It must stay possible to destroy an identifier.
        Err(Errno::MFILE) => action(fd),
        Err(errno) => Err(errno),
    }
}

/// What a file is known by, whichever descriptor names it.
pub(super) fn key(fd: BorrowedFd<'_>) -> Result<u64> {
    Ok(fstat(fd)?.st_ino)
}

/// An event that the program has not taken.
#[derive(Debug)]
pub(super) struct Pending {
    /// The identifier that it counts for. That of a request is the listener.
    pub id: u32,
    pub group: Option<u32>,
    pub event: Event,
}

/// The manager's side of a file.
#[derive(Debug)]
pub(super) struct Queue {
    pub origin: Origin,
    pub events: VecDeque<Pending>,
    writer: Socket,
}

impl Queue {
    pub(super) fn new(origin: Origin, watcher: &Watcher, writer: OwnedFd) -> Result<Self> {
        Ok(Self {
            origin,
            events: VecDeque::new(),
            writer: watcher.adopt(writer, EventFlags::empty())?,
        })
    }

    pub(super) fn post(&mut self, pending: Pending) {
        self.events.push_back(pending);
        // A byte for each, to wake edge-triggered watchers. A full socket is readable anyway.
        let _ = net::send(
            &self.writer,
            &[0],
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        );
    }

    /// Takes out the events that `matches`.
    pub(super) fn extract(&mut self, matches: impl Fn(&Pending) -> bool) -> VecDeque<Pending> {
        let (taken, kept) = self.events.drain(..).partition(matches);
        self.events = kept;
        taken
    }

    /// Makes the program's descriptor unreadable, if no event is left.
    pub(super) fn quieten(&self, reader: BorrowedFd<'_>) {
        let take_byte = || matches!(net::recv(reader, &mut [0], RecvFlags::DONTWAIT), Ok((1, _)));
        while self.events.is_empty() && take_byte() {}
    }
}
