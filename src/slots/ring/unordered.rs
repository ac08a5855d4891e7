//! The poller's end of a slot table whose requests complete in any order.
//!
//! The poster works as it does for any queue, except that it names each request by the next entry
//! of a second ring, that of the free tags. The poller moves requests out of the slots into a table
//! of its own, by tag. For each completion it puts the tag back, and moves the tail on by one.
//!
//! ```text
//! slots       tail = completions    | moved out | not seen yet |    head
//! free tags   the next one goes here ^          the poster reads at ^
//! ```

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use uverbs_providers::unlikely;

use super::{Consumer, Release};
use crate::sys::sync::AtomicU16;

/// A [`Consumer`] that takes requests by tag.
#[derive(Debug)]
pub(crate) struct Unordered<E> {
    /// Its tail is the first request that has not been moved out.
    ring: Consumer<E>,
    by_tag: Box<[Option<E>]>,
    completed: u32,
    /// Boxed, so that borrowing the rest leaves a pointer to it valid.
    taken: Box<MaybeUninit<E>>,
}

/// A request that has completed. It leaks unless it is popped.
pub(crate) struct Claimed<'a, E>(NonNull<E>, &'a Unordered<E>);

impl<E> Claimed<'_, E> {
    /// Takes the request, and releases its tag.
    #[inline(always)]
    pub(crate) fn pop(self) -> E {
        // SAFETY: `claim` gave it up, and the table has been borrowed since.
        let entry = unsafe { self.0.read() };
        drop(self.1.release());
        entry
    }
}

impl<E> Unordered<E> {
    /// Gives `ring` back if its requests complete in order.
    pub(crate) fn new(ring: Consumer<E>) -> Result<Self, Consumer<E>> {
        if ring.table.free_tags.len() <= ring.slots.index(u32::MAX) {
            return Err(ring);
        }
        Ok(Self {
            by_tag: ring.table.free_tags.iter().map(|_| None).collect(),
            completed: ring.tail,
            taken: Box::new_uninit(),
            ring,
        })
    }

    /// Holds the tag for the request at `position`.
    #[inline(always)]
    fn free_tag(&self, position: u32) -> &AtomicU16 {
        let Consumer { slots, table, .. } = &self.ring;
        // SAFETY: `new` has checked that there is a tag for each slot.
        unsafe { table.free_tags.get_unchecked(slots.index(position)) }
    }

    #[inline(never)]
    fn move_out(&mut self) {
        while let tag = self.free_tag(self.ring.tail).load(Relaxed)
            && let Some(place) = self.by_tag.get_mut(usize::from(tag))
            && let Some(entry) = self.ring.take_if(|_| true)
        {
            // A tag is free only while its place is empty.
            std::mem::forget(place.replace(entry));
        }
    }

    /// Takes a request that is not the oldest in the slots, and leaves it in `taken`.
    #[inline(always)]
    fn take_out_of_turn(&mut self, tag: u32) -> Option<NonNull<E>> {
        if self.by_tag.get(tag as usize)?.is_none() {
            self.move_out();
        }
        let entry = self.by_tag.get_mut(tag as usize)?.take()?;
        Some(NonNull::from(MaybeUninit::write(&mut self.taken, entry)))
    }

    /// Counts the outstanding request with this tag as complete. It is then the caller's to read,
    /// before anything else is taken or released.
    #[inline(always)]
    fn claim(&mut self, tag: u32) -> Option<NonNull<E>> {
        let (oldest, position) = (self.ring.tail, self.completed);
        // A request that completes in its turn is never moved out.
        let entry = if self.ring.outstanding() != 0
            && u32::from(self.free_tag(oldest).load(Relaxed)) == tag
        {
            self.ring.tail = oldest.wrapping_add(1);
            self.ring.slots.at(oldest)
        } else {
            unlikely();
            self.take_out_of_turn(tag)?
        };
        self.completed = position.wrapping_add(1);
        self.free_tag(position).store(tag as u16, Relaxed);
        Some(entry)
    }

    /// Takes the outstanding request with this tag. Its WQE stays intact until `release`.
    #[inline(always)]
    pub(crate) fn take(&mut self, tag: u32) -> Option<E> {
        // SAFETY: `claim` gives it up.
        self.claim(tag).map(|entry| unsafe { entry.read() })
    }

    /// The same in two steps, so that the request need not be held in registers in between.
    #[inline(always)]
    pub(crate) fn find(&mut self, tag: u32) -> Option<Claimed<'_, E>> {
        Some(Claimed(self.claim(tag)?, self))
    }

    /// Lets the poster reuse the taken tags, once the result is dropped.
    #[inline(always)]
    pub(crate) fn release(&self) -> Release<'_> {
        Release(&self.ring.table.tail.0, self.completed)
    }

    /// Takes and releases every outstanding request.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = E> {
        (0..self.by_tag.len() as u32).filter_map(|tag| {
            let entry = self.take(tag);
            drop(self.release());
            entry
        })
    }
}

impl<E> Drop for Unordered<E> {
    /// The adapter may still use the outstanding requests' buffers, so they go back into the table.
    fn drop(&mut self) {
        for entry in self.by_tag.iter_mut().filter_map(Option::take) {
            self.ring.tail = self.ring.tail.wrapping_sub(1);
            // SAFETY: there is one entry for each position from `completed` to the ring's tail.
            // Those slots were emptied, and the poster can't reuse them before they are released.
            unsafe { self.ring.slots.at(self.ring.tail).write(entry) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use uverbs_providers::Quirks;

    use super::super::Table;
    use super::*;

    #[test]
    fn a_request_that_never_completes_holds_only_its_own_slot() {
        let mut random = fastrand::Rng::with_seed(1);
        let (table, mut producer, consumer) = Table::new(5, Quirks::ANY_ORDER);
        let mut poller = Unordered::new(consumer).unwrap();
        table.set_open(true);
        let mut outstanding = BTreeMap::new();
        for request in 0..20_000 {
            assert_eq!(producer.free() as usize, 5 - outstanding.len());
            if let Some(slot) = producer.vacancy() {
                let tag = slot.number(Quirks::ANY_ORDER);
                assert!(tag < 8 && outstanding.insert(tag, request).is_none());
                slot.fill_and_publish(request);
            }
            // Tag 0 stays with the first request, and some of these name none.
            for tag in [random.u32(1..10), random.u32(1..10)] {
                assert_eq!(poller.take(tag), outstanding.remove(&tag));
                drop(poller.release());
            }
        }
        assert_eq!(outstanding[&0], 0);
        assert!(poller.drain().eq(outstanding.into_values()));
        assert_eq!(producer.free(), 5);
    }

    #[test]
    fn outstanding_requests_outlive_the_poller() {
        let token = Arc::new(());
        let (table, mut producer, consumer) = Table::new(4, Quirks::ANY_ORDER);
        let mut poller = Unordered::new(consumer).unwrap();
        table.set_open(true);
        for _ in 0..3 {
            producer
                .vacancy()
                .unwrap()
                .fill_and_publish(Arc::clone(&token));
        }
        assert!(poller.take(1).is_some());
        drop((poller, producer));
        assert_eq!(Arc::strong_count(&token), 3, "two are with the adapter");
        drop(table);
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
