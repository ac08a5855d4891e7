//! Counts the library's calls of the allocator, and not those of the emulator behind a doorbell.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::cell::Cell;

#[global_allocator]
static ALLOCATOR: Attributing = Attributing;

thread_local! {
    /// The count so far, while this thread is counting.
    static COUNT: Cell<Option<u64>> = const { Cell::new(None) };
}

struct Attributing;

fn note_call() {
    // Taken out meanwhile, since a backtrace allocates too.
    if let Some(count) = COUNT.take() {
        let is_emulators = Backtrace::force_capture().to_string().contains("hand_over");
        COUNT.set(Some(count + u64::from(!is_emulators)));
    }
}

// SAFETY: the memory is all `System`'s.
unsafe impl GlobalAlloc for Attributing {
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from there.
        unsafe { System.dealloc(block, layout) };
        note_call();
    }

    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note_call();
        // SAFETY: the layout is passed on as it came.
        unsafe { System.alloc(layout) }
    }
}

/// How often the library allocates or frees in `work`.
pub(crate) fn calls_in(work: impl FnOnce()) -> u64 {
    COUNT.set(Some(0));
    work();
    COUNT.take().expect("nothing else ends the count")
}
