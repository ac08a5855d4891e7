//! Events that the library holds for the reader of a kernel's event descriptor.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, epoll, eventfd};

use crate::ObjectId;

/// A queue from which one object's events can be withdrawn without a search.
#[derive(Debug)]
pub(crate) struct HeldEvents<T> {
    in_order: BTreeMap<u64, (Option<ObjectId>, T)>,
    by_object: BTreeSet<(Option<ObjectId>, u64)>,
    next: u64,
    /// An eventfd that is readable exactly while there are events.
    signal: Option<OwnedFd>,
}

impl<T> HeldEvents<T> {
    pub(crate) fn new() -> Self {
        Self {
            in_order: BTreeMap::new(),
            by_object: BTreeSet::new(),
            next: 0,
            signal: None,
        }
    }

    /// A descriptor that is readable while `kernel` is, or events are held. Called once.
    pub(crate) fn watch_with(&mut self, kernel: BorrowedFd<'_>) -> rustix::io::Result<OwnedFd> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let signal = eventfd((!self.in_order.is_empty()).into(), flags)?;
        let either = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for fd in [kernel, signal.as_fd()] {
            let data = epoll::EventData::new_u64(0);
            epoll::add(&either, fd, data, epoll::EventFlags::IN)?;
        }
        self.signal = Some(signal);
        Ok(either)
    }

    pub(crate) fn push(&mut self, object: Option<ObjectId>, event: T) {
        self.in_order.insert(self.next, (object, event));
        self.by_object.insert((object, self.next));
        self.next += 1;
        if let Some(signal) = &self.signal {
            // It fails only if the counter is full, and then it is readable.
            let _ = rustix::io::write(signal, &1u64.to_ne_bytes());
        }
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.remove(*self.in_order.first_key_value()?.0)
    }

    pub(crate) fn has(&self, object: ObjectId) -> bool {
        self.numbers(object).next().is_some()
    }

    /// Drops those of the object's events that `unwanted` accepts.
    pub(crate) fn withdraw(&mut self, object: ObjectId, unwanted: impl Fn(&T) -> bool) {
        let numbers = self.numbers(object);
        let numbers = numbers.filter(|number| unwanted(&self.in_order[number].1));
        for number in numbers.collect::<Vec<_>>() {
            self.remove(number);
        }
    }

    fn numbers(&self, object: ObjectId) -> impl Iterator<Item = u64> {
        let all = (Some(object), 0)..=(Some(object), u64::MAX);
        self.by_object.range(all).map(|&(_, number)| number)
    }

    fn remove(&mut self, number: u64) -> Option<T> {
        let (object, event) = self.in_order.remove(&number)?;
        self.by_object.remove(&(object, number));
        if let Some(signal) = self.signal.as_ref().filter(|_| self.in_order.is_empty()) {
            let _ = rustix::io::read(signal, &mut [0; size_of::<u64>()]);
        }
        Some(event)
    }
}
