//! Waiting for descriptors: for one, or for any of several.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll;

use super::error::from_io;
use crate::{Result, command};

/// The most peers that may be half-way at a listener. Beyond it the oldest is let go, so that
/// silent ones can't use up the descriptors.
const MAX_WATCHED: usize = 256;

/// Repeats `attempt` whenever `source` is readable, until it gives something or the time is up.
pub(super) fn until<S: AsFd, T>(
    source: &mut S,
    timeout: Option<Duration>,
    mut attempt: impl FnMut(&mut S) -> Result<Option<T>>,
) -> Result<Option<T>> {
    // A duplicate, because the attempts borrow the source.
    let fd = source.as_fd().try_clone_to_owned().map_err(from_io)?;
    command::wait_for(fd.as_fd(), timeout, || attempt(source))
}

/// Peers that are half-way, behind one descriptor that also stands for where they came from.
#[derive(Debug)]
pub(super) struct Watched<T> {
    epoll: OwnedFd,
    items: VecDeque<T>,
}

impl<T: AsFd> Watched<T> {
    pub(super) fn new(origin: BorrowedFd<'_>) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(from_io)?;
        let watched = Self {
            epoll,
            items: VecDeque::new(),
        };
        watched.watch(origin).map(|()| watched)
    }

    pub(super) fn add(&mut self, item: T) -> Result<()> {
        if self.items.len() == MAX_WATCHED {
            self.remove(0);
        }
        self.watch(item.as_fd())?;
        self.items.push_back(item);
        Ok(())
    }

    /// Takes out the first item for which `attempt` gives something. Those that fail are dropped.
    pub(super) fn take<R, E>(
        &mut self,
        mut attempt: impl FnMut(&mut T) -> Result<Option<R>, E>,
    ) -> Option<(T, R)> {
        let mut index = 0;
        loop {
            match attempt(self.items.get_mut(index)?) {
                Ok(None) => index += 1,
                Ok(Some(result)) => return Some((self.remove(index)?, result)),
                Err(_) => drop(self.remove(index)),
            }
        }
    }

    fn watch(&self, fd: BorrowedFd<'_>) -> Result<()> {
        epoll::add(
            &self.epoll,
            fd,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN,
        )
        .map_err(from_io)
    }

    fn remove(&mut self, index: usize) -> Option<T> {
        let item = self.items.remove(index)?;
        // It fails only for a descriptor that isn't watched.
        let _ = epoll::delete(&self.epoll, &item);
        Some(item)
    }
}

impl<T> AsFd for Watched<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
