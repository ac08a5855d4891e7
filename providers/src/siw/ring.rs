//! Rings that the kernel allocated and we have mapped: a power of two of entries, and no indices.
//!
//! An entry changes hands by its flags. The other side is a CPU, not a device, so acquire and
//! release on those are all the ordering that it takes.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use uverbs_abi::siw::{MAX_SGE, RecvWqe, SendWqe, Sge, WqeFlags};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Error, Host, Pages, Protection, Result, Segments, for_each_segment};

/// Entries of type `T`, by a wrapping count whose low bits are the index.
#[derive(Debug)]
pub(super) struct Ring<T> {
    pub(super) pages: Pages,
    len: u32,
    entries: PhantomData<T>,
}

impl<T> Ring<T> {
    /// Maps `len` entries, which must be at least the `asked` number, and `trailer` more bytes.
    pub(super) fn map(
        host: &dyn Host,
        key: u64,
        len: u32,
        asked: u32,
        trailer: usize,
    ) -> Result<Self> {
        let malformed = || Error::Malformed {
            what: "a ring's length",
            value: len.into(),
        };
        if !len.is_power_of_two() || len < asked {
            return Err(malformed());
        }
        let size = len as usize * size_of::<T>() + trailer;
        let pages = host.map(key, size, Protection::ReadWrite)?;
        pages.array::<u8>(0, size).ok_or_else(malformed)?;
        Ok(Self {
            pages,
            len,
            entries: PhantomData,
        })
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn entry(&self, position: u32) -> NonNull<T> {
        let index = (position & (self.len - 1)) as usize;
        // SAFETY: `map` saw that the pages hold `len` entries.
        unsafe { self.pages.start().cast::<T>().add(index) }
    }
}

/// A work queue entry, whose flags lie at [`FLAGS`].
pub(super) trait Wqe: FromBytes + IntoBytes {}

impl Wqe for SendWqe {}
impl Wqe for RecvWqe {}

const FLAGS: usize = offset_of!(SendWqe, flags);
const _: () = assert!(FLAGS == offset_of!(RecvWqe, flags));

/// A work queue. The kernel takes any WQE that has flags, so those of staged ones wait here.
#[derive(Debug)]
pub(super) struct WorkRing<T> {
    ring: Ring<T>,
    /// The position of the first WQE that the kernel can't see yet.
    announced: u32,
    /// It has room for a whole ring, so staging never allocates.
    staged: Vec<WqeFlags>,
}

impl<T: Wqe> WorkRing<T> {
    pub(super) fn map(host: &dyn Host, key: u64, len: u32, asked: u32) -> Result<Self> {
        Ok(Self {
            ring: Ring::map(host, key, len, asked, 0)?,
            announced: 0,
            staged: Vec::with_capacity(len as usize),
        })
    }

    pub(super) fn len(&self) -> u32 {
        self.ring.len()
    }

    /// Writes the next WQE, whose own `flags` field is zero.
    ///
    /// # Safety
    ///
    /// Fewer than `len` WQEs are staged or outstanding. The kernel copies each out, in order,
    /// before it completes it, so the entry is then free.
    pub(super) unsafe fn stage(&mut self, wqe: T, flags: WqeFlags) {
        let position = self.announced.wrapping_add(self.staged.len() as u32);
        // SAFETY: the entry lies in the pages, and no reference to it exists.
        unsafe { self.ring.entry(position).write_volatile(wqe) };
        self.staged.push(flags);
    }

    /// Hands the staged WQEs to the kernel, in order.
    pub(super) fn announce(&mut self) {
        for flags in self.staged.drain(..) {
            // SAFETY: the field is aligned, lies in the pages, and is stored whole by both sides.
            let field: &AtomicU16 = unsafe {
                self.ring
                    .entry(self.announced)
                    .byte_add(FLAGS)
                    .cast()
                    .as_ref()
            };
            field.store((flags | WqeFlags::VALID).bits(), Ordering::Release);
            self.announced = self.announced.wrapping_add(1);
        }
    }

    pub(super) fn unstage(&mut self) {
        self.staged.clear();
    }
}

/// The SGEs for those of `segments` that aren't empty, and their count.
pub(super) fn sges(segments: Segments<'_>) -> ([Sge; MAX_SGE], u8) {
    let (mut list, mut count) = ([Sge::default(); MAX_SGE], 0);
    for_each_segment!(segment in segments => if segment.len != 0 {
        list[usize::from(count)] = Sge { laddr: segment.address, length: segment.len, lkey: segment.lkey };
        count += 1;
    });
    (list, count)
}
