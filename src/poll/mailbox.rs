//! How queue pairs tell a CQ's poller that they came or went.
//!
//! The poller may be on another thread and takes no lock, so nobody else can edit its routes or
//! sweep its ring. They leave letters and raise a flag, which the poller reads after each CQE's
//! owner bit. A queue pair's letter is posted before its first request, so no CQE can be seen
//! ahead of the letter that explains it.
//!
//! A letter that ends a queue pair says how far the adapter had written by then. CQEs before that
//! mark are the old queue pair's, and those after it belong to whichever takes the number next.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Route;
use crate::slots::CacheLine;

#[derive(Debug)]
pub(super) enum Letter<H> {
    Arrived {
        qp_number: u32,
        route: Route<H>,
    },
    Ended {
        qp_number: u32,
        ending: Ending,
        /// What the ring's consumed count is once all of the queue pair's CQEs are read.
        mark: u32,
    },
}

/// Why the adapter has let go of a queue pair's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It still exists. Its completions count, and the rest of its requests are flushed.
    Aborted,
    /// It was reset or destroyed. Its completions go.
    Gone,
}

/// `None` once the poller is gone.
type Letters<H> = Option<Vec<Letter<H>>>;

#[derive(Debug)]
pub(crate) struct Mailbox<H> {
    flag: CacheLine<AtomicBool>,
    letters: Mutex<Letters<H>>,
}

impl<H> Mailbox<H> {
    pub(crate) fn new() -> Self {
        Self {
            flag: CacheLine::default(),
            letters: Mutex::new(Some(Vec::new())),
        }
    }

    pub(crate) fn arrived(&self, qp_number: u32, route: Route<H>) {
        self.post(|| Letter::Arrived { qp_number, route });
    }

    /// `produced` runs under the lock, which keeps marks in order and keeps resizing out.
    pub(crate) fn ended(&self, qp_number: u32, ending: Ending, produced: impl FnOnce() -> u32) {
        self.post(|| Letter::Ended {
            qp_number,
            ending,
            mark: produced(),
        });
    }

    fn post(&self, letter: impl FnOnce() -> Letter<H>) {
        if let Some(letters) = self.lock().as_mut() {
            // First, so that a running poller stops at the lock while the ring is surveyed.
            self.raise();
            letters.push(letter());
        }
    }

    #[inline(always)]
    pub(super) fn is_raised(&self) -> bool {
        self.flag.0.load(Ordering::Relaxed)
    }

    pub(super) fn raise(&self) {
        self.flag.0.store(true, Ordering::SeqCst);
    }

    /// Takes the letters and lowers the flag. No more can come while the guard lives.
    pub(super) fn collect(&self) -> (Vec<Letter<H>>, MutexGuard<'_, Letters<H>>) {
        let mut guard = self.lock();
        self.flag.0.store(false, Ordering::Relaxed);
        let letters = guard.as_mut().map(std::mem::take).unwrap_or_default();
        (letters, guard)
    }

    /// Turns all letters away from now on, so that they pin no buffers.
    pub(crate) fn close(&self) {
        let unread = self.lock().take();
        drop(unread);
    }

    fn lock(&self) -> MutexGuard<'_, Letters<H>> {
        self.letters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
