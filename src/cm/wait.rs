//! Waiting for descriptors: for one, or for any of several.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::error::from_io;
use crate::{Result, command};

/// The token of what is watched besides the items.
const NO_ITEM: EventData = EventData::new_u64(0);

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
    alarm: OwnedFd,
    is_paused: bool,
    /// By their order of arrival, from 1.
    items: BTreeMap<u64, T>,
    arrivals: u64,
}

impl<T: AsFd> Watched<T> {
    pub(super) fn new(origin: BorrowedFd<'_>) -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(from_io)?;
        let alarm = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        let alarm = alarm.map_err(from_io)?;
        for fd in [origin, alarm.as_fd()] {
            epoll::add(&epoll, fd, NO_ITEM, EventFlags::IN).map_err(from_io)?;
        }
        Ok(Self {
            epoll,
            alarm,
            is_paused: false,
            items: BTreeMap::new(),
            arrivals: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.items.len()
    }

    pub(super) fn oldest(&self) -> Option<&T> {
        self.items.values().next()
    }

    pub(super) fn add(&mut self, item: T) -> Result<()> {
        self.arrivals += 1;
        let token = EventData::new_u64(self.arrivals);
        epoll::add(&self.epoll, &item, token, EventFlags::IN).map_err(from_io)?;
        self.items.insert(self.arrivals, item);
        Ok(())
    }

    /// With `Some`, stops standing for `origin`, and becomes readable after that time at the latest.
    pub(super) fn set_pause(
        &mut self,
        origin: BorrowedFd<'_>,
        pause: Option<Duration>,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.is_paused, pause.is_some()) && pause.is_none() {
            return Ok(());
        }
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, pause.is_none());
        epoll::modify(&self.epoll, origin, NO_ITEM, interest).map_err(from_io)?;
        // A time of zero turns the alarm off.
        let time = pause.map(|time| time.max(Duration::from_nanos(1)));
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: time
                .and_then(|time| time.try_into().ok())
                .unwrap_or_default(),
        };
        time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &setting)
            .map_err(from_io)?;
        Ok(())
    }

    /// Takes out the items that are `finished`. It asks those that are readable, and the oldest,
    /// whose time runs out first.
    pub(super) fn take_finished(&mut self, mut finished: impl FnMut(&mut T) -> bool) -> Vec<T> {
        let mut take = |items: &mut BTreeMap<u64, T>, key: u64| {
            let item = finished(items.get_mut(&key)?).then(|| items.remove(&key))??;
            // It fails only for a descriptor that isn't watched.
            let _ = epoll::delete(&self.epoll, &item);
            Some(item)
        };
        let mut events = Vec::with_capacity(self.items.len() + 2);
        let _ = epoll::wait(
            &self.epoll,
            spare_capacity(&mut events),
            Some(&Timespec::default()),
        );
        let keys = events
            .into_iter()
            .map(|event| event.data)
            .map(|data| data.u64());
        let mut taken: Vec<_> = keys.filter_map(|key| take(&mut self.items, key)).collect();
        while let Some(&oldest) = self.items.keys().next()
            && let Some(item) = take(&mut self.items, oldest)
        {
            taken.push(item);
        }
        taken
    }
}

impl<T> AsFd for Watched<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
