//! The owner of one allocation, from which buffers are made.

#![allow(unsafe_code)]

use std::any::{Any, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::allocation::{Allocation, Owner, Place};
use super::slice::MAX_LEN;
use super::volatile::WORD;
use crate::memory::bounds::invalid;
use crate::memory::kind::{Bytes, Kind, Opaque, Volatile};
use crate::memory::{BufMut, DeviceBuf, DeviceMemory, Slice, SliceKind, VolatileBuf};
use crate::sys::pages::Mapping;
use crate::{Error, ErrorKind, Refused, Result};

/// One allocation, and its registrations on any number of protection domains.
///
/// The [kind](crate::memory::kind) `K` says who may touch the memory. Buffers keep the memory mapped and
/// registered, so a region may be dropped while they are in use.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
/// use uverbs::memory::{Access, Region};
///
/// let mut region = Region::new(4096)?;
/// region.buf_mut()?.fill(7);
///
/// // Peers may write to it while it is volatile.
/// let region = region.into_volatile()?;
/// pd.reg_mr(&region, Access::REMOTE_WRITE)?;
/// let for_the_peer = region.buf().remote(&pd)?;
///
/// // This ends the registration, and with it their rights.
/// let mut region = region.into_bytes()?;
/// assert_eq!(region.buf_mut()?[0], 7);
/// # Ok::<(), uverbs::Error>(())
/// ```
#[doc(alias = "ibv_mr")]
pub struct Region<K: Kind = Bytes> {
    pub(in crate::memory) allocation: Arc<Allocation>,
    kind: PhantomData<K>,
}

impl Region {
    /// Maps `len` zeroed bytes, on pages of their own.
    pub fn new(len: usize) -> Result<Self> {
        Ok(Self::on(Mapping::new(len)?, len))
    }

    /// Maps `len` zeroed bytes on 2 MiB pages, which the sysctl `vm.nr_hugepages` must provide.
    pub fn huge(len: usize) -> Result<Self> {
        Ok(Self::on(Mapping::huge(len)?, len))
    }

    /// Maps `len` zeroed bytes that no forked child inherits.
    pub(crate) fn unforked(len: usize) -> Result<Self> {
        Ok(Self::on(Mapping::unforked(len)?, len))
    }

    fn on(pages: Mapping, len: usize) -> Self {
        Self::wrap(Arc::new(Allocation::new(
            pages.start(),
            len,
            Box::new(pages),
        )))
    }

    /// The whole region as one buffer. Fails while any earlier buffer of it lives.
    pub fn buf_mut(&mut self) -> Result<BufMut> {
        // Another handle, of another kind or in a pool's clone, may have come and gone.
        *self.sole()?.orphaned.get_mut() = false;
        // SAFETY: no other slice exists, and while this one does, `sole` fails.
        Ok(BufMut(unsafe {
            Slice::whole(&self.allocation, SliceKind::Unique)
        }))
    }

    /// Makes it a region that peers can be allowed to write to. Its registrations stay as they are.
    ///
    /// Fails while a buffer of it lives, or if adopted memory isn't made of aligned 8-byte words.
    pub fn into_volatile(self) -> Result<Region<Volatile>, Refused<Self>> {
        let region = Refused::unless(self, |region| region.sole().map(drop))?;
        let region = Refused::unless(region, |region| region.check_whole_words())?;
        Ok(region.convert())
    }
}

impl Region<Volatile> {
    /// Ends all of its registrations, after which no peer can write to it, and makes it plain bytes.
    ///
    /// Fails while a buffer of it lives, or if the kernel refuses; some registrations may have
    /// ended by then.
    pub fn into_bytes(self) -> Result<Region, Refused<Self>> {
        let region = Refused::unless(self, |region| region.sole()?.deregister_all())?;
        Ok(region.convert())
    }

    /// The whole region as one buffer.
    pub fn buf(&self) -> VolatileBuf {
        // SAFETY: a volatile region yields volatile slices only.
        VolatileBuf(unsafe { Slice::whole(&self.allocation, SliceKind::Volatile) })
    }
}

impl From<DeviceMemory> for Region<Opaque> {
    fn from(memory: DeviceMemory) -> Self {
        let len = memory.len();
        Self::wrap(Arc::new(Allocation::at(Place::Device(memory), len)))
    }
}

impl Region<Opaque> {
    /// The `len` bytes of a dma-buf from `offset`, which is how GPU drivers share their memory.
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub fn from_dmabuf(fd: OwnedFd, offset: u64, len: usize) -> Result<Self> {
        check_len(len)?;
        Ok(Self::wrap(Arc::new(Allocation::at(
            Place::DmaBuf { fd, offset },
            len,
        ))))
    }

    /// The whole region as one buffer.
    pub fn buf(&self) -> DeviceBuf {
        // SAFETY: an opaque slice is never dereferenced.
        DeviceBuf(unsafe { Slice::whole(&self.allocation, SliceKind::Opaque) })
    }
}

impl<K: Kind> Region<K> {
    /// Takes over memory from elsewhere: another allocator, a file mapping, a GPU. `owner` is
    /// dropped once no adapter can reach the memory any more, or leaked if that can't be ensured.
    ///
    /// Fails if `len` is zero, or if a [`Volatile`] region would not consist of aligned 8-byte words.
    ///
    /// # Safety
    /// The `len` bytes at `start` must stay mapped, to the same pages, while `owner` lives, even if
    /// it is moved. Unless `K` is [`Opaque`], they must be initialised, readable and writable.
    /// For [`Bytes`] nothing else may access them meanwhile; for [`Volatile`], nothing may hold a
    /// reference to them but to aligned `AtomicU64`s. A region that [becomes](Region::into_bytes)
    /// plain bytes is under the stricter terms from then on.
    pub unsafe fn adopt(
        start: NonNull<u8>,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let region = Self::foreign(start, len, Box::new(owner))?;
        if K::SLICE_KIND == SliceKind::Volatile {
            region.check_whole_words()?;
        }
        Ok(region)
    }

    pub(in crate::memory) fn foreign(start: NonNull<u8>, len: usize, owner: Owner) -> Result<Self> {
        check_len(len)?;
        Ok(Self::wrap(Arc::new(Allocation::new(start, len, owner))))
    }

    /// Ends all registrations, and gives back the owner with which the memory was adopted.
    ///
    /// Fails if that is no `T`, while a buffer of the region lives, or if the kernel refuses.
    pub fn into_owner<T: Any>(mut self) -> Result<T, Refused<Self>> {
        let take = |allocation: &mut Allocation| {
            let no_such = || invalid(format!("the region's owner is no {}", type_name::<T>()));
            allocation
                .owner
                .as_ref()
                .filter(|owner| owner.is::<T>())
                .ok_or_else(no_such)?;
            allocation.deregister_all()?;
            allocation
                .owner
                .take()
                .and_then(|owner| owner.downcast().ok())
                .ok_or_else(no_such)
        };
        match self.sole().and_then(take) {
            Ok(owner) => Ok(*owner),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    /// The length in bytes, which is never zero.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.allocation.len
    }

    pub(super) fn wrap(allocation: Arc<Allocation>) -> Self {
        Self {
            allocation,
            kind: PhantomData,
        }
    }

    /// Changes the kind of a region that has no buffers.
    fn convert<L: Kind>(self) -> Region<L> {
        let region = Region::wrap(Arc::clone(&self.allocation));
        drop(self);
        region
    }

    /// The allocation, if no buffer, pool or memory window refers to it.
    pub(in crate::memory) fn sole(&mut self) -> Result<&mut Allocation> {
        let others = Arc::strong_count(&self.allocation) - 1;
        Arc::get_mut(&mut self.allocation).ok_or_else(|| {
            Error::new(
                ErrorKind::Busy,
                format!(
                    "the region is still in use by {others} of its buffers: drop them, after \
                     polling for those that were posted"
                ),
            )
            .with_errno(libc::EBUSY)
        })
    }

    fn check_whole_words(&self) -> Result<()> {
        let Allocation {
            start, len, owner, ..
        } = &*self.allocation;
        let padded = owner.as_ref().is_some_and(|owner| owner.is::<Mapping>());
        if padded || (start.addr().get() % WORD == 0 && len % WORD == 0) {
            return Ok(());
        }
        Err(invalid(format!(
            "memory that peers may write needs an address and a length that are multiples of \
             {WORD}, not {len} bytes at {start:p}"
        )))
    }
}

fn check_len(len: usize) -> Result<()> {
    match len {
        1..=MAX_LEN => Ok(()),
        _ => Err(invalid(format!(
            "a region has from 1 to {MAX_LEN} bytes, not {len}"
        ))),
    }
}

impl<K: Kind> Drop for Region<K> {
    fn drop(&mut self) {
        // The release of the reference, which follows, publishes this.
        self.allocation.orphaned.store(true, Ordering::Relaxed);
    }
}

impl<K: Kind> fmt::Debug for Region<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
