//! Cuts a region into buffers of one size.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use super::chunks::Chunks;
use super::recycler::Recycler;
use crate::memory::kind::{Bytes, Kind};
use crate::memory::{Region, Slice, SliceKind, SliceWrapper};
use crate::{Error, ErrorKind, Refused, Result};

/// Equal chunks of one [`Region`]. A chunk returns when the last buffer made from it is dropped, on
/// whatever thread. Neither taking nor returning one allocates or locks.
///
/// Clones share the same chunks.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
/// let pool = pd.alloc_pool(1, 4096)?;
/// let only = pool.get().unwrap();
/// assert_eq!((only.len(), only.capacity()), (0, 4096));
/// assert!(pool.get().is_none());
///
/// drop(only);
/// assert!(pool.get().is_some());
/// # Ok::<(), uverbs::Error>(())
/// ```
pub struct Pool<K: Kind = Bytes> {
    region: Region<K>,
}

impl<K: Kind> Pool<K> {
    /// Cuts `region` into as many chunks of `chunk_size` bytes as fit. Fails if none does, or while
    /// a buffer of the region lives.
    pub fn new(region: Region<K>, chunk_size: usize) -> Result<Self, Refused<Region<K>>> {
        let region = Refused::unless(region, |region| Self::cut(region, chunk_size))?;
        Ok(Self { region })
    }

    fn cut(region: &mut Region<K>, chunk_size: usize) -> Result<()> {
        let len = region.len();
        let count = len.checked_div(chunk_size).map(u32::try_from);
        let Some(Ok(count @ 1..)) = count else {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!(
                    "a region of {len} bytes does not make from 1 to {} chunks of {chunk_size}",
                    u32::MAX
                ),
            ));
        };
        region.sole()?.recycler = Some(Recycler::Pool(Chunks::new(count, chunk_size)));
        Ok(())
    }

    /// A free chunk, or `None` if all are in use. It holds whatever its last user left there.
    ///
    /// A [`BufMut`](crate::memory::BufMut) comes empty, to be filled or received into. The other kinds come
    /// at their full length.
    #[inline]
    #[must_use]
    pub fn get(&self) -> Option<K::Buffer> {
        let (allocation, chunks) = (&self.region.allocation, self.chunks()?);
        let offset = chunks.take()?;
        // SAFETY: the chunk was free. The region had no slices when the pool took it, and the pool
        // lends it by shared reference only, through which plain bytes yield none.
        let mut slice = unsafe { Slice::block(allocation, offset, chunks.size(), K::SLICE_KIND) };
        if K::SLICE_KIND == SliceKind::Unique {
            slice.set_len(0);
        }
        K::Buffer::from_slice(slice).ok()
    }

    /// The capacity of each buffer.
    pub fn chunk_size(&self) -> usize {
        self.chunks().map_or(0, Chunks::size)
    }

    /// How many chunks there are, free or not.
    pub fn chunk_count(&self) -> usize {
        self.chunks().map_or(0, Chunks::count)
    }

    /// How many chunks are free. Other threads may have changed that by the time it is returned.
    pub fn free_count(&self) -> usize {
        self.chunks().map_or(0, Chunks::free_count)
    }

    /// The region, to register it on another protection domain.
    pub fn region(&self) -> &Region<K> {
        &self.region
    }

    /// Gives the region back. It counts as in use until the pool's buffers and clones are gone.
    pub fn into_region(self) -> Region<K> {
        self.region
    }

    #[inline]
    fn chunks(&self) -> Option<&Chunks> {
        match &self.region.allocation.recycler {
            Some(Recycler::Pool(chunks)) => Some(chunks),
            _ => None,
        }
    }
}

impl<K: Kind> Clone for Pool<K> {
    fn clone(&self) -> Self {
        let region = Region::wrap(Arc::clone(&self.region.allocation));
        Self { region }
    }
}

impl<K: Kind> fmt::Debug for Pool<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("chunk_size", &self.chunk_size())
            .field("chunk_count", &self.chunk_count())
            .finish()
    }
}
