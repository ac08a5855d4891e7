//! Notices the doorbells that a program stores to an mlx5 UAR itself, as direct verbs do.
//!
//! A thread polls the registers, less and less often while they stay clear. Then it has the kernel
//! trap the next store, and sleeps. Where that isn't allowed, it polls every [`LONGEST_PAUSE`].
//!
//! A store may overwrite one that the thread hasn't seen, so it only tells that some doorbell rang.
//! The queues' doorbell records, which a program writes first, tell what for.

mod trap;

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, iter};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use uverbs_abi::mlx5::doorbell::{BLUEFLAME_OFFSET, CQ_DOORBELL_OFFSET, UAR_SIZE};

use self::trap::Trap;
use crate::Mapping;
use crate::link::{lock, spawn_without_signals};
use crate::memory::Pinned;
use crate::mlx5::REGISTER_SIZE;

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
/// When pauses have grown to this, the thread sets the trap.
const LINGER: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// No doorbell is zero, since no queue has that number.
const CLEAR: [u8; 8] = [0; 8];

/// The thread of one open file. It ends when this is dropped.
#[derive(Debug)]
pub(super) struct Watcher {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug)]
struct Shared {
    pages: Mutex<Vec<Page>>,
    /// An eventfd that makes the thread look at `pages` and `stopping` again.
    waker: OwnedFd,
    stopping: AtomicBool,
}

#[derive(Debug)]
struct Page {
    mapping: Mapping,
    registers: Pinned,
}

impl Watcher {
    /// Starts a thread that calls `ring` after stores to the watched pages.
    pub(super) fn start(ring: impl Fn() + Send + 'static) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            pages: Mutex::default(),
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            stopping: AtomicBool::new(false),
        });
        let (theirs, trap) = (Arc::clone(&shared), Trap::open().ok());
        let thread = spawn_without_signals("uverbs-doorbell", move || theirs.serve(trap, ring))?;
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    /// Adds a UAR's page, unless it is watched already.
    pub(super) fn add(&self, mapping: Mapping) {
        let mut pages = lock(&self.shared.pages);
        if !(pages.iter()).any(|page| page.mapping.as_ptr() == mapping.as_ptr()) {
            let registers = Pinned::of(&mapping);
            pages.push(Page { mapping, registers });
            self.shared.wake();
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.shared.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn serve(&self, trap: Option<Trap>, ring: impl Fn()) {
        let (mut pause, mut linger) = (SHORTEST_PAUSE, LINGER);
        while !self.stopping.load(Ordering::Acquire) {
            if self.take_stores() {
                ring();
                (pause, linger) = (SHORTEST_PAUSE, LINGER);
            } else if pause >= linger
                && let Some(trap) = &trap
                && self.sleep_until_store(trap, &ring)
            {
                // The trapped store has yet to land. On a busy machine that takes a while, and a
                // new trap would catch it again.
                (pause, linger) = (SHORTEST_PAUSE, LONGEST_PAUSE);
            } else {
                self.sleep(None, Some(pause));
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
    }

    /// Clears the registers, and says whether any had been written.
    fn take_stores(&self) -> bool {
        let mut found = false;
        for Page { registers, .. } in lock(&self.pages).iter() {
            let halves = (BLUEFLAME_OFFSET..UAR_SIZE).step_by(REGISTER_SIZE / 2);
            for offset in halves.chain([CQ_DOORBELL_OFFSET]) {
                if registers.read::<[u8; 8]>(offset) != CLEAR {
                    registers.write(offset, &CLEAR);
                    found = true;
                }
            }
        }
        // If clearing has erased a newer doorbell, the records must be seen as new as that.
        fence(Ordering::SeqCst);
        found
    }

    /// Returns false at once if the trap can't be set, as on pages that `mlockall` has locked.
    fn sleep_until_store(&self, trap: &Trap, ring: impl Fn()) -> bool {
        let pages: Vec<_> = (lock(&self.pages).iter())
            .map(|page| page.mapping.clone())
            .collect();
        let is_set = pages.iter().all(|page| trap.set(page).is_ok());
        // Setting it has erased the pages, and any doorbell since the last look.
        ring();
        if is_set {
            self.sleep(Some(trap), None);
        }
        pages.iter().for_each(|page| trap.lift(page));
        ring();
        is_set
    }

    fn sleep(&self, trap: Option<&Trap>, limit: Option<Duration>) {
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let trap = trap.map(|trap| PollFd::new(trap, PollFlags::IN));
        let waker = PollFd::new(&self.waker, PollFlags::IN);
        let mut sources: Vec<_> = iter::once(waker).chain(trap).collect();
        if poll(&mut sources, limit.as_ref()).is_ok() && !sources[0].revents().is_empty() {
            let _ = rustix::io::read(&self.waker, &mut [0; size_of::<u64>()]);
        }
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1_u64.to_ne_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn without_a_trap_a_store_is_found_by_polling() {
        let mapping = Mapping::anonymous(UAR_SIZE).unwrap();
        let (uar, registers) = (Pinned::of(&mapping), Pinned::of(&mapping));
        let shared = Shared {
            pages: Mutex::new(vec![Page { mapping, registers }]),
            waker: eventfd(0, EventfdFlags::NONBLOCK).unwrap(),
            stopping: AtomicBool::new(false),
        };
        let (rung, rings) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| shared.serve(None, || rung.send(()).unwrap()));
            let found = [CQ_DOORBELL_OFFSET, BLUEFLAME_OFFSET + REGISTER_SIZE].map(|register| {
                uar.write(register + 4, &[1; 4]);
                rings.recv_timeout(Duration::from_secs(60))
            });
            shared.stopping.store(true, Ordering::Release);
            assert_eq!(found, [Ok(()); 2]);
        });
        assert!(rings.try_recv().is_err());
    }
}
