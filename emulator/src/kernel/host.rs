//! The process as the host of a device: pinning its pages, and making regions of them.

#![allow(unsafe_code)]

use std::os::fd::RawFd;
use std::sync::Arc;

use uverbs_abi::verbs::{AccessFlags, Advice, Sge};

use super::bus::Bus;
use super::memlock::{Charge, Memlock};
use crate::memory::{
    Backing, Extent, KeyEntry, Keys, Mapping, PageTable, Pinned, Region, Resident, Validity,
    pages_of,
};
use crate::{Config, Errno, Result};

/// What keeps a contiguous region's memory in place.
#[derive(Debug)]
enum Source {
    Pinned { _charge: Charge, writable: bool },
    DeviceMemory { _pages: Mapping },
    DmaBuf { _pages: Mapping },
}

/// Whether these rights make Linux pin pages for writing.
fn is_writable(access: AccessFlags) -> bool {
    use AccessFlags as A;
    access.intersects(A::LOCAL_WRITE | A::REMOTE_WRITE | A::REMOTE_ATOMIC | A::MW_BIND)
}

impl Region {
    /// A region from `extent.start` bytes after the address `base`.
    fn within(pd: u32, access: AccessFlags, extent: Extent, base: u64, source: Source) -> Self {
        let start = base + extent.start;
        Self {
            pd,
            access,
            extent: Extent { start, ..extent },
            backing: Backing::Contiguous(Box::new(source)),
            validity: Validity::Valid,
        }
    }

    /// The caller has checked that `extent` lies inside `pages`.
    pub(crate) fn of_device(pd: u32, access: AccessFlags, extent: Extent, pages: Mapping) -> Self {
        let base = pages.address();
        let source = Source::DeviceMemory { _pages: pages };
        Self::within(pd, access, extent, base, source)
    }

    fn source(&self) -> Option<&Source> {
        match &self.backing {
            Backing::Contiguous(keeper) | Backing::Resident(_, keeper) => keeper.downcast_ref(),
            _ => None,
        }
    }

    /// Has a pinned region copied directly, if all of it lies in `memory`.
    pub(crate) fn make_resident(&mut self, memory: Resident) {
        let Extent { start, length, .. } = self.extent;
        self.backing = match std::mem::replace(&mut self.backing, Backing::Null) {
            Backing::Contiguous(keeper) if memory.locate(start, length as usize).is_ok() => {
                Backing::Resident(memory, keeper)
            }
            other => other,
        };
    }

    pub(crate) fn is_device_memory(&self) -> bool {
        matches!(self.source(), Some(Source::DeviceMemory { .. }))
    }

    /// Changes the domain and the rights, as far as the pages behind the region allow.
    pub(crate) fn amend(&mut self, pd: u32, access: AccessFlags) -> Result<()> {
        let writable = match self.source() {
            Some(Source::Pinned { writable, .. }) => *writable,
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

/// The memory of the process.
#[derive(Debug)]
pub(crate) struct Host {
    pub bus: Arc<Bus>,
    /// The key whose writes are discarded, on an adapter that has one.
    pub null_key: Option<u32>,
    memlock: Memlock,
}

impl Host {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            bus: Arc::new(Bus::new(config.confinement.clone())?),
            null_key: None,
            memlock: Memlock::new(config.memlock),
        })
    }

    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.memlock.pinned()
    }

    /// Pins a ring or a page of records that a command named.
    pub(crate) fn pin(&self, address: u64, length: usize) -> Result<Pinned> {
        if !address.is_multiple_of(align_of::<u32>() as u64) {
            return Err(Errno::INVAL);
        }
        let charge = self.charge(address, length as u64, true)?;
        // SAFETY: it is aligned, and the caller of `File::ioctl` keeps it mapped while its queue lives.
        Ok(unsafe { Pinned::new(address, length, charge) })
    }

    /// Makes the checks of pinning, and counts the pages.
    fn charge(&self, address: u64, length: u64, writable: bool) -> Result<Charge> {
        let pages = pages_of(address, length).ok_or(Errno::INVAL)?;
        if length == 0 {
            return Err(Errno::INVAL);
        }
        let charge = self.memlock.charge(pages.end - pages.start)?;
        self.bus.admit(address, length)?;
        self.bus.probe(pages, writable)?;
        Ok(charge)
    }

    /// A region of the process's memory, pinned or on demand as `access` says.
    pub(crate) fn region(&self, pd: u32, access: AccessFlags, extent: Extent) -> Result<Region> {
        if !access.contains(AccessFlags::ON_DEMAND) {
            let writable = is_writable(access);
            let _charge = self.charge(extent.start, extent.length, writable)?;
            let source = Source::Pinned { _charge, writable };
            return Ok(Region::within(pd, access, extent, 0, source));
        }
        let is_valid = match (extent.start, extent.length) {
            (0, u64::MAX) => extent.iova == 0,
            (start, length) => !pages_of(start, length).ok_or(Errno::OVERFLOW)?.is_empty(),
        };
        let region = Region {
            pd,
            access,
            extent,
            backing: Backing::OnDemand(PageTable::default()),
            validity: Validity::Valid,
        };
        is_valid.then_some(region).ok_or(Errno::INVAL)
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
        let source = Source::DmaBuf { _pages: pages };
        Ok(Region::within(pd, access, extent, base, source))
    }

    /// Maps the pages of `range` for the device, so that traffic won't fault on them.
    pub(crate) fn prefetch(
        &self,
        keys: &mut Keys,
        pd: u32,
        advice: Advice,
        range: Sge,
    ) -> Result<()> {
        let length = range.length.into();
        let region = prefetchable(keys, pd, advice, range.lkey)?;
        let start = region.extent.translate(range.addr, length);
        let write = advice != Advice::Prefetch && is_writable(region.access);
        let pages = pages_of(start.ok_or(Errno::FAULT)?, length).ok_or(Errno::FAULT)?;
        let Backing::OnDemand(table) = &mut region.backing else {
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

/// Finds what `advise_mr` may prefetch from, with the errors of `mlx5_ib`.
pub(crate) fn prefetchable(
    keys: &mut Keys,
    pd: u32,
    advice: Advice,
    lkey: u32,
) -> Result<&mut Region> {
    let region = match keys.get(lkey).ok_or(Errno::NOENT)? {
        KeyEntry::Region(region) => region,
        KeyEntry::Window(_) => return Err(Errno::INVAL),
    };
    let is_dma_buf = matches!(region.source(), Some(Source::DmaBuf { .. }));
    if !is_dma_buf && !matches!(region.backing, Backing::OnDemand(_)) {
        return Err(Errno::NOENT);
    }
    if region.pd != pd || (advice == Advice::PrefetchWrite && !is_writable(region.access)) {
        return Err(Errno::PERM);
    }
    Ok(region)
}
