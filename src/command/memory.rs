//! Commands on protection domains, memory regions and windows, and device memory.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use uverbs_abi::ioctl::Request;
use uverbs_abi::ioctl::method::{advise_mr, alloc_dm, query_mr, reg_dm_mr, reg_dmabuf_mr};
use uverbs_abi::verbs::{AccessFlags, Advice, AdviseFlags, AllocMw, AllocPd, MwType};
use uverbs_abi::verbs::{RegMr, ReregMr, ReregMrResp, Sge};
use uverbs_providers::{Attribute, DriverData};

use super::handle::Kind;
use super::{Handle, create, created, run, run_with, write};
use crate::Result;
use crate::sys::Channel;

/// A new memory region.
#[derive(Debug)]
pub(crate) struct Registered {
    pub handle: Handle,
    pub lkey: u32,
    pub rkey: u32,
}

/// The part of a dma-buf or of device memory to register, and how.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub pd_handle: u32,
    pub offset: u64,
    pub length: u64,
    pub access: AccessFlags,
}

pub(crate) fn alloc_pd(channel: &Arc<Channel>, data: DriverData<'_>) -> Result<Handle> {
    let response = write(
        channel,
        "allocate a protection domain",
        &AllocPd::default(),
        data,
    )?;
    Ok(Handle::new(channel, Kind::Pd, response.pd_handle))
}

/// # Safety
///
/// The device may use the range as the access flags allow, until the handle has been destroyed.
pub(crate) unsafe fn reg_mr(
    channel: &Arc<Channel>,
    command: &RegMr,
    data: DriverData<'_>,
) -> Result<Registered> {
    let response = write(channel, "register memory", command, data)?;
    Ok(Registered {
        handle: Handle::new(channel, Kind::Mr, response.mr_handle),
        lkey: response.lkey,
        rkey: response.rkey,
    })
}

/// # Safety
///
/// As for [`reg_mr`], with the range and the rights that the region has afterwards.
pub(crate) unsafe fn rereg_mr(channel: &Channel, command: &ReregMr) -> Result<ReregMrResp> {
    write(
        channel,
        "change the memory region",
        command,
        DriverData::default(),
    )
}

pub(crate) fn reg_dmabuf_mr(
    channel: &Arc<Channel>,
    dmabuf: BorrowedFd<'_>,
    extent: Extent,
    iova: u64,
) -> Result<Registered> {
    let (mut lkey, mut rkey) = (0, 0);
    let mut request = Request::new(reg_dmabuf_mr::ID);
    request
        .handle(reg_dmabuf_mr::PD_HANDLE, extent.pd_handle)
        .value(reg_dmabuf_mr::OFFSET, extent.offset)
        .value(reg_dmabuf_mr::LENGTH, extent.length)
        .value(reg_dmabuf_mr::IOVA, iova)
        .value(reg_dmabuf_mr::FD, dmabuf.as_raw_fd())
        .value(reg_dmabuf_mr::ACCESS_FLAGS, extent.access.bits())
        .output(reg_dmabuf_mr::RESP_LKEY, &mut lkey)
        .output(reg_dmabuf_mr::RESP_RKEY, &mut rkey);
    let id = create(
        channel,
        "register a dma-buf",
        &mut request,
        reg_dmabuf_mr::HANDLE,
    )?;
    let handle = Handle::new(channel, Kind::Mr, id);
    Ok(Registered { handle, lkey, rkey })
}

pub(crate) fn advise_mr(
    channel: &Channel,
    pd_handle: u32,
    advice: Advice,
    flags: AdviseFlags,
    ranges: &[Sge],
) -> Result<()> {
    let mut request = Request::new(advise_mr::ID);
    request
        .handle(advise_mr::PD_HANDLE, pd_handle)
        .constant(advise_mr::ADVICE, advice.raw())
        .value(advise_mr::FLAGS, flags.bits())
        .input(advise_mr::SGE_LIST, ranges);
    run(channel, "prefetch on-demand memory", &mut request)
}

/// Returns the window and its first remote key.
pub(crate) fn alloc_mw(
    channel: &Arc<Channel>,
    pd_handle: u32,
    kind: MwType,
    data: DriverData<'_>,
) -> Result<(Handle, u32)> {
    let command = AllocMw {
        pd_handle,
        mw_type: kind.raw(),
        ..AllocMw::default()
    };
    let response = write(channel, "allocate a memory window", &command, data)?;
    Ok((
        Handle::new(channel, Kind::Mw, response.mw_handle),
        response.rkey,
    ))
}

pub(crate) fn alloc_dm(
    channel: &Arc<Channel>,
    length: u64,
    log_alignment: u32,
    attributes: &mut [Attribute<'_>],
) -> Result<Handle> {
    let mut request = Request::new(alloc_dm::ID);
    request
        .create(alloc_dm::HANDLE)
        .value(alloc_dm::LENGTH, length)
        .value(alloc_dm::ALIGNMENT, log_alignment);
    run_with(channel, "allocate device memory", &mut request, attributes)?;
    Ok(Handle::new(
        channel,
        Kind::Dm,
        created(&request, alloc_dm::HANDLE)?,
    ))
}

/// The kernel demands [`AccessFlags::ZERO_BASED`].
pub(crate) fn reg_dm_mr(
    channel: &Arc<Channel>,
    dm_handle: u32,
    extent: Extent,
) -> Result<Registered> {
    let (mut lkey, mut rkey) = (0, 0);
    let mut request = Request::new(reg_dm_mr::ID);
    request
        .handle(reg_dm_mr::PD_HANDLE, extent.pd_handle)
        .handle(reg_dm_mr::DM_HANDLE, dm_handle)
        .value(reg_dm_mr::OFFSET, extent.offset)
        .value(reg_dm_mr::LENGTH, extent.length)
        .value(reg_dm_mr::ACCESS_FLAGS, extent.access.bits())
        .output(reg_dm_mr::RESP_LKEY, &mut lkey)
        .output(reg_dm_mr::RESP_RKEY, &mut rkey);
    let id = create(
        channel,
        "register device memory",
        &mut request,
        reg_dm_mr::HANDLE,
    )?;
    let handle = Handle::new(channel, Kind::Mr, id);
    Ok(Registered { handle, lkey, rkey })
}

/// Takes charge of a domain that exists.
pub(crate) fn import_pd(channel: &Arc<Channel>, handle: u32) -> Handle {
    Handle::new(channel, Kind::Pd, handle)
}

/// Takes charge of device memory that exists.
pub(crate) fn import_dm(channel: &Arc<Channel>, handle: u32) -> Handle {
    Handle::new(channel, Kind::Dm, handle)
}

/// Takes charge of a region that exists, and tells its length.
pub(crate) fn import_mr(channel: &Arc<Channel>, handle: u32) -> Result<(Registered, u64)> {
    let (mut lkey, mut rkey, mut len) = (0, 0, 0);
    let mut request = Request::new(query_mr::ID);
    request
        .handle(query_mr::HANDLE, handle)
        .output(query_mr::RESP_LKEY, &mut lkey)
        .output(query_mr::RESP_RKEY, &mut rkey)
        .output(query_mr::RESP_LENGTH, &mut len);
    run(channel, "import the memory region", &mut request)?;
    let handle = Handle::new(channel, Kind::Mr, handle);
    Ok((Registered { handle, lkey, rkey }, len))
}
