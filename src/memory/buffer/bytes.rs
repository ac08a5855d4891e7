//! Buffers of plain bytes, which no peer can write to.

#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::ptr::NonNull;

use super::{buffer, shareable, writable};
use crate::memory::{Slice, bounds};
use crate::{Refused, Result};

/// A buffer with one owner, who may write to it. It has a length and a capacity, as a `Vec` has,
/// but never moves or grows.
///
/// Posting moves it into the queue, and the completion hands it back.
#[derive(Debug)]
pub struct BufMut(pub(in crate::memory) Slice);

buffer!(BufMut, Unique);
writable!(BufMut);

impl BufMut {
    /// Sets the length to zero.
    #[inline]
    pub fn clear(&mut self) {
        self.0.set_len(0);
    }

    /// Shortens the buffer to `len` bytes, if it is longer.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.0.set_len(len.min(self.len()));
    }

    /// Appends `bytes`. Fails, and appends nothing, if they don't fit.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let added = bounds::span(self.len(), bytes.len(), self.capacity())?;
        self.0.set_len(added.end);
        self[added].copy_from_slice(bytes);
        Ok(())
    }

    /// Keeps the first `at` bytes of the capacity, and returns the rest as a buffer of its own.
    /// Fails past the capacity.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        self.0.split_off(at).map(Self)
    }

    /// Undoes [`split_off`](Self::split_off): takes back the capacity of `tail`, and appends its
    /// bytes. They are moved only if this buffer isn't full.
    ///
    /// Fails unless `tail` starts where the capacity ends, and both were parts of one buffer.
    ///
    /// ```
    /// # use uverbs::emulator::{Emulator, Model};
    /// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
    /// let mut header = pd.alloc_buf(4096)?;
    /// let body = header.split_off(64)?;
    /// header.unsplit(body)?;
    /// assert_eq!(header.len(), 4096);
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    pub fn unsplit(&mut self, tail: Self) -> Result<(), Refused<Self>> {
        match (self.capacity(), tail.capacity()) {
            (_, 0) => {}
            (0, _) => *self = tail,
            (seam, _) if self.0.adjoins(&tail.0) => {
                let (len, added) = (self.len(), tail.len());
                // SAFETY: both are unique, and the rest was just checked.
                unsafe { self.0.absorb(tail.0) };
                self.0.set_len(seam + added);
                if len < seam {
                    self.copy_within(seam.., len);
                    self.0.set_len(len + added);
                }
            }
            _ => {
                let error = bounds::invalid("the buffer was not split off the end of this one");
                return Err(Refused::new(error, tail));
            }
        }
        Ok(())
    }

    /// Makes the buffer read-only, so that it can be cloned and sent to many peers at once.
    #[inline]
    #[must_use]
    pub fn freeze(self) -> Buf {
        Buf(self.0.freeze())
    }
}

impl DerefMut for BufMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the range is mapped and initialised, and no other slice overlaps this one.
        unsafe { NonNull::slice_from_raw_parts(self.0.start(), self.len()).as_mut() }
    }
}

impl AsMut<[u8]> for BufMut {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// Appends as much as fits.
impl io::Write for BufMut {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.capacity() - self.len());
        self.extend_from_slice(&bytes[..count])
            .map_err(io::Error::other)?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A read-only buffer that is cheap to clone and to slice.
#[derive(Debug)]
pub struct Buf(pub(in crate::memory) Slice);

buffer!(Buf, Shared);
shareable!(Buf);

impl Buf {
    /// Undoes [`freeze`](BufMut::freeze). It gives the buffer back unchanged while a clone, a slice
    /// or another part of it lives, and always if its memory came from an
    /// [`MrCache`](crate::memory::MrCache)'s `share`.
    ///
    /// ```
    /// # use uverbs::emulator::{Emulator, Model};
    /// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
    /// let buf = pd.alloc_buf(4096)?.freeze();
    /// let in_flight = buf.clone();
    /// let buf = buf.try_into_mut().unwrap_err();
    ///
    /// drop(in_flight);
    /// buf.try_into_mut().unwrap().fill(7);
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    pub fn try_into_mut(self) -> Result<BufMut, Self> {
        self.0.thaw().map(BufMut).map_err(Self)
    }
}

impl From<BufMut> for Buf {
    #[inline]
    fn from(buf: BufMut) -> Self {
        buf.freeze()
    }
}

macro_rules! readable {
    ($($name:ident),*) => {$(
        impl Deref for $name {
            type Target = [u8];

            #[inline]
            fn deref(&self) -> &[u8] {
                self.0.bytes().unwrap_or_default()
            }
        }

        impl AsRef<[u8]> for $name {
            #[inline]
            fn as_ref(&self) -> &[u8] {
                self
            }
        }
    )*};
}

readable!(Buf, BufMut);
