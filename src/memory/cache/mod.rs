//! The registration cache, for code that sends from arbitrary buffers.

#![allow(unsafe_code)]

mod builder;
mod entry;
mod journal;
mod lease;
mod monitor;
mod state;
mod table;
mod userfaultfd;

use std::any::Any;
use std::fmt;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use builder::{Invalidation, MrCacheBuilder};
pub use lease::Lease;

use self::entry::Entry;
use self::state::{Extent, State};
use super::buffer::allocation::Holder;
use super::registration::keyring::Keys;
use super::registration::mr;
use super::{Access, Buf, Mr, Region, Slice, SliceKind, fork};
use crate::sys::Epoch;
use crate::{Error, ErrorKind, ProtectionDomain, Result};

/// Keeps registrations on one protection domain for reuse, and drops those whose memory is gone.
///
/// ```
/// # use uverbs::emulator::{Emulator, Model};
/// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
/// use std::sync::Arc;
/// use uverbs::memory::MrCache;
///
/// let cache = MrCache::new(&pd)?;
/// let message: Arc<[u8]> = vec![7; 100_000].into();
/// let buf = cache.share(Arc::clone(&message))?; // Ready to post.
/// assert_eq!(buf.len(), message.len());
/// # Ok::<(), uverbs::Error>(())
/// ```
pub struct MrCache {
    pd: ProtectionDomain,
    state: Mutex<State>,
    invalidation: Invalidation,
    disabled: Option<Error>,
    epoch: Epoch,
}

/// What a cache has done, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Lookups that an entry served.
    pub hits: u64,
    /// Lookups that had to register.
    pub misses: u64,
    /// Idle entries dropped to make room.
    pub evictions: u64,
    /// Entries dropped because their memory went away, or may have.
    pub invalidations: u64,
    /// The entries held now, leased or idle.
    pub entries: usize,
    /// The bytes that they cover.
    pub bytes: usize,
}

impl MrCache {
    /// A cache with the default settings.
    pub fn new(pd: &ProtectionDomain) -> Result<Self> {
        Self::builder(pd).build()
    }

    /// Starts to configure a cache.
    pub fn builder(pd: &ProtectionDomain) -> MrCacheBuilder {
        MrCacheBuilder::new(pd)
    }

    fn assemble(
        pd: ProtectionDomain,
        state: State,
        invalidation: Invalidation,
        disabled: Option<Error>,
    ) -> Self {
        let (state, epoch) = (Mutex::new(state), Epoch::current());
        Self {
            pd,
            state,
            invalidation,
            disabled,
            epoch,
        }
    }

    /// Makes the bytes of `owner` a buffer to send from, without copying them. `owner` is dropped
    /// with the last clone of the buffer.
    pub fn share(&self, owner: impl AsRef<[u8]> + Any + Send + Sync) -> Result<Buf> {
        // Unlike a `Box`, an `Arc` can be moved without disturbing pointers into it.
        let owner = Arc::new(owner);
        let bytes = NonNull::from((*owner).as_ref());
        let region = self.enclose(bytes, Box::new(owner), Access::empty())?;
        // SAFETY: the bytes are borrowed from `owner`, which nothing touches until it is dropped,
        // and the region, which could yield a writable buffer, ends here.
        Ok(Buf(unsafe {
            Slice::whole(&region.allocation, SliceKind::Shared)
        }))
    }

    /// Makes the bytes of `vec` a registered region, to receive or read into, without copying them.
    /// [`Region::into_owner`] gives the vector back.
    pub fn adopt(&self, mut vec: Vec<u8>) -> Result<Region> {
        let bytes = NonNull::from(vec.as_mut_slice());
        self.enclose(bytes, Box::new(vec), Access::LOCAL_WRITE)
    }

    fn enclose(
        &self,
        bytes: NonNull<[u8]>,
        owner: Box<dyn Any + Send + Sync>,
        access: Access,
    ) -> Result<Region> {
        let mut region = Region::foreign(bytes.cast(), bytes.len(), owner)?;
        region.sole()?.may_be_heap = true;
        let wanted = extent(bytes.addr().get(), bytes.len(), access)?;
        let lease = match self.invalidation {
            Invalidation::Monitored => self.look_up(wanted),
            Invalidation::Explicit => {
                let reason = "nobody could invalidate owned memory before it is freed";
                self.bypass(wanted, Error::new(ErrorKind::Unsupported, reason))
            }
        }?;
        let (iova, lkey, rkey) = (lease.addr as u64, lease.lkey(), lease.rkey());
        let keys = Keys {
            pd_id: self.pd.id(),
            iova,
            lkey,
            rkey,
        };
        // A new region has no keys that these could clash with.
        let _ = region.allocation.keys.add(
            keys,
            Holder::Wider {
                _keeper: Box::new(lease),
            },
        );
        Ok(region)
    }

    /// Leases a registration from which the adapter can read `bytes`.
    #[inline]
    pub fn lease(&self, bytes: &[u8]) -> Result<Lease> {
        self.look_up(extent(
            bytes.as_ptr().expose_provenance(),
            bytes.len(),
            Access::empty(),
        )?)
    }

    /// Leases a registration through which the adapter can also write to `bytes`.
    #[inline]
    pub fn lease_mut(&self, bytes: &mut [u8]) -> Result<Lease> {
        let addr = bytes.as_mut_ptr().expose_provenance();
        self.look_up(extent(addr, bytes.len(), Access::LOCAL_WRITE)?)
    }

    /// Leases a registration with any rights. One with remote rights is only ever reused for the
    /// very same range and rights.
    ///
    /// # Safety
    /// As for [`ProtectionDomain::reg_mr_raw`]. Remote rights outlast the lease: they end when the
    /// range has been [invalidated](Self::invalidate) and its last lease dropped.
    #[inline]
    pub unsafe fn lease_raw(&self, start: *const u8, len: usize, access: Access) -> Result<Lease> {
        self.look_up(Extent {
            is_raw: true,
            ..extent(start.expose_provenance(), len, access)?
        })
    }

    #[inline]
    fn look_up(&self, wanted: Extent) -> Result<Lease> {
        if let Some(reason) = &self.disabled {
            return self.bypass(wanted, reason.clone());
        }
        let mut state = self.state().ok_or_else(inherited)?;
        let entry = match state.hit(&wanted) {
            Some(entry) => entry,
            None => state.miss(&wanted, &|extent| self.register(extent))?,
        };
        Ok(lease(entry, wanted))
    }

    fn bypass(&self, wanted: Extent, reason: Error) -> Result<Lease> {
        self.state().ok_or_else(inherited)?.count_bypass();
        Ok(lease(
            Arc::new(Entry::uncached(self.register(&wanted)?, reason)),
            wanted,
        ))
    }

    /// An entry outlives the memory's owner, so only `lease_raw` may have its pages hidden from
    /// children, and only where the kernel needs that.
    fn register(&self, wanted: &Extent) -> Result<Mr> {
        let (addr, len, access) = (wanted.range.start, wanted.range.len(), wanted.access);
        let hides = wanted.is_raw && fork::needs_hiding(addr, len)?;
        let (start, iova) = (ptr::with_exposed_provenance(addr), addr as u64);
        // SAFETY: local rights do nothing until a request names the key. Others come only from
        // `lease_raw`, for exactly this range.
        unsafe { (self.pd).reg_virtual(start, mr::Extent { iova, len, access }, !hides) }
    }

    /// Drops the entries that overlap `len` bytes at `start`. Leases that are out stay valid.
    pub fn invalidate(&self, start: *const u8, len: usize) {
        if let Some(mut state) = self.state() {
            state.invalidate(start.addr()..start.addr().saturating_add(len));
        }
    }

    /// Deregisters every entry that is not leased, which unpins its pages.
    pub fn evict_idle(&self) {
        if let Some(mut state) = self.state() {
            state.evict_idle();
        }
    }

    /// The counters. In a forked child they are all zero.
    pub fn stats(&self) -> CacheStats {
        self.state()
            .map(|mut state| state.stats())
            .unwrap_or_default()
    }

    /// Why the cache is off, if it is. Every lease then registers, and deregisters when dropped.
    pub fn disabled_reason(&self) -> Option<&Error> {
        self.disabled.as_ref()
    }

    /// Nothing in a forked child, where a thread that no longer exists may hold the lock.
    #[inline]
    fn state(&self) -> Option<MutexGuard<'_, State>> {
        let lock = || self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.epoch.is_current().then(lock)
    }
}

impl Drop for MrCache {
    fn drop(&mut self) {
        if !self.epoch.is_current() {
            // The fork may have caught another thread in the middle of a change.
            let empty = Mutex::new(State::new(None, 0, 0));
            std::mem::forget(std::mem::replace(&mut self.state, empty));
        }
    }
}

impl fmt::Debug for MrCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MrCache")
            .field("invalidation", &self.invalidation)
            .field("disabled", &self.disabled)
            .finish_non_exhaustive()
    }
}

#[inline]
fn extent(addr: usize, len: usize, access: Access) -> Result<Extent> {
    match addr.checked_add(len) {
        Some(end) if len > 0 && !access.contains(Access::ZERO_BASED) => Ok(Extent {
            range: addr..end,
            access,
            is_raw: false,
        }),
        _ => Err(Error::new(
            ErrorKind::InvalidInput,
            "a lease needs at least one byte, within the address space, and can't be zero-based",
        )),
    }
}

#[inline]
fn lease(entry: Arc<Entry>, Extent { range, .. }: Extent) -> Lease {
    Lease {
        entry,
        addr: range.start,
        len: range.len(),
    }
}

#[cold]
fn inherited() -> Error {
    Error::new(
        ErrorKind::InvalidState,
        "this cache belongs to the parent process: after a fork, open the device again and make \
         a new one",
    )
}
