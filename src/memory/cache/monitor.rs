//! The thread that hears when cached memory is unmapped, and the record of what it watches.
//!
//! A mapping can belong to one userfaultfd only, so all caches of a process share one monitor. It
//! never stops: a child may hold its descriptor open, and `munmap` would then wait for ever.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use nix::sys::signal::SigSet;
use rustix::io::Errno;

use super::journal::Journal;
use super::userfaultfd::Userfaultfd;
use crate::sys::pages::Claims;
use crate::sys::pages::maps::is_private_anonymous;
use crate::sys::{Epoch, PerProcess};
use crate::{Error, ErrorKind, Result};

/// How often a lookup waits for events, which may be about other memory, before it gives up.
const PROBE_ATTEMPTS: usize = 64;

static MONITOR: PerProcess<Mutex<Option<Arc<Monitor>>>> = PerProcess::new();

#[derive(Debug)]
pub(super) struct Monitor {
    pub(super) journal: Journal,
    userfaultfd: Userfaultfd,
    /// Never taken by the monitor thread.
    watched: Mutex<Claims>,
    listening: AtomicBool,
    epoch: Epoch,
}

impl Monitor {
    /// This process's monitor, which the first call starts.
    pub(super) fn get() -> Result<Arc<Self>> {
        let mut slot = MONITOR.get().lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(monitor) = &*slot {
            return Ok(Arc::clone(monitor));
        }
        let monitor = Arc::new(Self {
            journal: Journal::new(),
            userfaultfd: Userfaultfd::open().map_err(unavailable)?,
            watched: Mutex::default(),
            listening: AtomicBool::new(false),
            epoch: Epoch::current(),
        });
        let listener = Arc::clone(&monitor);
        thread::Builder::new()
            .name("uverbs-monitor".into())
            .spawn(move || listener.listen())
            .map_err(|error| os_error("cannot start the monitor thread", &error))?;
        // A thread allocates as it starts, which this one must not do once memory is watched.
        while !monitor.listening.load(Ordering::Acquire) {
            thread::yield_now();
        }
        Ok(Arc::clone(slot.insert(monitor)))
    }

    /// Allocates nothing, frees nothing and takes no lock: `free` may be waiting for it.
    fn listen(&self) {
        // A signal handler could do any of those.
        let _ = SigSet::all().thread_block();
        self.listening.store(true, Ordering::Release);
        loop {
            if self.userfaultfd.wait().is_err() {
                continue;
            }
            let mut closed = false;
            self.journal.record(|| match self.userfaultfd.read() {
                Ok(gone) => gone,
                Err(Errno::AGAIN | Errno::INTR) => 0..0,
                // Someone closed every descriptor. Probes fail from now on, so nothing hits.
                Err(_) => {
                    closed = true;
                    0..usize::MAX
                }
            });
            if closed {
                return;
            }
        }
    }

    /// Asks for events about `pages`, or says why there can be none.
    pub(super) fn watch(self: &Arc<Self>, pages: Range<usize>) -> Result<Watch> {
        let unsuitable = || {
            let reason = "only private anonymous memory on ordinary pages can be watched";
            Error::new(ErrorKind::Unsupported, reason)
        };
        if self.userfaultfd.accepts_files
            && !is_private_anonymous(pages.clone())
                .map_err(|error| os_error("cannot read /proc/self/maps", &error))?
        {
            return Err(unsuitable());
        }

        // Pages that have users are registered too: they may be a new mapping at an old address.
        let mut watched = self.watched();
        watched.claim(pages.clone(), 1);
        let outcome = self.userfaultfd.watch(pages.clone());
        drop(watched);
        let watch = Watch {
            monitor: Arc::clone(self),
            pages,
        };
        let refused = |errno: Errno| os_error("cannot watch the memory", &errno.into());
        match outcome {
            Ok(()) => Ok(watch),
            Err(Errno::INVAL) => Err(unsuitable()),
            Err(errno @ Errno::BUSY) => {
                Err(refused(errno).with_advice("another userfaultfd has it"))
            }
            Err(errno @ Errno::NOMEM) => {
                Err(refused(errno).with_advice("raise the sysctl vm.max_map_count"))
            }
            Err(errno) => Err(refused(errno)),
        }
    }

    /// Whether `addr` is still watched, and every event so far has reached the journal.
    ///
    /// Another thread can map an address again while the event of its unmapping is still unread.
    /// Only the kernel knows of that, so this costs a system call.
    pub(super) fn is_settled(&self, addr: usize) -> bool {
        let size = crate::sys::page_size();
        let page = addr & !(size - 1);
        for _ in 0..PROBE_ATTEMPTS {
            match self.userfaultfd.probe(page..page + size) {
                Err(Errno::AGAIN) => thread::yield_now(),
                outcome => return outcome.is_ok(),
            }
        }
        false
    }

    fn watched(&self) -> MutexGuard<'_, Claims> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Keeps pages watched until it is dropped.
#[derive(Debug)]
pub(super) struct Watch {
    monitor: Arc<Monitor>,
    pages: Range<usize>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        // In a child, the descriptor still acts on the parent's address space.
        if !self.monitor.epoch.is_current() {
            return;
        }
        let mut watched = self.monitor.watched();
        for run in watched.release(self.pages.clone()) {
            // It fails if the memory is gone. At worst, events come that concern no entry.
            let _ = self.monitor.userfaultfd.unwatch(run);
        }
    }
}

fn unavailable(errno: Errno) -> Error {
    let cure = match errno {
        Errno::PERM | Errno::ACCESS | Errno::NOSYS => {
            "allow the userfaultfd system call in the container's seccomp profile, or invalidate \
             explicitly"
        }
        _ => "it takes a kernel with write-protect mode; else invalidate explicitly",
    };
    os_error("userfaultfd is unavailable", &errno.into()).with_advice(cure)
}

fn os_error(doing: &str, error: &io::Error) -> Error {
    Error::os(doing, error.raw_os_error().unwrap_or(libc::EINVAL))
}
