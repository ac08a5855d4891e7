//! How QPs and SRQs tell a CQ's poller that they were attached or detached.
//!
//! The poller may be on another thread and takes no lock, so nobody else can edit its routes or
//! sweep its ring. They queue a notification and raise a flag, which the poller reads after each
//! CQE's owner bit. A QP's notification is queued before its first request, so no CQE can be seen
//! ahead of it.
//!
//! A detach notification has the position that the adapter had reached. CQEs before it are the old
//! QP's, and those after it belong to whichever takes the number next.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use uverbs_providers::Position;

use super::{Owner, Route};
use crate::slots::CacheLine;
use crate::sys::{Channel, IdleHook, lock};

/// Notifications are waiting.
const RAISED: u8 = 1 << 0;
/// Empty polls run the idle hook. They test both bits at once, so hardware pays nothing for it.
const HOOKED: u8 = 1 << 1;

#[derive(Debug)]
pub(super) enum Notification<H> {
    Attached {
        owner: Owner,
        route: Route<H>,
    },
    Detached {
        owner: Owner,
        ending: Ending,
        /// All of the owner's CQEs lie before it.
        end: Position,
    },
}

/// Why the adapter has stopped using a QP's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It still exists. Its completions count, and the rest of its requests are flushed.
    Aborted,
    /// It was reset or destroyed. Its completions are dropped.
    Gone,
}

/// `None` once the poller is gone.
type Queue<H> = Option<Vec<Notification<H>>>;

#[derive(Debug)]
pub(crate) struct Mailbox<H> {
    flags: CacheLine<AtomicU8>,
    queue: Mutex<Queue<H>>,
    idle_hook: OnceLock<IdleHook>,
}

impl<H: Send + 'static> Mailbox<H> {
    /// The mailbox of a CQ on this device.
    pub(crate) fn on(device: &Channel) -> Arc<Self> {
        let mailbox = Arc::new(Self::new());
        let weak = Arc::downgrade(&mailbox);
        let enable = move || {
            if let Some(mailbox) = weak.upgrade() {
                mailbox.flags.0.fetch_or(HOOKED, Ordering::Relaxed);
            }
        };
        if let Some(hook) = device.idle_hook(enable) {
            mailbox.idle_hook.get_or_init(|| hook);
        }
        mailbox
    }
}

impl<H> Mailbox<H> {
    pub(crate) fn new() -> Self {
        Self {
            flags: CacheLine::default(),
            idle_hook: OnceLock::new(),
            queue: Mutex::new(Some(Vec::new())),
        }
    }

    pub(crate) fn attach(&self, owner: Owner, route: Route<H>) {
        self.notify(|| Notification::Attached { owner, route });
    }

    /// `produced` runs under the lock, which keeps positions in order and blocks resizing.
    pub(crate) fn detach(&self, owner: Owner, ending: Ending, produced: impl FnOnce() -> Position) {
        self.notify(|| Notification::Detached {
            owner,
            ending,
            end: produced(),
        });
    }

    fn notify(&self, notification: impl FnOnce() -> Notification<H>) {
        if let Some(queue) = lock(&self.queue).as_mut() {
            // First, so that a running poller stops at the lock while the ring is scanned.
            self.raise();
            queue.push(notification());
        }
    }

    #[inline(always)]
    pub(super) fn is_raised(&self) -> bool {
        self.flags.0.load(Ordering::Relaxed) & RAISED != 0
    }

    /// Whether a poll that finds the ring empty has nothing more to do.
    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        self.flags.0.load(Ordering::Relaxed) == 0
    }

    /// Runs the idle hook if it is enabled, and returns whether to look at the ring again.
    #[inline(always)]
    pub(super) fn idle(&self) -> bool {
        !self.is_quiet() && self.idle_hook.get().is_some_and(|hook| (hook.run)())
    }

    pub(super) fn raise(&self) {
        self.flags.0.fetch_or(RAISED, Ordering::SeqCst);
    }

    /// Takes the notifications and lowers the flag. No more can come while the guard lives.
    pub(super) fn collect(&self) -> (Vec<Notification<H>>, MutexGuard<'_, Queue<H>>) {
        let mut guard = lock(&self.queue);
        self.flags.0.fetch_and(!RAISED, Ordering::Relaxed);
        let notifications = guard.as_mut().map(std::mem::take).unwrap_or_default();
        (notifications, guard)
    }

    /// Discards all notifications from now on, so that they hold no buffers.
    pub(crate) fn close(&self) {
        let unread = lock(&self.queue).take();
        drop(unread);
    }
}
