//! Hands out buffers of any size from regions that are registered once.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, Mutex};

use super::recycler::Recycler;
use super::slice::MAX_LEN;
use crate::memory::bounds::invalid;
use crate::memory::kind::{Bytes, Kind};
use crate::memory::{Region, Slice, SliceWrapper};

use crate::sys::pages::Heap;
use crate::sys::{Epoch, lock, page_size};
use crate::{Error, ErrorKind, Result};

/// Each new region doubles the total, within these bounds.
const LEAST_GROWTH: usize = 1 << 20;
const MOST_GROWTH: usize = 1 << 30;

/// Registered buffers of any size. It grows by whole regions up to a limit, and a buffer's bytes
/// return, and join their free neighbours, when the last part of it is dropped on whatever thread.
///
/// Taking, slicing and returning a buffer each hold a lock briefly; a [`Pool`](crate::memory::Pool)
/// needs none. Clones share the same memory.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
/// let allocator = pd.allocator(4 << 20);
/// let (header, body) = (allocator.alloc(24)?, allocator.alloc(2 << 20)?);
/// assert!(allocator.alloc(2 << 20).is_err());
///
/// drop((header, body));
/// assert_eq!(allocator.alloc(4 << 20)?.len(), 4 << 20);
/// # Ok::<(), uverbs::Error>(())
/// ```
pub struct Allocator<K: Kind = Bytes>(Arc<Shared<K>>);

struct Shared<K: Kind> {
    regions: Mutex<Vec<Region<K>>>,
    limit: usize,
    new_region: Box<dyn Fn(usize) -> Result<Region<K>> + Send + Sync>,
}

impl<K: Kind> Allocator<K> {
    /// An allocator of at most `limit` bytes. It grows by calling `new_region` with a length, which
    /// makes a region of that length and registers it. That must not use the allocator.
    ///
    /// ```
    /// # use uverbs::emulator::{Emulator, Model};
    /// # let context = Emulator::new(Model::Mlx5)?.open()?;
    /// # let pds = [context.alloc_pd()?, context.alloc_pd()?];
    /// use uverbs::memory::{Access, Allocator, Region};
    ///
    /// // Buffers that the queues of two adapters take.
    /// let allocator = Allocator::new(1 << 30, move |len| {
    ///     let region = Region::new(len)?;
    ///     pds.iter().try_for_each(|pd| pd.reg_mr(&region, Access::empty()))?;
    ///     Ok(region)
    /// });
    /// let buf = allocator.alloc(1000)?;
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    pub fn new(
        limit: usize,
        new_region: impl Fn(usize) -> Result<Region<K>> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Shared {
            regions: Mutex::default(),
            limit: limit.min(MAX_LEN),
            new_region: Box::new(new_region),
        }))
    }

    /// A buffer of `len` bytes, a multiple of 64 bytes into its region. It holds whatever its last
    /// user left there.
    ///
    /// Fails with [`OutOfResources`](ErrorKind::OutOfResources) while the buffers in use leave no
    /// room, and with [`LimitExceeded`](ErrorKind::LimitExceeded) if there could never be any.
    #[inline]
    pub fn alloc(&self, len: usize) -> Result<K::Buffer> {
        let mut regions = lock(&self.0.regions);
        if len <= self.0.limit
            && let Some(buffer) = regions.iter().find_map(|region| carve(region, len))
        {
            return Ok(buffer);
        }
        self.grow(&mut regions, len)
    }

    /// How many bytes its regions have, in use or not.
    pub fn reserved(&self) -> usize {
        total(&lock(&self.0.regions))
    }

    /// Adds a region, and takes `len` bytes of it.
    #[cold]
    fn grow(&self, regions: &mut Vec<Region<K>>, len: usize) -> Result<K::Buffer> {
        let (limit, needed) = (self.0.limit, len.max(1));
        if needed > limit {
            let message =
                format!("a buffer of {len} bytes exceeds the allocator's limit of {limit}");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        // An idle region is too short, and would only count against the limits.
        regions.retain(|region| heap(region).is_some_and(|heap| !lock(heap).is_idle()));
        let reserved = total(regions);
        let room = limit - reserved;
        if needed > room {
            let message = format!(
                "the allocator has no {len} free bytes in a row, and has reserved {reserved} of \
                 its limit of {limit}: drop buffers, or raise the limit"
            );
            return Err(Error::new(ErrorKind::OutOfResources, message).with_errno(libc::ENOMEM));
        }

        let least = needed.next_multiple_of(page_size()).min(room);
        let ample = reserved.clamp(LEAST_GROWTH, MOST_GROWTH).clamp(least, room);
        let region = match self.new_region(ample) {
            // The locked-memory limit may still allow less.
            Err(error) if error.kind() == ErrorKind::OutOfResources && least < ample => {
                self.new_region(least)
            }
            outcome => outcome,
        }?;
        let buffer = carve(&region, len);
        regions.push(region);
        buffer.ok_or_else(|| invalid("the allocator's new region has no room"))
    }

    fn new_region(&self, len: usize) -> Result<Region<K>> {
        let mut region = (self.0.new_region)(len)?;
        if region.len() != len {
            let message = format!(
                "the allocator asked for a region of {len} bytes, and got one of {}",
                region.len()
            );
            return Err(invalid(message));
        }
        let heap = Box::new(Mutex::new(Heap::new(len)));
        region.sole()?.recycler = Some(Recycler::Allocator(heap, Epoch::current()));
        Ok(region)
    }
}

fn total<K: Kind>(regions: &[Region<K>]) -> usize {
    regions.iter().map(Region::len).sum()
}

#[inline]
fn heap<K: Kind>(region: &Region<K>) -> Option<&Mutex<Heap>> {
    match &region.allocation.recycler {
        Some(Recycler::Allocator(heap, _)) => Some(heap),
        _ => None,
    }
}

#[inline]
fn carve<K: Kind>(region: &Region<K>, len: usize) -> Option<K::Buffer> {
    let offset = lock(heap(region)?).take(len.max(1))?;
    // SAFETY: the region had no slices when the allocator took it, nobody else can make any, and
    // the heap has just given these bytes their only user.
    let slice = unsafe { Slice::block(&region.allocation, offset, len, K::SLICE_KIND) };
    K::Buffer::from_slice(slice).ok()
}

impl<K: Kind> Clone for Allocator<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Kind> fmt::Debug for Allocator<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator")
            .field("limit", &self.0.limit)
            .finish_non_exhaustive()
    }
}
