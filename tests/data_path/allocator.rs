//! Watches the library's calls of the allocator, and not those of the emulator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::panicking;

#[global_allocator]
static ALLOCATOR: Attributing = Attributing;

thread_local! {
    /// The count so far, while this thread is counting.
    static COUNT: Cell<Option<u64>> = const { Cell::new(None) };
    /// The sizes of the live blocks by address, while this thread is listing them.
    static BLOCKS: Cell<Option<&'static mut BTreeMap<usize, usize>>> = const { Cell::new(None) };
}

struct Attributing;

fn note_call() {
    // Taken out meanwhile, since a backtrace allocates too. A panic holds the lock that one takes.
    if let Some(count) = COUNT.take().filter(|_| !panicking()) {
        let is_emulators = Backtrace::force_capture().to_string().contains("hand_over");
        COUNT.set(Some(count + u64::from(!is_emulators)));
    }
}

fn edit_blocks(edit: impl FnOnce(&mut BTreeMap<usize, usize>)) {
    if let Some(blocks) = BLOCKS.take().filter(|_| !panicking()) {
        edit(blocks);
        BLOCKS.set(Some(blocks));
    }
}

// SAFETY: the memory is all `System`'s.
unsafe impl GlobalAlloc for Attributing {
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the block from there.
        unsafe { System.dealloc(block, layout) };
        note_call();
        edit_blocks(|blocks| _ = blocks.remove(&block.addr()));
    }

    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note_call();
        // SAFETY: the layout is passed on as it came.
        let block = unsafe { System.alloc(layout) };
        edit_blocks(|blocks| {
            if !Backtrace::force_capture()
                .to_string()
                .contains("uverbs_emulator")
            {
                blocks.insert(block.addr(), layout.size());
            }
        });
        block
    }
}

/// How often the library allocates or frees in `work`.
pub(crate) fn calls_in(work: impl FnOnce()) -> u64 {
    COUNT.set(Some(0));
    work();
    COUNT.take().expect("nothing else ends the count")
}

/// Runs `work`, and lists the blocks that it leaves allocated.
pub(crate) fn blocks_of<T>(work: impl FnOnce() -> T) -> (T, Vec<Range<usize>>) {
    BLOCKS.set(Some(Box::leak(Box::default())));
    let result = work();
    let blocks = BLOCKS.take().expect("nothing else ends the list");
    let ranges = blocks.iter().map(|(&start, &size)| start..start + size);
    (result, ranges.collect())
}
