//! Registers regions, which own their memory, so that none of it needs `unsafe`.

#![allow(unsafe_code)]

use std::ops::Range;
use std::os::fd::AsFd;

use super::keyring::Keys;
use super::mr::Extent;
use crate::memory::bounds::invalid;
use crate::memory::buffer::allocation::{Allocation, Holder, Place};
use crate::memory::buffer::slice::unregistered;
use crate::memory::kind::Kind;
use crate::memory::{Access, Allocator, BufMut, Mr, Pool, Region, SliceKind, VolatileBuf};
use crate::sys::pages::Mapping;
use crate::{Error, ProtectionDomain, Result};

impl ProtectionDomain {
    /// Registers a region, even one whose buffers are in use, so that this domain's queues take
    /// them. [`Access::LOCAL_WRITE`] is implied.
    ///
    /// Fails if the region is registered here already, or if `access` would let peers write to
    /// [plain bytes](crate::memory::kind::Bytes).
    ///
    /// ```
    /// # use uverbs::emulator::{Emulator, Model};
    /// # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
    /// use uverbs::memory::{Access, Region};
    ///
    /// let mut region = Region::new(4096)?;
    /// assert!(pd.reg_mr(&region, Access::REMOTE_WRITE).is_err());
    /// pd.reg_mr(&region, Access::REMOTE_READ)?;
    /// let for_the_peer = region.buf_mut()?.remote(&pd)?;
    /// # Ok::<(), uverbs::Error>(())
    /// ```
    #[doc(alias = "ibv_reg_mr")]
    pub fn reg_mr<K: Kind>(&self, region: &Region<K>, access: Access) -> Result<()> {
        self.reg_mr_at(region, own_iova(&region.allocation, 0), access)
    }

    /// Registers a region so that peers address it from `iova`, and never learn where it really is.
    /// `iova` must have the same offset within a page as the region's start.
    #[doc(alias = "ibv_reg_mr_iova")]
    pub fn reg_mr_at<K: Kind>(&self, region: &Region<K>, iova: u64, access: Access) -> Result<()> {
        let (allocation, access) = (&*region.allocation, permitted(K::SLICE_KIND, access)?);
        let len = allocation.len;
        if iova.checked_add(len as u64).is_none() {
            return Err(invalid("the region would reach past the last iova"));
        }
        if allocation.keys.find(self.id()).is_some() {
            return Err(registered_twice());
        }
        // SAFETY: the allocation keeps the registration, and `permitted` has checked the rights.
        let mr = unsafe { self.register_part(allocation, 0..len, iova, access) }?;
        let lkey = mr.lkey().get();
        allocation
            .keys
            .add(keys(&mr), Holder::Own(mr))
            .map_err(|_| registered_twice())?;
        let owner = allocation.owner.as_ref();
        if owner.is_some_and(|owner| owner.is::<Mapping>()) {
            let start = allocation.start.as_ptr().expose_provenance() as u64;
            // SAFETY: the library mapped the pages, and keeps them until they are deregistered.
            unsafe { self.context().channel().vouch_for(lkey, start, len) };
        }
        Ok(())
    }

    /// Registers a region for local use through an implicit on-demand registration: one that
    /// covers the whole address space, and so can give peers no rights.
    pub fn reg_mr_implicit<K: Kind>(&self, region: &Region<K>) -> Result<()> {
        let allocation = &*region.allocation;
        let Place::Virtual = allocation.place else {
            return Err(invalid(
                "a dma-buf or device memory is not in the address space",
            ));
        };
        // SAFETY: local rights do nothing until a request names the key.
        let mr = unsafe { self.reg_mr_raw_implicit(Access::LOCAL_WRITE) }?;
        let keys = Keys {
            iova: allocation.start.as_ptr().expose_provenance() as u64,
            ..keys(&mr)
        };
        let holder = Holder::Wider {
            _keeper: Box::new(mr),
        };
        allocation
            .keys
            .add(keys, holder)
            .map_err(|_| registered_twice())
    }

    /// Replaces the rights of a region's registration. Its keys may change.
    ///
    /// Fails while a buffer of the region lives, and as [`reg_mr`](Self::reg_mr) does.
    #[doc(alias = "ibv_rereg_mr")]
    pub fn rereg_mr<K: Kind>(&self, region: &mut Region<K>, access: Access) -> Result<()> {
        let access = permitted(K::SLICE_KIND, access)?;
        match region
            .sole()?
            .keys
            .find_mut(self.id())
            .ok_or_else(unregistered)?
        {
            (old_keys, Holder::Own(mr)) => {
                // SAFETY: as in `reg_mr_at`; and with no buffer, no work is in flight.
                unsafe { mr.rereg(None, None, Some(access)) }?;
                *old_keys = keys(mr);
                Ok(())
            }
            (_, Holder::Wider { .. }) => Err(invalid(
                "an implicit or cached registration can't be changed",
            )),
        }
    }

    /// Ends a region's registration on this domain, as dropping the region and its buffers would.
    ///
    /// Fails, and changes nothing, while a buffer of the region lives or if the kernel refuses.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn dereg_mr<K: Kind>(&self, region: &mut Region<K>) -> Result<()> {
        region.sole()?.deregister(self.id())
    }

    /// A buffer of `len` zeroes, on pages of its own, registered here for local use.
    pub fn alloc_buf(&self, len: usize) -> Result<BufMut> {
        self.alloc_region(len)?.buf_mut()
    }

    /// A pool of `count` buffers of `size` bytes each, registered here for local use.
    pub fn alloc_pool(&self, count: usize, size: usize) -> Result<Pool> {
        let region = self.alloc_region(count.saturating_mul(size))?;
        Ok(Pool::new(region, size)?)
    }

    /// An allocator of up to `limit` bytes, registered here for local use as it grows.
    pub fn allocator(&self, limit: usize) -> Allocator {
        let pd = self.clone();
        Allocator::new(limit, move |len| pd.alloc_region(len))
    }

    /// A buffer of `len` zeroes, on pages of its own, that peers may use as `access` says.
    pub fn alloc_volatile(&self, len: usize, access: Access) -> Result<VolatileBuf> {
        let region = Region::new(len)?.into_volatile()?;
        self.reg_mr(&region, access)?;
        Ok(region.buf())
    }

    /// Registers the bytes at the offsets `part`, which lie within the allocation.
    ///
    /// # Safety
    /// The allocation outlives the registration, and peers get to write only to kinds that lend no
    /// reference.
    pub(super) unsafe fn register_part(
        &self,
        allocation: &Allocation,
        part: Range<usize>,
        iova: u64,
        access: Access,
    ) -> Result<Mr> {
        let len = part.len();
        match &allocation.place {
            Place::Virtual => {
                let start = allocation.start.as_ptr().wrapping_add(part.start);
                let extent = Extent { iova, len, access };
                // SAFETY: the caller's promise.
                unsafe { self.reg_virtual(start, extent, allocation.may_be_heap) }
            }
            Place::DmaBuf { fd, .. } => self.reg_dmabuf_mr(
                fd.as_fd(),
                own_iova(allocation, part.start),
                len,
                iova,
                access,
            ),
            Place::Device(memory) if iova == 0 => self.reg_dm_mr(memory, part.start, len, access),
            Place::Device(_) => Err(invalid("device memory is always addressed from zero")),
        }
    }

    fn alloc_region(&self, len: usize) -> Result<Region> {
        let region = Region::new(len)?;
        self.reg_mr(&region, Access::empty())?;
        Ok(region)
    }
}

/// The address by which requests name the byte at `offset`, unless they are given another.
pub(super) fn own_iova(allocation: &Allocation, offset: usize) -> u64 {
    match &allocation.place {
        Place::Virtual => (allocation.start.addr().get() + offset) as u64,
        Place::DmaBuf { offset: start, .. } => start.wrapping_add(offset as u64),
        Place::Device(_) => 0,
    }
}

/// The rights with which memory of this kind is registered, if `access` is asked for.
pub(super) fn permitted(kind: SliceKind, access: Access) -> Result<Access> {
    if !Access::all()
        .difference(Access::ZERO_BASED)
        .contains(access)
    {
        return Err(invalid(
            "ZERO_BASED and unknown flags are not for regions; reg_mr_at sets the iova",
        ));
    }
    if matches!(kind, SliceKind::Unique | SliceKind::Shared)
        && access.intersects(Access::PEER_WRITES)
    {
        return Err(invalid(
            "peers may not write to plain bytes, nor may windows be bound to them: convert the \
             region with into_volatile",
        ));
    }
    Ok(access | Access::LOCAL_WRITE)
}

fn keys(mr: &Mr) -> Keys {
    Keys {
        pd_id: mr.pd().id(),
        iova: mr.addr(),
        lkey: mr.lkey(),
        rkey: mr.rkey(),
    }
}

fn registered_twice() -> Error {
    invalid(
        "the region is registered on this protection domain already; rereg_mr changes its rights",
    )
}
