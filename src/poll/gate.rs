//! A lock that costs its usual holder, a CQ's poller, two plain stores and a load.
//!
//! ```text
//!   the poller                          a visitor, under the mutex
//!   inside = true                       key = CLOSED
//!   light fence                         heavy fence (membarrier)
//!   if key is CLOSED, take the mutex    wait while inside
//! ```
//!
//! A shared receive queue's poster uses one in the same way.
//!
//! The fences make at least one side see the other's store. Only the poller opens the gate again,
//! under the mutex, so a visitor that finds it closed has no fence to pay for.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sys::lock;
use crate::sys::sync::{self, Arc, AtomicBool, AtomicU8, Mutex, MutexGuard};

/// The flags above a key.
const CLOSED: u8 = 1 << 7;
const DIVERTED: u8 = 1 << 6;
/// Every key is less than this.
pub(super) const KEYS: u8 = DIVERTED;

#[repr(C, align(64))]
pub(crate) struct Gate<T> {
    /// What the poller opened it with. The one comparison that finds the gate open thus also
    /// selects the provider's code.
    key: AtomicU8,
    is_inside: AtomicBool,
    /// Without the heavy fence, the poller always takes the mutex.
    may_open: bool,
    value: UnsafeCell<T>,
    mutex: Mutex<()>,
}

// SAFETY: one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Gate<T> {}

impl<T> Gate<T> {
    /// Waits until the poller is outside, and keeps it there until the guard is dropped.
    pub(crate) fn visit(&self) -> Locked<'_, T> {
        let guard = lock(&self.mutex);
        if self.key.fetch_or(CLOSED, Relaxed) & CLOSED == 0 {
            sync::heavy_fence();
            let mut attempts = 0_u32;
            while self.is_inside.load(Acquire) {
                sync::back_off(attempts);
                attempts = attempts.saturating_add(1);
            }
        }
        Locked(self, guard)
    }

    /// Makes every key miss from now on, though the gate still opens. It takes no lock.
    pub(crate) fn divert(&self) {
        self.key.fetch_or(DIVERTED, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn is_diverted(&self) -> bool {
        self.key.load(Relaxed) & DIVERTED != 0
    }
}

/// The poller's way through a gate. There is only one.
pub(crate) struct Pass<T>(Arc<Gate<T>>);

impl<T> Pass<T> {
    /// A gate that is closed.
    pub(crate) fn new(value: T) -> Self {
        Self(Arc::new(Gate {
            key: AtomicU8::new(CLOSED),
            is_inside: AtomicBool::new(false),
            may_open: sync::has_heavy_fence(),
            value: UnsafeCell::new(value),
            mutex: Mutex::new(()),
        }))
    }

    pub(crate) fn gate(&self) -> &Arc<Gate<T>> {
        &self.0
    }

    /// Closes the gate, which spares the next visitor its fence.
    pub(crate) fn close(&mut self) {
        let _guard = lock(&self.0.mutex);
        self.0.key.fetch_or(CLOSED, Relaxed);
    }

    /// Goes in, to find out whether it may stay.
    #[inline(always)]
    pub(crate) fn enter(&mut self) -> Inside<'_, T> {
        let gate = &*self.0;
        gate.is_inside.store(true, Relaxed);
        sync::light_fence();
        let key = gate.key.load(Relaxed);
        Inside { gate, key }
    }

    /// Runs `action`, under the mutex if the gate is closed. Then it also gives `reopen` the
    /// chance to name a key.
    #[inline(always)]
    pub(crate) fn with<R>(
        &mut self,
        action: impl FnOnce(&mut T) -> R,
        reopen: impl FnOnce(&T) -> Option<u8>,
    ) -> R {
        let (mut inside, mut locked) = (self.enter(), None);
        let gate = inside.gate;
        let value = match inside.get() {
            Some(value) => value,
            None => {
                drop(inside);
                &mut **locked.insert(gate.visit())
            }
        };
        let result = action(value);
        if let Some(locked) = &locked
            && let Some(key) = reopen(locked).filter(|_| gate.may_open)
        {
            let _ = (gate.key).fetch_update(Relaxed, Relaxed, |old| Some(old & DIVERTED | key));
        }
        result
    }

    /// The same, for a gate that has one key.
    #[inline(always)]
    pub(crate) fn hold<R>(&mut self, action: impl FnOnce(&mut T) -> R) -> R {
        self.with(action, |_| Some(0))
    }
}

/// The poller, between its two stores.
pub(crate) struct Inside<'a, T> {
    gate: &'a Gate<T>,
    key: u8,
}

impl<T> Inside<'_, T> {
    /// The value, if the gate was open.
    #[inline(always)]
    pub(crate) fn get(&mut self) -> Option<&mut T> {
        self.get_if(self.key)
    }

    /// The value, if the gate was open with this key.
    #[inline(always)]
    pub(crate) fn get_if(&mut self, key: u8) -> Option<&mut T> {
        // SAFETY: a visitor that closes the gate from now on waits until this is dropped.
        (key & CLOSED == 0 && self.key == key).then(|| unsafe { &mut *self.gate.value.get() })
    }
}

impl<T> Drop for Inside<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.gate.is_inside.store(false, Release);
    }
}

/// The mutex of a closed gate.
pub(crate) struct Locked<'a, T>(
    &'a Gate<T>,
    #[expect(dead_code, reason = "it is only held")] MutexGuard<'a, ()>,
);

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the poller has left, and it and other visitors need the mutex to come in.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> fmt::Debug for Gate<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gate")
    }
}

impl<T> fmt::Debug for Pass<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
