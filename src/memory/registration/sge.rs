//! Registered memory as a work request names it.

use std::slice;

use uverbs_providers::Segment;

use crate::memory::LKey;

/// A scatter/gather entry: registered memory by address, length and key.
#[doc(alias = "ibv_sge")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Sge(pub(crate) Segment);

impl Sge {
    /// `len` bytes at `addr`, which is an address under the registration with `lkey`.
    #[inline]
    pub const fn new(addr: u64, len: u32, lkey: LKey) -> Self {
        Self(Segment {
            address: addr,
            len,
            lkey: lkey.get(),
        })
    }

    /// The address of the first byte.
    #[inline]
    pub const fn addr(&self) -> u64 {
        self.0.address
    }

    /// The length in bytes.
    #[inline]
    pub const fn len(&self) -> u32 {
        self.0.len
    }

    /// Whether the length is zero.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The registration's local key.
    #[inline]
    pub const fn lkey(&self) -> LKey {
        LKey::new(self.0.lkey)
    }
}

#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn segments(entries: &[Sge]) -> &[Segment] {
    // SAFETY: `Sge` is a transparent wrapper of `Segment`.
    unsafe { slice::from_raw_parts(entries.as_ptr().cast(), entries.len()) }
}
