//! One registration of memory that somebody else owns: the raw level, on which the rest is built.

#![allow(unsafe_code)]

use std::ops::RangeBounds;

use uverbs_abi::verbs::{ReregFlags, ReregMr};

use crate::command::{self, Handle, Registered};
use crate::memory::fork;
use crate::memory::{Access, DeviceMemory, LKey, RKey, RemoteBuf, bounds};
use crate::sys::memlock;
use crate::sys::pages::DontFork;
use crate::{ProtectionDomain, Refused, Result, Sge};

/// A memory registration that doesn't own its memory. It is deregistered on drop.
///
/// [`Region`](crate::memory::Region) is the safe form.
#[doc(alias = "ibv_mr")]
#[derive(Debug)]
pub struct Mr {
    // Dropped first: the kernel frees neither a domain nor device memory that has a registration.
    handle: Handle,
    pd: ProtectionDomain,
    source: Source,
    extent: Extent,
    lkey: LKey,
    rkey: RKey,
    /// Present only if the pages were marked, whatever the fork mode is by now.
    mark: Option<DontFork>,
}

/// What a registration covers, as work requests see it.
#[derive(Clone, Copy, Debug)]
pub(in crate::memory) struct Extent {
    pub(in crate::memory) iova: u64,
    pub(in crate::memory) len: usize,
    pub(in crate::memory) access: Access,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    /// This process's memory, from an address.
    Virtual(usize),
    /// The same, where the allocator may use the pages too, now or after the memory is freed.
    Heap(usize),
    DmaBuf,
    Device {
        _memory: DeviceMemory,
    },
}

impl Source {
    /// Hides the pages from children, if registering them pins them and the process needs that.
    pub(super) fn mark(&self, extent: Extent) -> Result<Option<DontFork>> {
        match *self {
            _ if extent.access.contains(Access::ON_DEMAND) => Ok(None),
            Self::Virtual(addr) => fork::protect(addr, extent.len),
            Self::Heap(addr) => fork::check_heap(addr, extent.len).map(|()| None),
            _ => Ok(None),
        }
    }
}

impl Mr {
    pub(super) fn new(
        pd: &ProtectionDomain,
        Registered { handle, lkey, rkey }: Registered,
        source: Source,
        extent: Extent,
        mark: Option<DontFork>,
    ) -> Self {
        let (lkey, rkey) = (LKey::new(lkey), RKey::new(rkey));
        Self {
            handle,
            pd: pd.clone(),
            source,
            extent,
            lkey,
            rkey,
            mark,
        }
    }

    /// The key for local work requests.
    #[inline]
    pub fn lkey(&self) -> LKey {
        self.lkey
    }

    /// The key for peers.
    #[inline]
    pub fn rkey(&self) -> RKey {
        self.rkey
    }

    /// The address by which work requests name the first byte: its own, unless an iova was given.
    #[doc(alias = "iova")]
    #[inline]
    pub fn addr(&self) -> u64 {
        self.extent.iova
    }

    /// The length in bytes.
    #[allow(clippy::len_without_is_empty)]
    #[inline]
    pub fn len(&self) -> usize {
        self.extent.len
    }

    /// The rights that it grants.
    pub fn access(&self) -> Access {
        self.extent.access
    }

    /// Its protection domain.
    pub fn pd(&self) -> &ProtectionDomain {
        &self.pd
    }

    /// What a peer needs to reach all of it.
    pub fn remote(&self) -> RemoteBuf {
        RemoteBuf::new(self.addr(), self.len(), self.rkey)
    }

    /// The scatter/gather entry for a range of offsets. Fails if the range reaches outside the
    /// registration, or has 4 GiB or more.
    #[inline]
    pub fn sge(&self, range: impl RangeBounds<usize>) -> Result<Sge> {
        let part = self.remote().slice(range)?;
        bounds::sge(part.addr(), part.len(), self.lkey)
    }

    /// The kernel's handle.
    pub(crate) fn handle(&self) -> u32 {
        self.handle.id()
    }

    /// Leaves the kernel's region to other contexts of the same open file.
    pub(crate) fn abandon(&self) {
        self.handle.abandon();
    }

    /// Changes the protection domain, the memory (its start and length) or the rights. The keys may
    /// change with them.
    ///
    /// If the adapter fails half-way, the registration may be good for nothing but deregistering.
    ///
    /// # Safety
    /// As for [`ProtectionDomain::reg_mr_raw`], with the memory and rights that result. No work in
    /// flight may use the registration.
    #[doc(alias = "ibv_rereg_mr")]
    pub unsafe fn rereg(
        &mut self,
        pd: Option<&ProtectionDomain>,
        memory: Option<(*const u8, usize)>,
        access: Option<Access>,
    ) -> Result<()> {
        let (mut source, mut extent) = (self.source.clone(), self.extent);
        let (mut request, mut flags) = (ReregMr::default(), ReregFlags::empty());
        if let Some(pd) = pd {
            if pd.context() != self.pd.context() {
                return Err(bounds::invalid(
                    "a registration can only move within its context",
                ));
            }
            flags |= ReregFlags::PD;
            request.pd_handle = pd.handle();
        }
        if let Some((start, len)) = memory {
            source = Source::Virtual(start.expose_provenance());
            (extent.iova, extent.len) = (start.addr() as u64, len);
            flags |= ReregFlags::TRANSLATION;
            (request.start, request.hca_va, request.length) =
                (extent.iova, extent.iova, len as u64);
        }
        if let Some(access) = access {
            extent.access = access;
            flags |= ReregFlags::ACCESS;
            request.access_flags = access.bits();
        }
        (request.mr_handle, request.flags) = (self.handle.id(), flags.bits());

        let mark = source.mark(extent)?;
        // SAFETY: the caller's promise.
        let keys = unsafe { command::rereg_mr(self.handle.channel(), &request) }
            .map_err(|error| memlock::explain(error, extent.len))?;
        (self.lkey, self.rkey) = (LKey::new(keys.lkey), RKey::new(keys.rkey));
        (self.source, self.extent, self.mark) = (source, extent, mark);
        if let Some(pd) = pd {
            self.pd = pd.clone();
        }
        Ok(())
    }

    /// Deregisters. Only once this has succeeded is it certain that no adapter reaches the memory.
    ///
    /// It fails while a memory window is bound to the registration, on adapters that check.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn dereg(self) -> Result<(), Refused<Self>> {
        Refused::unless(self, Self::dereg_in_place).map(drop)
    }

    /// After a success, the value is good for dropping only.
    pub(crate) fn dereg_in_place(&mut self) -> Result<()> {
        self.handle.destroy()?;
        self.mark = None;
        Ok(())
    }

    /// Deregisters for `Drop`, which can't report errors and so retries once.
    pub(in crate::memory) fn retire(&mut self) -> bool {
        self.dereg_in_place().is_ok() || self.dereg_in_place().is_ok()
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if !self.retire() {
            // The pages are still pinned.
            std::mem::forget(self.mark.take());
        }
    }
}
