//! Tells a process from the parent that it was forked from, without a system call.
//!
//! The current epoch lives in a word that reads as zero after a fork. Whoever finds it zero takes
//! the next number from a counter that the child does inherit, so no ancestor has used it.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const UNSET: u64 = 0;

/// Stands in until the first use, and for good if no page can be mapped.
static PLAIN_WORD: AtomicU64 = AtomicU64::new(UNSET);
static WORD: AtomicPtr<AtomicU64> = AtomicPtr::new(ptr::null_mut());
static LAST_USED: AtomicU64 = AtomicU64::new(UNSET);

/// The process that made an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

impl Epoch {
    /// The epoch of the calling process.
    pub(crate) fn current() -> Self {
        let word = word().unwrap_or_else(install_word);
        let mut epoch = word.load(Ordering::Acquire);
        if epoch == UNSET {
            let next = LAST_USED.fetch_add(1, Ordering::Relaxed) + 1;
            epoch = match word.compare_exchange(UNSET, next, Ordering::AcqRel, Ordering::Acquire) {
                Ok(_) => next,
                Err(winner) => winner,
            };
        }
        Self(epoch)
    }

    /// False in a forked child, which must leave the object's kernel state and mappings alone.
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        word().is_some_and(|word| word.load(Ordering::Relaxed) == self.0)
    }
}

#[inline]
fn word() -> Option<&'static AtomicU64> {
    // SAFETY: `WORD` is null, or points to a static or to a page that is never unmapped.
    unsafe { WORD.load(Ordering::Acquire).as_ref() }
}

/// Takes no lock, since a fork may come while another thread is in here.
///
/// `MADV_WIPEONFORK` also covers a raw `clone`, which runs no handlers; the handler covers
/// sandboxes and emulators that lack or ignore that advice.
#[cold]
fn install_word() -> &'static AtomicU64 {
    extern "C" fn forget_epoch() {
        if let Some(word) = word() {
            word.store(UNSET, Ordering::Relaxed);
        }
    }
    // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
    unsafe { libc::pthread_atfork(None, None, Some(forget_epoch)) };

    let len = crate::sys::page_size();
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping at an address of the kernel's choice, and advice on that alone.
    let page = unsafe {
        mm::mmap_anonymous(ptr::null_mut(), len, protection, MapFlags::PRIVATE).inspect(|&page| {
            let _ = mm::madvise(page, len, Advice::LinuxWipeOnFork);
        })
    };
    let ours = page.map_or(ptr::from_ref(&PLAIN_WORD).cast_mut(), <*mut _>::cast);
    if WORD
        .compare_exchange(ptr::null_mut(), ours, Ordering::AcqRel, Ordering::Acquire)
        .is_err()
        && let Ok(page) = page
    {
        // SAFETY: another thread won, so this page was never published.
        let _ = unsafe { mm::munmap(page, len) };
    }
    word().unwrap_or(&PLAIN_WORD)
}

/// A global of which each process has its own.
///
/// A child starts from `T::default()` and never looks at its parent's value, whose locks may be
/// held by threads that the fork left behind.
pub(crate) struct PerProcess<T>(AtomicPtr<(Epoch, T)>);

impl<T: Default + Send + Sync + 'static> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn get(&self) -> &'static T {
        loop {
            let seen = self.0.load(Ordering::Acquire);
            // SAFETY: a published value is never freed.
            if let Some((epoch, value)) = unsafe { seen.as_ref() }
                && epoch.is_current()
            {
                return value;
            }
            let new = Box::into_raw(Box::new((Epoch::current(), T::default())));
            let swap = self
                .0
                .compare_exchange(seen, new, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: `new` came from a box, and was never published.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}
