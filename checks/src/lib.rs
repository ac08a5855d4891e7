//! The library's lock-free files, compiled against loom, and models that use them.
//!
//! loom runs a model under every interleaving, and with every stale value that a load may see. The
//! entries that the models pass around hold loom's cells, which report any unordered access.

// The unit tests of the included files belong to the crate `uverbs`.
#![cfg(not(test))]
#![allow(dead_code, reason = "the models use part of each file")]

#[path = "../../src/memory/buffer/chunks.rs"]
mod chunks;
#[path = "../../src/poll/gate.rs"]
mod gate;
pub mod models;
#[path = "../../src/slots/ring/mod.rs"]
mod ring;
#[path = "../../src/slots/shared.rs"]
mod shared;

#[derive(Debug, Default)]
#[repr(align(64))]
struct CacheLine<T>(T);

/// Stands in for the library's module of this name.
mod sys {
    pub(crate) fn lock<T>(mutex: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }

    pub(crate) mod sync {
        pub(crate) use loom::sync::atomic::{
            AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
        };
        use loom::sync::atomic::{Ordering, fence};
        pub(crate) use loom::sync::{Arc, Mutex, MutexGuard};

        /// With `membarrier`, the two fences act as two full ones.
        pub(crate) fn light_fence() {
            fence(Ordering::SeqCst);
        }

        pub(crate) fn heavy_fence() {
            fence(Ordering::SeqCst);
        }

        pub(crate) fn has_heavy_fence() -> bool {
            true
        }

        pub(crate) fn back_off(_: u32) {
            loom::thread::yield_now();
        }
    }
}
