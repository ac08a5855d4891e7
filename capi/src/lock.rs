//! The lock of one queue. It spins, since it is held for nanoseconds, and it costs nothing where
//! the program has promised to use the queue from one thread at a time.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{hint, thread};

/// Who keeps threads apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Threading {
    locked: bool,
}

impl Threading {
    /// We do.
    pub(crate) const LOCKED: Self = Self { locked: true };

    /// The program does.
    ///
    /// # Safety
    ///
    /// It has promised that, for each queue whose lock is made with the result.
    pub(crate) const unsafe fn promised() -> Self {
        Self { locked: false }
    }
}

/// It starts a cache line, so that queues of different threads share none.
#[repr(C, align(64))]
pub(crate) struct Lock<T> {
    taken: AtomicBool,
    threading: Threading,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the value, by `taken` or by the program's promise.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) fn new(value: T, threading: Threading) -> Self {
        Self {
            taken: AtomicBool::new(false),
            threading,
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| {
            wait_for(&self.taken);
            Guard(self)
        })
    }

    /// The guard, unless another thread has it.
    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.threading.locked && self.taken.swap(true, Ordering::Acquire) {
            return None;
        }
        Some(Guard(self))
    }

    /// The same, for a caller whom the program's promise doesn't cover.
    pub(crate) fn try_lock_unpromised(&self) -> Option<Guard<'_, T>> {
        self.threading.locked.then(|| self.try_lock()).flatten()
    }

    /// The value of a lock that an earlier call left held.
    ///
    /// # Safety
    ///
    /// This thread did [`Guard::keep`] it, and has no other reference to the value.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the lock makes it unique")]
    pub(crate) unsafe fn kept(&self) -> &mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.value.get() }
    }

    /// Takes back the guard of a lock that an earlier call left held.
    ///
    /// # Safety
    ///
    /// As for [`kept`](Self::kept).
    #[inline(always)]
    pub(crate) unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self)
    }
}

/// Takes a contended lock. Its holder may be in a system call or off its CPU, hence the yield.
#[cold]
#[inline(never)]
fn wait_for(taken: &AtomicBool) {
    const SPINS: u32 = 100;
    loop {
        for _ in 0..SPINS {
            if !taken.load(Ordering::Relaxed) && !taken.swap(true, Ordering::Acquire) {
                return;
            }
            hint::spin_loop();
        }
        thread::yield_now();
    }
}

pub(crate) struct Guard<'a, T>(&'a Lock<T>);

impl<T> Guard<'_, T> {
    /// Leaves the lock held, as `ibv_wr_start` and `ibv_start_poll` do.
    #[inline(always)]
    pub(crate) fn keep(self) {
        std::mem::forget(self);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard is the one way to the value.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above, and the guard is borrowed uniquely.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Where nothing was locked, this is cheaper than asking.
        self.0.taken.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_between_threads() {
        let count = Lock::new(0, Threading::LOCKED);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50 {
                        let mut count = count.lock();
                        let seen = *count;
                        thread::yield_now();
                        *count = seen + 1;
                    }
                });
            }
        });
        assert_eq!(*count.lock(), 200);
    }
}
