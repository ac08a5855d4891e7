//! Protection domains, memory regions and memory windows.

use rustix::param::page_size;
use uverbs_abi::ioctl::AttrId;
use uverbs_abi::ioctl::method::{advise_mr, reg_dm_mr, reg_dmabuf_mr};
use uverbs_abi::verbs::{
    AccessFlags, Advice, AdviseFlags, AllocMw, AllocMwResp, AllocPd, AllocPdResp, MwType, RegMr,
    RegMrResp, ReregFlags, ReregMr, ReregMrResp, Sge,
};
use zerocopy::FromBytes;

use super::arguments::Command;
use super::handles::{Found, Object};
use crate::kernel::host::prefetchable;
use crate::kernel::model::Features;
use crate::memory::{Extent, KeyEntry, Region, Window};
use crate::{Errno, Result};

/// The rights that a peer can be given, with the local one that they need.
const DATA_RIGHTS: AccessFlags = AccessFlags::LOCAL_WRITE
    .union(AccessFlags::REMOTE_WRITE)
    .union(AccessFlags::REMOTE_READ)
    .union(AccessFlags::REMOTE_ATOMIC);

/// An adapter translates whole pages, so both addresses must lie alike within theirs.
fn extent(start: u64, length: u64, iova: u64) -> Result<Extent> {
    match (start ^ iova).is_multiple_of(page_size() as u64) {
        true => Ok(Extent {
            start,
            length,
            iova,
        }),
        false => Err(Errno::INVAL),
    }
}

impl Command<'_> {
    pub(super) fn alloc_pd(&mut self, _: AllocPd) -> Result<AllocPdResp> {
        let number = self.hca.front.pd_numbers.peek()?;
        self.session.driver()?.alloc_pd(number, &mut self.data)?;
        self.hca.front.pd_numbers.take(number);
        let pd_handle = self.create(Object::Pd(number), Vec::new());
        Ok(AllocPdResp { pd_handle })
    }

    pub(super) fn pd(&self, id: AttrId) -> Result<Found> {
        self.session.handles.pd(self.handle(id)?)
    }

    /// Checks the rights of a region, of which those in `allowed` make sense for its kind.
    fn access(&self, bits: u32, allowed: AccessFlags) -> Result<AccessFlags> {
        use AccessFlags as A;
        let access = A::from_bits_retain(bits);
        let peer_writes = access.intersects(A::REMOTE_WRITE | A::REMOTE_ATOMIC);
        if !allowed.contains(access) || (peer_writes && !access.contains(A::LOCAL_WRITE)) {
            return Err(Errno::INVAL);
        }
        if access.contains(A::ON_DEMAND) {
            self.require(Features::ON_DEMAND_PAGING)?;
        }
        let has_rights = self.hca.front.config.dialect().rights.contains(access);
        if !has_rights || access.intersects(A::FLUSH_GLOBAL | A::FLUSH_PERSISTENT) {
            return Err(Errno::OPNOTSUPP);
        }
        Ok(access)
    }

    fn host_access(&self, bits: u32) -> Result<AccessFlags> {
        self.access(bits, AccessFlags::all() | AccessFlags::OPTIONAL_RANGE)
    }

    /// Makes a region of the process's memory, and returns its key.
    fn register(&mut self, pd: u32, access: AccessFlags, extent: Extent) -> Result<u32> {
        let on_demand = access.contains(AccessFlags::ON_DEMAND);
        if !on_demand && extent.length > self.hca.front.config.limits.max_mr_size {
            return Err(Errno::INVAL);
        }
        let region = self.hca.front.host.region(pd, access, extent)?;
        self.hca.memory.keys.insert(KeyEntry::Region(region))
    }

    pub(super) fn reg_mr(&mut self, request: RegMr) -> Result<RegMrResp> {
        let extent = extent(request.start, request.length, request.hca_va)?;
        let access = self.host_access(request.access_flags)?;
        let pd = self.session.handles.pd(request.pd_handle)?;
        self.session.driver()?.reg_mr(&mut self.data)?;
        let key = self.register(pd.number, access, extent)?;
        Ok(RegMrResp {
            mr_handle: self.create(Object::Region(key), vec![pd.handle]),
            lkey: key,
            rkey: key,
        })
    }

    /// Keeps the key unless the memory changes. A failure leaves the region as it was.
    pub(super) fn rereg_mr(&mut self, request: ReregMr) -> Result<ReregMrResp> {
        self.require(Features::REREGISTRATION)?;
        let changes = ReregFlags::from_bits(request.flags).ok_or(Errno::OPNOTSUPP)?;
        let moved = changes.contains(ReregFlags::TRANSLATION);
        let extent = moved.then(|| extent(request.start, request.length, request.hca_va));
        let extent = extent.transpose()?;
        let mut key = self.session.handles.region(request.mr_handle)?.number;
        let region = self.hca.memory.keys.region(key).ok_or(Errno::NOENT)?;
        if changes.is_empty() || region.is_device_memory() {
            return Err(Errno::INVAL);
        }
        let (mut pd, mut access, mut parent) = (region.pd, region.access, None);
        if changes.contains(ReregFlags::ACCESS) {
            access = self.host_access(request.access_flags)?;
        }
        if changes.contains(ReregFlags::PD) {
            pd = self.session.handles.pd(request.pd_handle)?.number;
            parent = Some(request.pd_handle);
        }
        if let Some(extent) = extent {
            let former = std::mem::replace(&mut key, self.register(pd, access, extent)?);
            self.hca.memory.keys.remove(former);
        } else if let Some(region) = self.hca.memory.keys.region(key) {
            region.amend(pd, access)?;
        }
        self.session
            .handles
            .replace(request.mr_handle, Object::Region(key), parent);
        Ok(ReregMrResp {
            lkey: key,
            rkey: key,
        })
    }

    /// Ends a method that makes a region: `ids` are those of its handle, lkey and rkey.
    fn create_region(&mut self, region: Region, parents: Vec<u32>, ids: [AttrId; 3]) -> Result<()> {
        let [handle, lkey, rkey] = ids;
        let key = self.hca.memory.keys.insert(KeyEntry::Region(region))?;
        self.create_as(handle, Object::Region(key), parents);
        self.output(lkey, &key)?;
        self.output(rkey, &key)
    }

    pub(super) fn reg_dmabuf_mr(&mut self) -> Result<()> {
        use reg_dmabuf_mr::*;
        let pd = self.pd(PD_HANDLE)?;
        self.require(Features::DMA_BUF)?;
        let extent = extent(
            self.number(OFFSET)?,
            self.number(LENGTH)?,
            self.number(IOVA)?,
        )?;
        let allowed = DATA_RIGHTS | AccessFlags::RELAXED_ORDERING;
        let access = self.access(self.number(ACCESS_FLAGS)?, allowed)?;
        let fd = self.number::<u32>(FD)?.cast_signed();
        let region = self
            .hca
            .front
            .host
            .dma_buf_region(pd.number, access, extent, fd)?;
        self.create_region(region, vec![pd.handle], [HANDLE, RESP_LKEY, RESP_RKEY])
    }

    pub(super) fn reg_dm_mr(&mut self) -> Result<()> {
        use reg_dm_mr::*;
        let (pd, dm) = (self.pd(PD_HANDLE)?, self.handle(DM_HANDLE)?);
        let Object::DeviceMemory(memory) = self.session.handles.get(dm)? else {
            return Err(Errno::INVAL);
        };
        let access = self.access(
            self.number(ACCESS_FLAGS)?,
            DATA_RIGHTS | AccessFlags::ZERO_BASED,
        )?;
        let (start, length): (u64, u64) = (self.number(OFFSET)?, self.number(LENGTH)?);
        let fits = start
            .checked_add(length)
            .is_some_and(|end| end <= memory.length);
        if !fits || !access.contains(AccessFlags::ZERO_BASED) {
            return Err(Errno::INVAL);
        }
        let extent = Extent {
            start,
            length,
            iova: 0,
        };
        let region = Region::of_device(pd.number, access, extent, memory.pages.clone());
        self.create_region(region, vec![pd.handle, dm], [HANDLE, RESP_LKEY, RESP_RKEY])
    }

    pub(super) fn advise_mr(&mut self) -> Result<()> {
        use advise_mr::{ADVICE, FLAGS, PD_HANDLE, SGE_LIST};
        let pd = self.pd(PD_HANDLE)?.number;
        self.require(Features::ON_DEMAND_PAGING)?;
        let flush = self
            .flags::<AdviseFlags>(FLAGS)?
            .contains(AdviseFlags::FLUSH);
        let list = self.bytes(SGE_LIST)?;
        let ranges = list.chunks(size_of::<Sge>()).map(Sge::read_from_bytes);
        let ranges: Vec<_> = ranges.collect::<Result<_, _>>().map_err(|_| Errno::INVAL)?;
        let advice = Advice::from_raw(self.number(ADVICE)?).ok_or(Errno::OPNOTSUPP)?;
        let (host, keys) = (&self.hca.front.host, &mut self.hca.memory.keys);
        if flush {
            return ranges
                .iter()
                .try_for_each(|&range| host.prefetch(keys, pd, advice, range));
        }
        for range in &ranges {
            prefetchable(keys, pd, advice, range.lkey)?;
        }
        for range in ranges {
            // Linux does this part in the background, where nobody hears of a failure.
            let _ = host.prefetch(keys, pd, advice, range);
        }
        Ok(())
    }

    pub(super) fn alloc_mw(&mut self, request: AllocMw) -> Result<AllocMwResp> {
        self.require(Features::WINDOWS)?;
        let pd = self.session.handles.pd(request.pd_handle)?;
        let kind = MwType::from_raw(request.mw_type).ok_or(Errno::INVAL)?;
        self.session.driver()?.alloc_mw(&mut self.data)?;
        let window = KeyEntry::Window(Window::new(pd.number, kind));
        let rkey = self.hca.memory.keys.insert(window)?;
        let mw_handle = self.create(Object::Window(rkey), vec![pd.handle]);
        Ok(AllocMwResp { mw_handle, rkey })
    }
}
