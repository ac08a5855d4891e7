//! The system allocator, with counters.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static OBSERVING_MONITOR: AtomicBool = AtomicBool::new(false);
static MONITOR_CALLS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count();
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn count() {
    CALLS.set(CALLS.get() + 1);
    if OBSERVING_MONITOR.load(Ordering::SeqCst) {
        let mut name = [0u8; 16];
        // SAFETY: a thread's name has at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        MONITOR_CALLS.fetch_add(name.starts_with(b"uverbs-monitor").into(), Ordering::SeqCst);
    }
}

/// How often this thread allocates or frees in `work`.
pub(crate) fn calls_in(work: impl FnOnce()) -> u64 {
    let before = CALLS.get();
    work();
    CALLS.get() - before
}

/// How often the cache's monitor thread does so meanwhile.
pub(crate) fn monitor_calls_during(work: impl FnOnce()) -> u64 {
    OBSERVING_MONITOR.store(true, Ordering::SeqCst);
    work();
    OBSERVING_MONITOR.store(false, Ordering::SeqCst);
    MONITOR_CALLS.swap(0, Ordering::SeqCst)
}
