//! Memory regions: what they can be made of, and the checks of making and changing one.

use std::os::fd::RawFd;

use uverbs_abi::verbs::{AccessFlags, Advice, Sge};

use super::keys::Entry;
use super::memlock::Charge;
use super::paging::PageTable;
use super::{Mapping, Memory, pages_of};
use crate::{Errno, Result};

/// What lies behind a region.
#[derive(Debug)]
pub(super) enum Backing {
    Pinned { _charge: Charge, writable: bool },
    OnDemand(PageTable),
    DeviceMemory { _pages: Mapping },
    DmaBuf { _pages: Mapping },
}

/// Where a region lies, for the process and for the device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// An address, or an offset into device memory or a dma-buf.
    pub start: u64,
    pub length: u64,
    pub iova: u64,
}

impl Extent {
    /// The start of the `length` bytes at `iova`, if they lie inside.
    pub(super) fn translate(self, iova: u64, length: u64) -> Option<u64> {
        let offset = iova.checked_sub(self.iova)?;
        (offset.checked_add(length)? <= self.length).then(|| self.start + offset)
    }

    fn is_everything(self) -> bool {
        (self.start, self.length) == (0, u64::MAX)
    }
}

#[derive(Debug)]
pub(crate) struct Region {
    pub(super) pd: u32,
    pub(super) access: AccessFlags,
    pub(super) extent: Extent,
    pub(super) backing: Backing,
}

/// Whether these rights make Linux pin pages for writing.
fn is_writable(access: AccessFlags) -> bool {
    use AccessFlags as A;
    access.intersects(A::LOCAL_WRITE | A::REMOTE_WRITE | A::REMOTE_ATOMIC | A::MW_BIND)
}

impl Region {
    /// A region over pages that the device holds, from `extent.start` bytes into them.
    fn within(pd: u32, access: AccessFlags, extent: Extent, base: u64, backing: Backing) -> Self {
        let start = base + extent.start;
        Self {
            pd,
            access,
            extent: Extent { start, ..extent },
            backing,
        }
    }

    /// The caller has checked that `extent` lies inside `pages`.
    pub(crate) fn of_device(pd: u32, access: AccessFlags, extent: Extent, pages: Mapping) -> Self {
        let base = pages.address();
        let backing = Backing::DeviceMemory { _pages: pages };
        Self::within(pd, access, extent, base, backing)
    }

    pub(crate) fn pd(&self) -> u32 {
        self.pd
    }

    pub(crate) fn access(&self) -> AccessFlags {
        self.access
    }

    pub(crate) fn is_device_memory(&self) -> bool {
        matches!(self.backing, Backing::DeviceMemory { .. })
    }

    /// Changes the domain and the rights, as far as the pages behind the region allow.
    pub(crate) fn amend(&mut self, pd: u32, access: AccessFlags) -> Result<()> {
        let writable = match self.backing {
            Backing::Pinned { writable, .. } => writable,
            _ => is_writable(self.access),
        };
        if is_writable(access) && !writable {
            return Err(Errno::ACCESS);
        }
        if (access ^ self.access).contains(AccessFlags::ON_DEMAND) {
            return Err(Errno::OPNOTSUPP);
        }
        (self.pd, self.access) = (pd, access);
        Ok(())
    }
}

impl Memory {
    /// A region of the process's memory, pinned or on demand as `access` says.
    pub(crate) fn host_region(
        &self,
        pd: u32,
        access: AccessFlags,
        extent: Extent,
    ) -> Result<Region> {
        let backing = if !access.contains(AccessFlags::ON_DEMAND) {
            let writable = is_writable(access);
            let _charge = self.charge(extent.start, extent.length, writable)?;
            Backing::Pinned { _charge, writable }
        } else if extent.is_everything() {
            (extent.iova == 0).then_some(()).ok_or(Errno::INVAL)?;
            Backing::OnDemand(PageTable::default())
        } else {
            let pages = pages_of(extent.start, extent.length).ok_or(Errno::OVERFLOW)?;
            (!pages.is_empty()).then_some(()).ok_or(Errno::INVAL)?;
            Backing::OnDemand(PageTable::default())
        };
        Ok(Region::within(pd, access, extent, 0, backing))
    }

    /// A region of a dma-buf, for which any file that can be mapped stands in.
    pub(crate) fn dma_buf_region(
        &self,
        pd: u32,
        access: AccessFlags,
        extent: Extent,
        fd: RawFd,
    ) -> Result<Region> {
        if self.bus.is_confined() {
            return Err(Errno::BADF);
        }
        let pages = Mapping::of_file(fd, is_writable(access))?;
        let end = extent.start.checked_add(extent.length);
        if extent.length == 0 || end.is_none_or(|end| end > pages.size() as u64) {
            return Err(Errno::INVAL);
        }
        let base = pages.address();
        let backing = Backing::DmaBuf { _pages: pages };
        Ok(Region::within(pd, access, extent, base, backing))
    }

    /// Finds what `advise_mr` may prefetch from, with the errors of `mlx5_ib`.
    pub(crate) fn prefetchable(
        &mut self,
        pd: u32,
        advice: Advice,
        lkey: u32,
    ) -> Result<&mut Region> {
        let region = match self.keys.get(lkey).ok_or(Errno::NOENT)? {
            Entry::Region(region) => region,
            Entry::Window(_) => return Err(Errno::INVAL),
        };
        if !matches!(
            region.backing,
            Backing::OnDemand(_) | Backing::DmaBuf { .. }
        ) {
            return Err(Errno::NOENT);
        }
        if region.pd != pd || (advice == Advice::PrefetchWrite && !is_writable(region.access)) {
            return Err(Errno::PERM);
        }
        Ok(region)
    }

    /// Maps the pages of `range` for the device, so that traffic won't fault on them.
    pub(crate) fn prefetch(&mut self, pd: u32, advice: Advice, range: Sge) -> Result<()> {
        let length = range.length.into();
        let region = self.prefetchable(pd, advice, range.lkey)?;
        let start = region.extent.translate(range.addr, length);
        let write = advice != Advice::Prefetch && is_writable(region.access);
        let pages = pages_of(start.ok_or(Errno::FAULT)?, length).ok_or(Errno::FAULT)?;
        let Some(Entry::Region(Region {
            backing: Backing::OnDemand(table),
            ..
        })) = self.keys.get(range.lkey)
        else {
            return Ok(());
        };
        self.bus.admit(pages.start, pages.end - pages.start)?;
        self.bus.residency(pages, |page, resident| {
            if resident || advice != Advice::PrefetchNoFault {
                table.map_page(page, write);
            }
        })
    }
}
