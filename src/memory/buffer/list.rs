//! The buffers of one request, whatever their types.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::slice;

use uverbs_providers::unlikely;

use crate::memory::{Buffer, Held, Slice};

/// The buffers of one request: none, one or several, of any [`Buffer`] types.
///
/// Post it to gather a message from several buffers, or to scatter one over them. The completion
/// gives it back, and it keeps its capacity, so that reusing it allocates nothing.
///
/// ```
/// use uverbs::Buffers;
/// use uverbs::memory::{Buf, BufMut, Region};
///
/// let mut header = Region::new(4096)?.buf_mut()?;
/// let body = header.split_off(64)?.freeze();
///
/// let mut message = Buffers::with_capacity(2);
/// message.push(header);
/// message.push(body);
/// assert_eq!(message.take::<BufMut>().map(|header| header.len()), Some(64));
/// assert!(message.take::<BufMut>().is_none() && message.take::<Buf>().is_some());
/// # Ok::<(), uverbs::Error>(())
/// ```
pub struct Buffers(ManuallyDrop<List>);

enum List {
    One(Slice),
    Any(Vec<Slice>),
}

impl Buffers {
    /// No buffers.
    #[inline(always)]
    pub const fn new() -> Self {
        Self::of(List::Any(Vec::new()))
    }

    /// No buffers, and room for `count`.
    pub fn with_capacity(count: usize) -> Self {
        Self::of(List::Any(Vec::with_capacity(count)))
    }

    #[inline(always)]
    const fn of(list: List) -> Self {
        Self(ManuallyDrop::new(list))
    }

    /// Takes the list out, and leaves one that needs no drop.
    #[inline(always)]
    fn take_list(&mut self) -> List {
        mem::replace(&mut *self.0, List::Any(Vec::new()))
    }

    /// Undoes [`take_list`](Self::take_list).
    #[inline(always)]
    fn put_list(&mut self, list: List) {
        self.0 = ManuallyDrop::new(list);
    }

    /// Adds a buffer at the end.
    pub fn push<B: Buffer>(&mut self, buffer: B) {
        let slice = B::into_slice(buffer);
        let list = match self.take_list() {
            List::One(first) => List::Any(vec![first, slice]),
            List::Any(none) if none.capacity() == 0 => List::One(slice),
            List::Any(mut slices) => {
                slices.push(slice);
                List::Any(slices)
            }
        };
        self.put_list(list);
    }

    /// Removes the first buffer of type `B`.
    #[inline(always)]
    pub fn take<B: Buffer>(&mut self) -> Option<B> {
        match self.take_list() {
            List::One(slice) => match B::from_slice(slice) {
                Ok(buffer) => Some(buffer),
                Err(other) => {
                    unlikely();
                    self.put_list(List::One(other));
                    None
                }
            },
            List::Any(slices) => {
                unlikely();
                let (found, rest) = take_first(slices);
                self.put_list(List::Any(rest));
                found
            }
        }
    }

    /// Drops the buffers, and keeps the room for them.
    pub fn clear(&mut self) {
        match &mut *self.0 {
            List::One(_) => *self = Self::new(),
            List::Any(slices) => slices.clear(),
        }
    }

    /// The number of buffers.
    #[inline]
    pub fn len(&self) -> usize {
        self.slices().len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slices().is_empty()
    }

    #[inline(always)]
    pub(crate) fn slices(&self) -> &[Slice] {
        match &*self.0 {
            List::One(slice) => slice::from_ref(slice),
            List::Any(slices) => slices,
        }
    }
}

#[inline(never)]
fn take_first<B: Buffer>(mut slices: Vec<Slice>) -> (Option<B>, Vec<Slice>) {
    let found = (0..slices.len()).find_map(|index| {
        B::from_slice(slices.remove(index))
            .map_err(|other| slices.insert(index, other))
            .ok()
    });
    (found, slices)
}

/// A drop that took the list's address would force a whole completion out of registers, so this
/// one moves the list to a call.
impl Drop for Buffers {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(_: List) {}

        if !Held::owns_nothing(self) {
            release(self.take_list());
        }
    }
}

impl Held for Buffers {
    #[inline(always)]
    fn holds_nothing(this: &Self) -> bool {
        this.is_empty()
    }

    #[inline(always)]
    fn owns_nothing(this: &Self) -> bool {
        matches!(&*this.0, List::Any(none) if none.capacity() == 0)
    }

    #[inline(always)]
    fn set_filled(this: &mut Self, mut len: usize) {
        match &mut *this.0 {
            List::One(slice) => slice.set_len(len),
            List::Any(slices) => {
                for slice in slices {
                    slice.set_len(len);
                    len -= slice.len();
                }
            }
        }
    }

    fn deliver(this: &mut Self, mut bytes: &[u8]) -> bool {
        let slices = match &mut *this.0 {
            List::One(slice) => slice::from_mut(slice),
            List::Any(slices) => slices,
        };
        for slice in slices {
            let (part, rest) = bytes.split_at(bytes.len().min(slice.capacity()));
            if !part.is_empty() && !slice.overwrite(part) {
                return false;
            }
            bytes = rest;
        }
        bytes.is_empty()
    }
}

impl Default for Buffers {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl<B: Buffer> From<B> for Buffers {
    #[inline]
    fn from(buffer: B) -> Self {
        Self::of(List::One(B::into_slice(buffer)))
    }
}

impl<B: Buffer> Extend<B> for Buffers {
    fn extend<I: IntoIterator<Item = B>>(&mut self, buffers: I) {
        buffers.into_iter().for_each(|buffer| self.push(buffer));
    }
}

impl<B: Buffer> FromIterator<B> for Buffers {
    fn from_iter<I: IntoIterator<Item = B>>(buffers: I) -> Self {
        Self::of(List::Any(buffers.into_iter().map(B::into_slice).collect()))
    }
}

impl fmt::Debug for Buffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.slices()).finish()
    }
}
