//! Makes raw registrations, and explains those that fail.

#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr;

use uverbs_abi::verbs::{AccessFlags, RegMr};
use uverbs_providers::Quirks;

use super::mr::{Extent, Source};
use crate::memory::bounds::{self, invalid};
use crate::memory::{Access, DeviceMemory, Mr};
use crate::sys::memlock;
use crate::{Error, ProtectionDomain, Result, command};

impl ProtectionDomain {
    /// Registers `len` bytes at `start`, which need no alignment.
    ///
    /// # Safety
    /// While the registration lasts, peers can do to the memory what `access` lets them, whatever
    /// it is used for by then. If they may write, no reference to it may exist meanwhile but to
    /// atomics. The registration lasts until [`Mr::dereg`] has succeeded; a drop tries the same.
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn reg_mr_raw(&self, start: *const u8, len: usize, access: Access) -> Result<Mr> {
        // SAFETY: the caller's promise.
        unsafe { self.reg_mr_raw_at(start, len, start.addr() as u64, access) }
    }

    /// Registers `len` bytes at `start`, which work requests then address from `iova`. Both must
    /// have the same offset within a page.
    ///
    /// # Safety
    /// As for [`reg_mr_raw`](Self::reg_mr_raw).
    #[doc(alias = "ibv_reg_mr_iova", alias = "ibv_reg_mr_iova2")]
    pub unsafe fn reg_mr_raw_at(
        &self,
        start: *const u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<Mr> {
        // SAFETY: the caller's promise.
        unsafe { self.reg_virtual(start, Extent { iova, len, access }, false) }
    }

    /// With `may_be_heap`, the pages are never hidden from forked children.
    ///
    /// # Safety
    /// As for [`reg_mr_raw`](Self::reg_mr_raw).
    pub(in crate::memory) unsafe fn reg_virtual(
        &self,
        start: *const u8,
        extent: Extent,
        may_be_heap: bool,
    ) -> Result<Mr> {
        let (addr, Extent { iova, len, access }) = (start.expose_provenance(), extent);
        self.check(addr as u64, extent)?;
        if iova != addr as u64 && self.context().quirks().contains(Quirks::IGNORES_IOVA) {
            return Err(Error::unsupported(
                "registering memory at another address than its own",
            ));
        }
        let source = match may_be_heap {
            true => Source::Heap(addr),
            false => Source::Virtual(addr),
        };
        let mark = source.mark(extent)?;
        let request = RegMr {
            start: addr as u64,
            length: len as u64,
            hca_va: iova,
            pd_handle: self.handle(),
            access_flags: access.bits(),
            ..RegMr::default()
        };
        let context = self.context();
        let mut registered = None;
        context.provider().reg_mr(&mut |data| {
            // SAFETY: the caller's promise.
            let made = unsafe { command::reg_mr(context.channel(), &request, data) };
            registered = Some(made.map_err(|error| explain(error, addr, extent))?);
            Ok(())
        })?;
        let registered = registered.ok_or_else(Error::not_submitted)?;
        Ok(Mr::new(self, registered, source, extent, mark))
    }

    /// Registers the whole address space, present and future, for on-demand paging. Any pointer is
    /// then an address under the one key.
    ///
    /// # Safety
    /// As for [`reg_mr_raw`](Self::reg_mr_raw), for all of the process's memory.
    pub unsafe fn reg_mr_raw_implicit(&self, access: Access) -> Result<Mr> {
        // SAFETY: the caller's promise.
        unsafe { self.reg_mr_raw(ptr::null(), usize::MAX, access | Access::ON_DEMAND) }
    }

    /// Registers `len` bytes of a dma-buf from `offset`, which work requests then address from
    /// `iova`. Both must have the same offset within a page.
    #[doc(alias = "ibv_reg_dmabuf_mr")]
    pub fn reg_dmabuf_mr(
        &self,
        dmabuf: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<Mr> {
        let extent = Extent { iova, len, access };
        self.check(offset, extent)?;
        let part = self.part(offset, extent);
        let registered = command::reg_dmabuf_mr(self.context().channel(), dmabuf, part, iova)?;
        Ok(Mr::new(self, registered, Source::DmaBuf, extent, None))
    }

    /// Registers `len` bytes of device memory from `offset`, which work requests then address from
    /// zero.
    #[doc(alias = "ibv_reg_dm_mr")]
    pub fn reg_dm_mr(
        &self,
        memory: &DeviceMemory,
        offset: usize,
        len: usize,
        access: Access,
    ) -> Result<Mr> {
        if memory.context() != self.context() {
            return Err(invalid(
                "device memory can only be registered on its own context",
            ));
        }
        bounds::span(offset, len, memory.len())?;
        let extent = Extent {
            iova: 0,
            len,
            access: access | Access::ZERO_BASED,
        };
        self.check(0, extent)?;
        let part = self.part(offset as u64, extent);
        let registered = command::reg_dm_mr(self.context().channel(), memory.handle(), part)?;
        let source = Source::Device {
            _memory: memory.clone(),
        };
        Ok(Mr::new(self, registered, source, extent, None))
    }

    fn part(&self, offset: u64, extent: Extent) -> command::Extent {
        command::Extent {
            pd_handle: self.handle(),
            offset,
            length: extent.len as u64,
            access: AccessFlags::from_bits_retain(extent.access.bits()),
        }
    }

    /// Refuses, by name, what the kernel would refuse with a bare errno.
    fn check(&self, start: u64, Extent { iova, len, access }: Extent) -> Result<()> {
        let attributes = self.context().attributes();
        let writes = Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        if access.intersects(writes) && !access.contains(Access::LOCAL_WRITE) {
            return Err(invalid(
                "remote write and atomic rights need LOCAL_WRITE too",
            ));
        }
        if !(start ^ iova).is_multiple_of(crate::sys::page_size() as u64) {
            return Err(invalid(format!(
                "the iova {iova:#x} must have the same offset within a page as {start:#x}"
            )));
        }
        if access.contains(Access::ON_DEMAND) {
            let lacks = |what| Err(Error::unsupported(what).with_errno(libc::EOPNOTSUPP));
            return match (attributes.odp(), (start, len) == (0, usize::MAX)) {
                (odp, _) if !odp.explicit() => lacks("on-demand paging"),
                (odp, true) if !odp.implicit() => lacks("implicit on-demand paging"),
                _ => Ok(()),
            };
        }
        Error::check_limit(
            "the size of a memory region",
            len as u64,
            attributes.max_mr_size(),
        )
        .map_err(|error| error.with_errno(libc::EINVAL))
    }
}

fn explain(error: Error, addr: usize, Extent { len, access, .. }: Extent) -> Error {
    match error.raw_os_error() {
        Some(libc::EFAULT) => {
            let state = if access.contains(Access::LOCAL_WRITE) {
                "writable"
            } else {
                "readable"
            };
            error.with_advice(format_args!(
                "all {len} bytes at {addr:#x} must be mapped and {state}"
            ))
        }
        Some(libc::EINVAL) if len == 0 => error.with_advice("the range is empty"),
        _ if access.contains(Access::ON_DEMAND) => error,
        _ => memlock::explain(
            error,
            bounds::pages(addr, len).map_or(len, |pages| pages.len()),
        ),
    }
}
