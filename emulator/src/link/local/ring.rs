//! A ring in shared memory, which one process writes and another reads.
//!
//! ```text
//! | head | tail | wake-up hints | ... | record, bytes, padding | record, bytes, padding | ...
//! '-------------- 4 KiB --------------'------------------ 256 KiB, wrapping -----------------'
//! ```
//!
//! Neither side trusts the other. Each keeps its own index, masks every offset, and copies bytes
//! out before it looks at them. The file is sealed, so that it can't shrink under the mapping.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::thread::sched_getcpu;
use zerocopy::{FromZeros, IntoBytes};

use super::record::{MAX_BYTES, Record};

const CONTROL_SIZE: usize = 4096;
const CAPACITY: usize = 256 << 10;
const SIZE: usize = CONTROL_SIZE + CAPACITY;
/// Records start on cache lines.
const ALIGNMENT: usize = 64;
/// What the longest record leaves free, for acknowledgements and signals.
const RESERVE: usize = 48 << 10;

/// Which records a consumer wants to be woken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::link) enum Attention {
    /// None: its thread is running, or has been woken.
    Awake = 0,
    /// One-sided requests. For the rest the program is polling, and the thread has a timer.
    Polled = 1,
    /// All.
    Asleep = 2,
}

/// The other side broke the ring's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Garbage;

#[repr(C, align(128))]
struct Apart<T>(T);

#[repr(C)]
struct Control {
    /// Bytes written, and bytes read.
    head: Apart<AtomicU64>,
    tail: Apart<AtomicU64>,
    attention: Apart<AtomicU32>,
    /// Not zero if the producer wants to be woken when there is room.
    wants_room: Apart<AtomicU32>,
    /// One more than the CPU on which the producer last ran.
    cpu: Apart<AtomicU32>,
}

#[derive(Debug)]
struct Ring(MmapRaw);

impl Ring {
    fn map(file: &OwnedFd) -> io::Result<Self> {
        let pages = MmapOptions::new().len(SIZE).map_raw(file)?;
        // A child has no use for them, and no harm comes of its having them.
        let _ = pages.advise(Advice::DontFork);
        Ok(Self(pages))
    }

    fn control(&self) -> &Control {
        const { assert!(size_of::<Control>() <= CONTROL_SIZE) };
        // SAFETY: the mapping is page-aligned and large enough, and any bits are valid atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    /// The place of `length` bytes at `index`: their start, how many lie there before the ring
    /// wraps, and the ring's start.
    fn locate(&self, index: u64, length: usize) -> (*mut u8, usize, *mut u8) {
        assert!(length <= CAPACITY);
        let offset = index as usize % CAPACITY;
        let start = self.0.as_mut_ptr().wrapping_add(CONTROL_SIZE);
        let before_wrap = length.min(CAPACITY - offset);
        (start.wrapping_add(offset), before_wrap, start)
    }

    #[inline]
    fn write(&self, index: u64, bytes: &[u8]) {
        let (at, before_wrap, start) = self.locate(index, bytes.len());
        let (first, rest) = bytes.split_at(before_wrap);
        // SAFETY: both parts lie inside the mapping, to which no reference exists.
        unsafe {
            ptr::copy_nonoverlapping(first.as_ptr(), at, first.len());
            ptr::copy_nonoverlapping(rest.as_ptr(), start, rest.len());
        }
    }

    #[inline]
    fn read(&self, index: u64, bytes: &mut [u8]) {
        let (at, before_wrap, start) = self.locate(index, bytes.len());
        let (first, rest) = bytes.split_at_mut(before_wrap);
        // SAFETY: both parts lie inside the mapping. A peer that writes meanwhile only changes
        // which bytes are copied, and those are checked afterwards.
        unsafe {
            ptr::copy_nonoverlapping(at, first.as_mut_ptr(), first.len());
            ptr::copy_nonoverlapping(start, rest.as_mut_ptr(), rest.len());
        }
    }
}

const fn footprint(bytes: usize) -> usize {
    (size_of::<Record>() + bytes).next_multiple_of(ALIGNMENT)
}

/// Whether a ring with so many bytes in it has room for a train.
fn has_room(used: u64) -> bool {
    used <= (CAPACITY - RESERVE - footprint(MAX_BYTES)) as u64
}

#[derive(Debug)]
pub(super) struct Producer {
    ring: Ring,
    head: u64,
    /// The consumer's index, as last read.
    tail: u64,
}

impl Producer {
    /// A new ring, and its file for the consumer.
    pub(super) fn new() -> io::Result<(Self, OwnedFd)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create("uverbs-link", flags)?;
        fs::ftruncate(&file, SIZE as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let (ring, head, tail) = (Ring::map(&file)?, 0, 0);
        Ok((Self { ring, head, tail }, file))
    }

    /// Whether `enough` holds of the bytes in use. The consumer's cache line is read only if needed.
    fn leaves(&mut self, enough: impl Fn(u64) -> bool) -> bool {
        enough(self.head.wrapping_sub(self.tail)) || {
            self.tail = self.ring.control().tail.0.load(Acquire);
            enough(self.head.wrapping_sub(self.tail))
        }
    }

    pub(super) fn has_room(&mut self) -> bool {
        self.leaves(has_room)
    }

    /// Appends a record and its bytes, if they fit.
    pub(super) fn push(&mut self, record: &Record, bytes: &[u8]) -> bool {
        let size = footprint(bytes.len());
        let fits = self.leaves(|used| used.saturating_add(size as u64) <= CAPACITY as u64);
        if fits {
            let (ring, head) = (&self.ring, self.head);
            ring.write(head, record.as_bytes());
            ring.write(head + size_of::<Record>() as u64, bytes);
            self.head += size as u64;
            ring.control().head.0.store(self.head, Release);
        }
        fits
    }

    /// Whether the consumer must be woken for records that need at least this attention.
    pub(super) fn must_wake(&self, needed: Attention) -> bool {
        let (attention, awake) = (&self.ring.control().attention.0, Attention::Awake as u32);
        fence(SeqCst);
        attention.load(Relaxed) >= needed as u32 && attention.swap(awake, Relaxed) != awake
    }

    /// Tells the consumer where this thread runs.
    pub(super) fn note_cpu(&self) {
        let (word, cpu) = (&self.ring.control().cpu.0, sched_getcpu() as u32 + 1);
        if word.load(Relaxed) != cpu {
            word.store(cpu, Relaxed);
        }
    }

    /// Asks to be woken when there is room. The caller then looks once more.
    pub(super) fn request_room(&self) {
        self.ring.control().wants_room.0.store(1, Relaxed);
        fence(SeqCst);
    }
}

#[derive(Debug)]
pub(super) struct Consumer {
    ring: Ring,
    tail: u64,
}

impl Consumer {
    /// Maps a peer's file, if no access to it can fault.
    pub(super) fn new(file: &OwnedFd) -> io::Result<Self> {
        let is_safe = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            && fs::fstat(file)?.st_size == SIZE as i64
            // A hole in huge pages can't always be filled again.
            && fs::fstatfs(file)?.f_type == libc::TMPFS_MAGIC as fs::FsWord;
        if !is_safe {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let ring = Ring::map(file)?;
        Ok(Self { ring, tail: 0 })
    }

    fn used(&self) -> u64 {
        let head = self.ring.control().head.0.load(Acquire);
        head.wrapping_sub(self.tail)
    }

    pub(super) fn is_empty(&self) -> bool {
        // This fetches the next record's cache line together with the index's, and not after it.
        let (next, ..) = self.ring.locate(self.tail, 1);
        // SAFETY: the byte lies inside the mapping, and its value isn't used.
        unsafe { next.read_volatile() };
        self.used() == 0
    }

    /// Takes the next record, with its bytes in a buffer from `allocate`.
    pub(super) fn pop(
        &mut self,
        allocate: impl FnOnce(usize) -> Vec<u8>,
    ) -> Result<Option<(Record, Vec<u8>)>, Garbage> {
        let used = self.used();
        if used == 0 {
            return Ok(None);
        }
        let mut record = Record::new_zeroed();
        self.ring.read(self.tail, record.as_mut_bytes());
        let length = record.length();
        if length > MAX_BYTES || !(footprint(length) as u64..=CAPACITY as u64).contains(&used) {
            return Err(Garbage);
        }
        let mut bytes = allocate(length);
        let start = self.tail + size_of::<Record>() as u64;
        self.ring.read(start, &mut bytes);
        self.tail += footprint(length) as u64;
        self.ring.control().tail.0.store(self.tail, Release);
        Ok(Some((record, bytes)))
    }

    /// Whether the producer last ran on this CPU, or has not said where.
    pub(super) fn may_share_cpu(&self, cpu: usize) -> bool {
        let noted = self.ring.control().cpu.0.load(Relaxed);
        noted.checked_sub(1).is_none_or(|it| it as usize == cpu)
    }

    /// Says what to be woken for. The caller then looks once more.
    pub(super) fn attend(&self, attention: Attention) {
        let word = &self.ring.control().attention.0;
        if word.load(Relaxed) != attention as u32 {
            word.store(attention as u32, Relaxed);
            fence(SeqCst);
        }
    }

    /// Whether the producer must be woken, for the room that it asked for.
    pub(super) fn must_wake(&self) -> bool {
        let wants_room = &self.ring.control().wants_room.0;
        fence(SeqCst);
        wants_room.load(Relaxed) != 0 && has_room(self.used()) && wants_room.swap(0, Relaxed) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::{Probe, Signal};

    fn pair() -> (Producer, Consumer) {
        let (producer, file) = Producer::new().unwrap();
        (producer, Consumer::new(&file).unwrap())
    }

    fn pop(consumer: &mut Consumer) -> Result<Option<Vec<u8>>, Garbage> {
        Ok(consumer.pop(|size| vec![0; size])?.map(|(_, bytes)| bytes))
    }

    fn record(length: usize) -> Record {
        let mut record = Record::of_signal(Signal::Echo(Probe { qp: 0, serial: 0 })).0;
        record.as_mut_bytes()[..4].copy_from_slice(&(length as u32).to_ne_bytes());
        record
    }

    #[test]
    fn records_of_any_length_survive_the_wrap_and_never_overwrite_each_other() {
        let (mut producer, mut consumer) = pair();
        let mut random = fastrand::Rng::with_seed(1);
        let mut expected = std::collections::VecDeque::new();
        for _ in 0..2000 {
            let mut bytes = vec![0; random.usize(..=MAX_BYTES) >> random.u8(..12)];
            random.fill(&mut bytes);
            while !producer.push(&record(bytes.len()), &bytes) {
                assert!(!producer.has_room());
                assert_eq!(pop(&mut consumer), Ok(expected.pop_front()));
            }
            expected.push_back(bytes);
        }
    }

    #[test]
    fn indices_and_lengths_that_make_no_sense_are_garbage() {
        for (head, length) in [(1, 0), (64, 33), (1 << 40, 0), (1 << 17, MAX_BYTES + 1)] {
            let (producer, mut consumer) = pair();
            producer.ring.write(0, record(length).as_bytes());
            producer.ring.control().head.0.store(head, Relaxed);
            assert_eq!(pop(&mut consumer), Err(Garbage));
        }
        let (mut producer, consumer) = pair();
        consumer.ring.control().tail.0.store(u64::MAX / 2, Relaxed);
        let pushed = (0..1 << 20).take_while(|_| producer.push(&record(0), &[]));
        assert_eq!(pushed.count(), CAPACITY / ALIGNMENT);
    }

    #[test]
    fn a_file_that_could_shrink_or_is_short_is_refused() {
        for (size, seals) in [(SIZE, SealFlags::GROW), (SIZE - 1, SealFlags::SHRINK)] {
            let file = fs::memfd_create("ring", MemfdFlags::ALLOW_SEALING).unwrap();
            fs::ftruncate(&file, size as u64).unwrap();
            fs::fcntl_add_seals(&file, seals).unwrap();
            assert!(Consumer::new(&file).is_err());
        }
    }
}
