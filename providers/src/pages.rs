//! Memory that is shared with an adapter or the kernel.

#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;

/// Whole pages that stay mapped until this is dropped.
///
/// The other side writes them at any time, so they are reached by raw pointer, never by slice.
pub struct Pages {
    start: NonNull<u8>,
    len: usize,
    _mapping: Box<dyn Any + Send + Sync>,
}

// SAFETY: the pointer is only an address here, and the mapping behind it is `Send`.
unsafe impl Send for Pages {}
// SAFETY: no method touches the memory.
unsafe impl Sync for Pages {}

impl Pages {
    /// Wraps the pages that `mapping` keeps mapped.
    ///
    /// # Safety
    ///
    /// `start` is page-aligned, or aligned as a [`RingAllocator`](crate::RingAllocator) was asked.
    /// `len` bytes from it stay mapped, with no Rust reference to
    /// them, until `mapping` is dropped.
    pub unsafe fn new(start: NonNull<u8>, len: usize, mapping: impl Any + Send + Sync) -> Self {
        Self {
            start,
            len,
            _mapping: Box::new(mapping),
        }
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The first byte's address, as commands carry it.
    pub fn address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// A pointer to `count` values of `T` at `offset`, if they are aligned and lie inside.
    pub fn array<T>(&self, offset: usize, count: usize) -> Option<NonNull<T>> {
        let end = count.checked_mul(size_of::<T>())?.checked_add(offset)?;
        (end <= self.len && offset.is_multiple_of(align_of::<T>()))
            // SAFETY: `offset` is within the mapping, as just checked.
            .then(|| unsafe { self.start.add(offset) }.cast())
    }
}

impl fmt::Debug for Pages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pages({:p}, {} bytes)", self.start, self.len)
    }
}
