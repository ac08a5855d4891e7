//! Carries the ranges that went away from the monitor thread to every cache.
//!
//! The thread that unmapped them may hold any lock, the allocator's included, while it waits for
//! the monitor. So the writer never allocates or waits: it overwrites a fixed ring, and a reader
//! that was lapped learns that anything may have gone.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

const CAPACITY: u64 = 1024;

/// One writer, any number of readers.
#[derive(Debug)]
pub(super) struct Journal {
    /// Twice the number of entries ever written, plus one while the next is being obtained.
    sequence: AtomicU64,
    ring: Box<[[AtomicUsize; 2]]>,
}

/// How many entries a reader has seen.
#[derive(Debug)]
pub(super) struct Cursor(u64);

impl Journal {
    pub(super) fn new() -> Self {
        Self {
            sequence: AtomicU64::new(0),
            ring: (0..CAPACITY).map(|_| Default::default()).collect(),
        }
    }

    /// Appends what `obtain` returns.
    ///
    /// `munmap` returns as soon as its event is read, before it can be written here. So the entry
    /// is announced first, and readers wait for it.
    pub(super) fn record(&self, obtain: impl FnOnce() -> Range<usize>) {
        let [start, end] = self.slot(self.sequence.fetch_add(1, SeqCst) / 2);
        let gone = obtain();
        start.store(gone.start, SeqCst);
        end.store(gone.end, SeqCst);
        self.sequence.fetch_add(1, SeqCst);
    }

    /// A cursor that has seen everything so far.
    pub(super) fn cursor(&self) -> Cursor {
        Cursor(self.sequence.load(SeqCst) / 2)
    }

    /// The next range that went away, of those announced by now.
    #[inline]
    pub(super) fn next(&self, cursor: &mut Cursor) -> Option<Range<usize>> {
        loop {
            match self.sequence.load(SeqCst) - 2 * cursor.0 {
                0 => return None,
                1 => std::thread::yield_now(),
                _ => break,
            }
        }
        let [start, end] = self.slot(cursor.0);
        let gone = start.load(SeqCst)..end.load(SeqCst);
        let written = self.cursor();
        if written.0 - cursor.0 >= CAPACITY {
            *cursor = written;
            return Some(0..usize::MAX);
        }
        cursor.0 += 1;
        Some(gone)
    }

    fn slot(&self, entry: u64) -> &[AtomicUsize; 2] {
        &self.ring[(entry % CAPACITY) as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn a_reader_waits_for_an_event_that_was_read_but_not_yet_written() {
        let journal = &Journal::new();
        let mut cursor = journal.cursor();
        let (was_read, event_read) = mpsc::channel();
        let (looks, reader_looks) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(move || {
                journal.record(|| {
                    was_read.send(()).unwrap();
                    reader_looks.recv().unwrap();
                    (0..100).for_each(|_| thread::yield_now());
                    1..2
                });
            });
            event_read.recv().unwrap();
            looks.send(()).unwrap();
            assert_eq!(journal.next(&mut cursor), Some(1..2));
        });
        assert_eq!(journal.next(&mut cursor), None);
    }

    #[test]
    fn a_lapped_reader_learns_that_anything_may_have_gone() {
        let journal = Journal::new();
        let mut cursor = journal.cursor();
        (0..=CAPACITY).for_each(|_| journal.record(|| 1..2));
        assert_eq!(journal.next(&mut cursor), Some(0..usize::MAX));
        assert_eq!(journal.next(&mut cursor), None);
    }
}
