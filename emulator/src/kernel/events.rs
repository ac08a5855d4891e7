//! Event descriptors: real ones, which a program can poll and read as it does the kernel's.
//!
//! Each is one end of a socket pair. Linux takes back the unread events of an object that is
//! destroyed, so the emulator keeps a copy of the reading end to do the same.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::mem;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, Weak};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Stat, fstat};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};
use uverbs_abi::verbs::{AsyncEventDesc, EventType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::link::lock;
use crate::{Errno, Result};

/// Bytes that one call moves: whole events, and few enough that a socket takes all or none.
const CHUNK: usize = 4096;

thread_local! {
    /// The queues for which this thread holds completion events back, while it does.
    static OWED: RefCell<Option<Vec<Arc<EventQueue>>>> = const { RefCell::new(None) };
}

/// Runs `work`, and posts its completion events afterwards. A thread that is woken while `work`
/// still has the device locked would only go to sleep again, on that lock.
pub(crate) fn waking_afterwards(work: impl FnOnce()) {
    OWED.set(Some(Vec::new()));
    work();
    for queue in OWED.take().unwrap_or_default() {
        lock(&queue.held).retain(|event| !queue.post(event));
    }
}

/// The device's side of an event descriptor.
#[derive(Debug)]
pub(crate) struct EventFile {
    writer: Arc<OwnedFd>,
    identity: Stat,
    queue: Weak<EventQueue>,
}

impl EventFile {
    /// Returns the program's descriptor too.
    pub(crate) fn new() -> Result<(Self, OwnedFd)> {
        let (family, flags) = (AddressFamily::UNIX, SocketFlags::CLOEXEC);
        let (writer, reader) = net::socketpair(family, SocketType::STREAM, flags, None)?;
        let file = Self {
            writer: Arc::new(writer),
            identity: fstat(&reader)?,
            queue: Weak::new(),
        };
        Ok((file, reader))
    }

    /// Whether the program has closed its descriptor, and no object posts here any more.
    pub(crate) fn is_abandoned(&self) -> bool {
        let mut writer = [PollFd::new(&self.writer, PollFlags::empty())];
        poll(&mut writer, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// The queue behind the descriptor `fd`, which must be that of one of `files`.
    pub(crate) fn find(files: &mut [Self], fd: RawFd) -> Result<Arc<EventQueue>> {
        let inode = inode_of(fd)?;
        let same = |file: &&mut Self| (file.identity.st_dev, file.identity.st_ino) == inode;
        let file = files.iter_mut().find(same).ok_or(Errno::BADF)?;
        // SAFETY: the descriptor is open, and the command lends it for its duration.
        file.queue(unsafe { BorrowedFd::borrow_raw(fd) })
    }

    /// The queue for posting here. `reader` is the program's descriptor.
    pub(crate) fn queue(&mut self, reader: BorrowedFd<'_>) -> Result<Arc<EventQueue>> {
        if let Some(queue) = self.queue.upgrade() {
            return Ok(queue);
        }
        let queue = Arc::new(EventQueue {
            writer: Arc::clone(&self.writer),
            reader: fcntl_dupfd_cloexec(reader, 0)?,
            held: Mutex::default(),
        });
        self.queue = Arc::downgrade(&queue);
        Ok(queue)
    }
}

/// An event descriptor that objects post to.
#[derive(Debug)]
pub(crate) struct EventQueue {
    writer: Arc<OwnedFd>,
    reader: OwnedFd,
    /// Completion events that count as posted, and have yet to be sent.
    held: Mutex<Vec<u64>>,
}

impl EventQueue {
    /// Returns whether there was room. There is for over ten thousand unread events.
    pub(crate) fn post<E: IntoBytes + Immutable>(&self, event: &E) -> bool {
        if self.send(event.as_bytes()) {
            return true;
        }
        // A socket charges by the call, so the same events take less room when sent together.
        self.send(&self.drain());
        self.send(event.as_bytes())
    }

    /// Says whether this thread will send the completion event later.
    fn hold_back(self: &Arc<Self>, element: u64) -> bool {
        let hold = |owed: &RefCell<Option<Vec<_>>>| {
            owed.borrow_mut().as_mut()?.push(Arc::clone(self));
            lock(&self.held).push(element);
            Some(())
        };
        OWED.try_with(hold).is_ok_and(|held| held.is_some())
    }

    /// Takes back the unread events that `matches`, and returns how many they were.
    fn withdraw<E: FromBytes>(&self, matches: impl Fn(E) -> bool) -> u32 {
        let mut held = lock(&self.held);
        let unread = [&self.drain(), mem::take(&mut *held).as_bytes()].concat();
        let (withdrawn, kept): (Vec<_>, Vec<_>) = unread
            .chunks_exact(size_of::<E>())
            .partition(|bytes| E::read_from_bytes(bytes).is_ok_and(&matches));
        self.send(&kept.concat());
        withdrawn.len() as u32
    }

    /// Wakes the readers for good, once they have read what is there.
    pub(crate) fn hang_up(&self) {
        // It fails only if there is nobody left to wake.
        let _ = net::shutdown(&self.writer, Shutdown::Write);
    }

    fn send(&self, events: &[u8]) -> bool {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let mut chunks = events.chunks(CHUNK);
        chunks.all(|chunk| net::send(&self.writer, chunk, flags).is_ok())
    }

    fn drain(&self) -> Vec<u8> {
        let (mut unread, mut chunk) = (Vec::new(), [0; CHUNK]);
        while let Ok((length @ 1.., _)) = net::recv(&self.reader, &mut chunk, RecvFlags::DONTWAIT) {
            unread.extend_from_slice(&chunk[..length]);
        }
        unread
    }
}

/// Where one object's events of one sort go, and how many have gone there.
#[derive(Debug)]
pub(crate) struct Subscriber {
    queue: Option<Arc<EventQueue>>,
    /// The program's name for the object.
    element: u64,
    posted: u32,
    /// A bit for each type of asynchronous event posted.
    types: u32,
}

impl Subscriber {
    pub(crate) fn new(queue: Option<Arc<EventQueue>>, element: u64) -> Self {
        Self {
            queue,
            element,
            posted: 0,
            types: 0,
        }
    }

    fn post<E: IntoBytes + Immutable>(&mut self, event: &E) {
        let posted = self.queue.as_ref().is_some_and(|queue| queue.post(event));
        self.posted = self.posted.wrapping_add(posted.into());
    }

    /// Posts a completion event.
    pub(crate) fn notify(&mut self) {
        let element = self.element;
        match &self.queue {
            Some(queue) if queue.hold_back(element) => self.posted = self.posted.wrapping_add(1),
            _ => self.post(&element),
        }
    }

    /// Posts an asynchronous event.
    pub(crate) fn raise(&mut self, event: EventType) {
        self.types |= 1 << event.raw();
        self.post(&async_event(event, self.element));
    }

    pub(crate) fn hang_up(&self) {
        if let Some(queue) = &self.queue {
            queue.hang_up();
        }
    }

    /// Takes back the unread events, and returns how many the program has read.
    pub(crate) fn retire(self) -> u32 {
        let Some(queue) = self.queue.filter(|_| self.posted != 0) else {
            return 0;
        };
        let unread = match self.types {
            0 => queue.withdraw(|element: u64| element == self.element),
            // Objects of different kinds may go by the same name.
            types => queue.withdraw(|event: AsyncEventDesc| {
                event.element == self.element && types & 1u32.wrapping_shl(event.event_type) != 0
            }),
        };
        self.posted.saturating_sub(unread)
    }
}

pub(crate) fn async_event(event: EventType, element: u64) -> AsyncEventDesc {
    AsyncEventDesc {
        element,
        event_type: event.raw(),
        reserved: 0,
    }
}

/// The device and the inode behind a descriptor that a command named.
pub(crate) fn inode_of(fd: RawFd) -> Result<(u64, u64)> {
    if fd < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: the command lends the descriptor for its duration. If it isn't open after all,
    // `fstat` fails, and nothing else is done with it.
    let Stat { st_dev, st_ino, .. } = fstat(unsafe { BorrowedFd::borrow_raw(fd) })?;
    Ok((st_dev, st_ino))
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn an_event_that_is_held_back_comes_later_unless_it_is_withdrawn() {
        let (mut file, reader) = EventFile::new().unwrap();
        let queue = file.queue(reader.as_fd()).unwrap();
        let [mut kept, mut retired] = [1, 2].map(|n| Subscriber::new(Some(Arc::clone(&queue)), n));
        waking_afterwards(|| {
            retired.notify();
            assert_eq!(retired.retire(), 0);
            kept.notify();
            assert_eq!(queue.drain(), []);
        });
        assert_eq!(queue.drain(), 1u64.as_bytes());
    }

    #[test]
    fn thousands_of_unread_events_keep_their_order_when_others_are_withdrawn() {
        let (mut file, reader) = EventFile::new().unwrap();
        let queue = file.queue(reader.as_fd()).unwrap();
        let mut retired = Subscriber::new(Some(Arc::clone(&queue)), u64::MAX);
        retired.notify();
        assert_eq!(rustix::io::read(&reader, &mut [0; 8]), Ok(8));
        for element in 0..5000u64 {
            assert!(queue.post(&element));
            retired.notify();
        }
        assert_eq!(retired.retire(), 1);
        assert_eq!(queue.drain(), (0..5000).collect::<Vec<u64>>().as_bytes());

        drop(reader);
        assert!(!file.is_abandoned());
        drop(queue);
        assert!(file.is_abandoned());
    }
}
