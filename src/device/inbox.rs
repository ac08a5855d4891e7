//! A context's asynchronous events, which both the program and a queue pair that is ending read.
//!
//! That queue pair waits for its last-WQE event. It holds the events that come before for the
//! program, and learns of its own even if the program reads it.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uverbs_abi::verbs::{AsyncEventDesc, EventType};

use crate::sys::{HeldEvents, lock};
use crate::{Error, ObjectId, Result, command};

/// The longest wait for a last-WQE event.
const LAST_WQE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a waiter looks whether another thread has read its event.
const RECHECK: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct EventInbox {
    kernel: OwnedFd,
    /// Readable while the kernel's descriptor is, or events are held. Made for the first reader.
    either: OnceLock<OwnedFd>,
    state: Mutex<State>,
    #[cfg(feature = "tokio")]
    pub(crate) registration: crate::sys::reactor::Registration,
}

#[derive(Debug)]
struct State {
    held: HeldEvents<AsyncEventDesc>,
    /// The queue pairs whose last-WQE event has been read, until they are reset or destroyed.
    drained: HashSet<ObjectId>,
    /// False once such an event has failed to come, so that a thousand queue pairs on a broken
    /// device don't wait in turn.
    expects_last_wqe: bool,
}

impl EventInbox {
    pub(super) fn new(kernel: OwnedFd, expects_last_wqe: bool) -> Self {
        let state = State {
            held: HeldEvents::new(),
            drained: HashSet::new(),
            expects_last_wqe,
        };
        Self {
            kernel,
            either: OnceLock::new(),
            state: Mutex::new(state),
            #[cfg(feature = "tokio")]
            registration: Default::default(),
        }
    }

    /// It blocks until the library first reads it, which for a C program is never.
    pub(crate) fn kernel_fd(&self) -> BorrowedFd<'_> {
        self.kernel.as_fd()
    }

    /// Prepares for [`try_next`](Self::try_next) and [`as_fd`](AsFd::as_fd).
    pub(crate) fn open_for_reading(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if self.either.get().is_none() {
            let failed = |errno: rustix::io::Errno| {
                Error::os("cannot watch for events", errno.raw_os_error())
            };
            // Polling before a blocking read wouldn't do: destroying a queue withdraws its events.
            rustix::io::ioctl_fionbio(&self.kernel, true).map_err(failed)?;
            let either = state.held.watch_with(self.kernel_fd()).map_err(failed)?;
            self.either.get_or_init(|| either);
        }
        Ok(())
    }

    pub(crate) fn try_next(&self) -> Result<Option<AsyncEventDesc>> {
        let mut state = lock(&self.state);
        match state.held.pop() {
            None => self.read(&mut state),
            held => Ok(held),
        }
    }

    fn read(&self, state: &mut State) -> Result<Option<AsyncEventDesc>> {
        let event: AsyncEventDesc = match command::read_event(self.kernel_fd()) {
            Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => return Ok(None),
            outcome => outcome?,
        };
        if is_last_wqe(&event) {
            state.drained.extend(subject(&event));
            state.expects_last_wqe = true;
        }
        Ok(Some(event))
    }

    pub(crate) fn expects_last_wqe(&self) -> bool {
        lock(&self.state).expects_last_wqe
    }

    /// Waits, for a bounded time, until a queue pair in the error state has had its event.
    pub(crate) fn await_last_wqe(&self, qp: ObjectId) {
        if rustix::io::ioctl_fionbio(&self.kernel, true).is_err() {
            return;
        }
        let deadline = Instant::now() + LAST_WQE_TIMEOUT;
        loop {
            let mut state = lock(&self.state);
            if state.drained.contains(&qp) {
                return;
            }
            // Before the read, so that a thread that was off its CPU still looks once.
            let is_late = Instant::now() > deadline;
            match self.read(&mut state) {
                Ok(Some(event)) => state.held.push(subject(&event), event),
                Ok(None) if !is_late => {
                    drop(state);
                    self.becomes_readable(RECHECK);
                }
                Ok(None) | Err(_) => return state.expects_last_wqe = false,
            }
        }
    }

    /// Whether the kernel has an event within `timeout`. Nothing is read.
    pub(crate) fn becomes_readable(&self, timeout: Duration) -> bool {
        let mut fds = [PollFd::new(&self.kernel, PollFlags::IN)];
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        poll(&mut fds, Some(&timeout)).is_ok_and(|ready| ready > 0)
    }

    /// Forgets the last-WQE event of a queue pair that was reset.
    pub(crate) fn restart(&self, qp: ObjectId) {
        let mut state = lock(&self.state);
        state.drained.remove(&qp);
        state.held.withdraw(qp, is_last_wqe);
    }

    /// Drops the events of a destroyed object, as the kernel has done with those that it had.
    pub(crate) fn withdraw(&self, object: ObjectId) {
        let mut state = lock(&self.state);
        state.drained.remove(&object);
        state.held.withdraw(object, |_| true);
    }
}

impl AsFd for EventInbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.either.get().unwrap_or(&self.kernel).as_fd()
    }
}

fn is_last_wqe(event: &AsyncEventDesc) -> bool {
    EventType::from_raw(event.event_type) == Some(EventType::QpLastWqeReached)
}

/// The queue that an event is about, unless it is about a port or the device.
fn subject(event: &AsyncEventDesc) -> Option<ObjectId> {
    use EventType::*;
    match EventType::from_raw(event.event_type)? {
        CqErr | SrqErr | SrqLimitReached | QpFatal | QpReqErr | QpAccessErr | CommEst
        | SqDrained | PathMig | PathMigErr | QpLastWqeReached => {
            Some(ObjectId::from_user_handle(event.element))
        }
        _ => None,
    }
}
