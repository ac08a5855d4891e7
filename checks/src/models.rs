//! Each function is one model, for `loom::model`.

#![allow(unsafe_code, reason = "loom's cells lend pointers")]

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;
use uverbs_providers::Quirks;

use crate::chunks::Chunks;
use crate::gate::Pass;
use crate::ring::unordered::Unordered;
use crate::ring::{Producer, Table};
use crate::shared::SharedTable;

/// Plain memory, such as a WQE or a buffer.
#[derive(Debug, Default)]
struct Memory(UnsafeCell<u32>);

// SAFETY: loom runs one thread at a time, and panics at a race.
unsafe impl Sync for Memory {}

impl Memory {
    fn array<const N: usize>() -> Arc<[Self; N]> {
        Arc::new([(); N].map(|()| Self::default()))
    }

    fn read(&self) -> u32 {
        // SAFETY: as above.
        self.0.with(|value| unsafe { *value })
    }

    fn write(&self, new: u32) {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

/// Posts as many of three requests as find a slot, of which there are two. Returns their count.
fn post(mut slots: Producer<u32>, wqes: &[Memory; 2], quirks: Quirks) -> u32 {
    let mut posted = 0;
    for _ in 0..3 {
        if let Some(slot) = slots.vacancy() {
            posted += 1;
            wqes[slot.number(quirks) as usize % 2].write(posted);
            slot.fill_and_publish(posted);
        }
    }
    posted
}

/// The poller sees each request and its WQE whole and in order, and no WQE is reused too early.
pub fn ordered_slots() {
    let (table, producer, mut consumer) = Table::new(2, Quirks::empty());
    table.set_open(true);
    let wqes = Memory::array::<2>();
    let posters_wqes = Arc::clone(&wqes);
    let poster = thread::spawn(move || post(producer, &posters_wqes, Quirks::empty()));

    let mut taken = Vec::new();
    if let Some(request) = consumer.take_if(|_| true) {
        assert_eq!(wqes[0].read(), request);
        drop(consumer.release());
        taken.push(request);
    }
    taken.extend(consumer.find(|_| true, |_| false).map(|found| found.pop()));
    let posted = poster.join().unwrap();
    taken.extend(std::iter::from_fn(|| consumer.pop()));
    assert_eq!(taken, Vec::from_iter(1..=posted));
}

/// The same where requests complete in any order, and a freed tag names the next WQE.
pub fn unordered_slots() {
    let (table, producer, consumer) = Table::new(2, Quirks::ANY_ORDER);
    table.set_open(true);
    let mut poller = Unordered::new(consumer).unwrap();
    let wqes = Memory::array::<2>();
    let posters_wqes = Arc::clone(&wqes);
    let poster = thread::spawn(move || post(producer, &posters_wqes, Quirks::ANY_ORDER));

    let mut taken = Vec::new();
    for tag in [1, 1, 0] {
        if let Some(request) = poller.take(tag) {
            assert_eq!(wqes[tag as usize].read(), request);
            drop(poller.release());
            taken.push(request);
        }
    }
    let posted = poster.join().unwrap();
    taken.extend(poller.drain());
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(1..=posted));
}

/// Two pollers, one with a spurious CQE, free an SRQ's slots while the poster reuses them.
pub fn shared_slots() {
    let (table, mut slots) = SharedTable::new(2);
    let wqes = Memory::array::<2>();
    (0..2).for_each(|slot| slots.fill(slot, 1));
    let poller = |named: &'static [u32]| {
        let (table, wqes) = (table.clone(), Arc::clone(&wqes));
        thread::spawn(move || {
            let take = |&slot: &u32| {
                let (request, _claim) = table.take(slot)?;
                assert_eq!(wqes[slot as usize].read() + 1, request);
                Some(())
            };
            named.iter().filter_map(take).count()
        })
    };
    let pollers = [poller(&[0]), poller(&[1, 0])];

    let mut freed = Vec::new();
    slots.reclaim(|slot| freed.push(slot));
    for &slot in &freed {
        wqes[slot as usize].write(1);
        slots.fill(slot, 2);
    }
    let taken: usize = pollers.map(|it| it.join().unwrap()).iter().sum();
    let posted = 2 + freed.len();
    slots.reclaim(|slot| freed.push(slot));
    assert_eq!(freed.len(), taken);
    assert_eq!(slots.in_use() as usize, posted - taken);
    assert_eq!(slots.take_all().count(), posted - taken);
}

/// The poller and two threads that end queue pairs never hold a CQ's state at once.
pub fn gate() {
    const KEY: u8 = 1;
    fn increment(state: &mut Memory) {
        state.write(state.read() + 1);
    }
    let mut pass = Pass::new(Memory::default());
    pass.with(|_| (), |_| Some(KEY));
    let visitors = [(); 2].map(|()| {
        let gate = pass.gate().clone();
        thread::spawn(move || increment(&mut gate.visit()))
    });
    for _ in 0..2 {
        if pass.enter().get_if(KEY).map(increment).is_none() {
            pass.with(increment, |_| Some(KEY));
        }
    }
    visitors.into_iter().for_each(|it| it.join().unwrap());
    assert_eq!(pass.gate().visit().read(), 4);
}

/// No chunk of a pool has two owners, even if it leaves and returns during another thread's take.
pub fn pool() {
    let (chunks, buffers) = (Arc::new(Chunks::new(2, 1)), Memory::array::<2>());
    let take = move |chunks: &Chunks| {
        let taken = chunks.take();
        taken.inspect(|&chunk| buffers[chunk].write(1))
    };
    let (others_chunks, others_take) = (Arc::clone(&chunks), take.clone());
    let other = thread::spawn(move || others_take(&others_chunks));

    let (first, second) = (take(&chunks), take(&chunks));
    first.into_iter().for_each(|chunk| chunks.release(chunk));
    let held = [second, take(&chunks), other.join().unwrap()];
    let held: Vec<_> = held.into_iter().flatten().collect();
    assert!(matches!(held[..], [_] | [0, 1] | [1, 0]), "{held:?}");
    held.iter().for_each(|&chunk| chunks.release(chunk));
    assert_eq!(chunks.free_count(), 2);
}

/// A chunk that two buffers share returns once, after both have been read.
pub fn shared_chunk() {
    let (chunks, buffers) = (Arc::new(Chunks::new(1, 1)), Memory::array::<1>());
    chunks.share(chunks.take().unwrap());
    let readers = [(); 2].map(|()| {
        let (chunks, buffers) = (Arc::clone(&chunks), Arc::clone(&buffers));
        thread::spawn(move || {
            assert_eq!(buffers[0].read(), 0);
            chunks.release(0);
        })
    });
    let early = chunks.take().inspect(|_| buffers[0].write(1));
    readers.into_iter().for_each(|it| it.join().unwrap());
    let late = std::iter::from_fn(|| chunks.take());
    assert_eq!(early.into_iter().chain(late).count(), 1);
}
