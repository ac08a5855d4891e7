//! Locks for set-up state, none of which is on the data path.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: `Drop` must not panic, and no critical section leaves its state half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
