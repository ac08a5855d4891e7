//! What the lock-free code synchronises with. `checks/` compiles that code against loom's instead.

pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize,
};
use std::sync::atomic::{Ordering, compiler_fence};
pub(crate) use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rustix::thread::{MembarrierCommand, MembarrierQuery, membarrier, membarrier_query};

/// Costs no instruction, and acts as a full fence towards any thread that runs [`heavy_fence`].
#[inline(always)]
pub(crate) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

/// Spares each new queue the question, until a fence fails.
static HEAVY_FENCE_WORKS: AtomicBool = AtomicBool::new(false);

/// Whether the kernel offers [`heavy_fence`]. A seccomp filter may deny it.
pub(crate) fn has_heavy_fence() -> bool {
    let offered = HEAVY_FENCE_WORKS.load(Ordering::Relaxed)
        || membarrier_query().contains(MembarrierQuery::PRIVATE_EXPEDITED);
    HEAVY_FENCE_WORKS.store(offered, Ordering::Relaxed);
    offered
}

/// Makes every running thread of the process execute a full fence.
pub(crate) fn heavy_fence() {
    let fence = || membarrier(MembarrierCommand::PrivateExpedited);
    let register = |_| membarrier(MembarrierCommand::RegisterPrivateExpedited);
    if fence()
        .or_else(|it| register(it).and_then(|()| fence()))
        .is_err()
    {
        HEAVY_FENCE_WORKS.store(false, Ordering::Relaxed);
        // A filter was installed since, or the kernel is out of memory. No CPU keeps a store to
        // itself for this long.
        std::sync::atomic::fence(Ordering::SeqCst);
        thread::sleep(Duration::from_millis(20));
    }
}

/// Waits for another thread that is about to finish. It may be off its CPU, and of lower priority.
pub(crate) fn back_off(attempt: u32) {
    match attempt {
        ..100 => std::hint::spin_loop(),
        _ => thread::sleep(Duration::from_micros(50)),
    }
}
