//! An open device: what the kernel granted, and what all of its queues draw on.

use std::sync::Arc;

use uverbs_abi::ioctl::method::query_context;
use uverbs_abi::mlx5::ABI_VERSION;
use uverbs_abi::mlx5::command::{
    AllocContext, AllocContextResponse, AllocPdResponse, ContextFeatures, LibraryCaps,
    NO_USER_INDEX,
};
use uverbs_abi::mlx5::ioctl::{self, CREATE_CQ_UAR_INDEX, dm};
use uverbs_abi::mlx5::mmap::Command;
use zerocopy::IntoBytes;

use super::clock::ClockPages;
use super::geometry::Limits;
use super::lender::Lender;
use super::plan::Plan;
use super::queues::ProtectionDomain;
use super::record::RecordPool;
use super::uar::Uars;
use super::{check, cq, exchange};
use crate::{
    Adapter, Attribute, CqRequest, DeviceMemory, Domain, Error, Extensions, Host, NewCq,
    OpenRequest, Protection, Result, Submit, SubmitCq, ThreadDomain,
};

/// What a context's domains and queues share.
#[derive(Debug)]
pub(super) struct Context {
    pub(super) host: Arc<dyn Host>,
    pub(super) limits: Limits,
    pub(super) features: ContextFeatures,
    /// The `uidx` of new QPs. CQEs of version 1, which an imported context may have, need one.
    pub(super) user_index: u32,
    pub(super) null_key: u32,
    pub(super) records: RecordPool,
    pub(super) uars: Uars,
}

/// An open mlx5 device.
#[derive(Debug)]
pub struct Device {
    pub(super) context: Arc<Context>,
    pub(super) clock: ClockPages,
}

pub(super) fn open(
    request: &OpenRequest,
    host: Arc<dyn Host>,
    submit: Submit<'_, ()>,
) -> Result<Box<dyn Adapter>> {
    if request.abi_version > ABI_VERSION {
        return Err(Error::Unsupported("this version of mlx5_ib's interface"));
    }
    let plan = Plan::from_environment(host.page_size())?;
    let command = AllocContext {
        total_num_bfregs: plan.registers,
        num_low_latency_bfregs: plan.dedicated,
        max_cqe_version: 0,
        lib_caps: LibraryCaps::UAR_4K | LibraryCaps::DYNAMIC_UAR,
        ..AllocContext::default()
    };
    let ((), response): (_, AllocContextResponse) = exchange(&command, submit)?;
    check("the CQE version", response.cqe_version, |version| {
        version == 0
    })?;
    Device::boxed(request, host, &response)
}

pub(super) fn import(
    request: &OpenRequest,
    host: Arc<dyn Host>,
) -> Result<(Box<dyn Adapter>, u32)> {
    let (mut vectors, mut response) = (0_u32, AllocContextResponse::default());
    host.call(
        query_context::ID.object,
        query_context::ID.method,
        &mut [
            Attribute::Output(query_context::NUM_COMP_VECTORS.0, vectors.as_mut_bytes()),
            Attribute::Output(ioctl::context::QUERY_RESPONSE, response.as_mut_bytes()),
        ],
    )?;
    if response.tot_bfregs != 0 {
        return Err(Error::Invalid("a context with static UARs can't be shared"));
    }
    Ok((Device::boxed(request, host, &response)?, vectors))
}

impl Device {
    fn boxed(
        request: &OpenRequest,
        host: Arc<dyn Host>,
        response: &AllocContextResponse,
    ) -> Result<Box<dyn Adapter>> {
        let plan = Plan::from_environment(host.page_size())?;
        let context = Context {
            limits: Limits::new(response),
            features: response.comp_mask,
            user_index: if response.cqe_version == 0 {
                NO_USER_INDEX
            } else {
                0
            },
            null_key: response.dump_fill_mkey,
            records: RecordPool::new(response.cache_line_size),
            uars: Uars::new(&*host, response, plan, request.single_threaded)?,
            host,
        };
        Ok(Box::new(Self {
            context: Arc::new(context),
            clock: ClockPages::new(response),
        }))
    }

    /// Maps `len` bytes of device memory, where the kernel has said that they are.
    pub(super) fn map_dm(&self, len: usize, start: u64, page_index: u16) -> Result<DeviceMemory> {
        let host = &self.context.host;
        let page_size = host.page_size();
        let mapped_len = len
            .checked_next_multiple_of(page_size)
            .ok_or(Error::Invalid("no adapter has this much device memory"))?;
        let within_page = |start| start as usize % page_size;
        check("the start of device memory", start, |start| {
            within_page(start).is_multiple_of(dm::ACCESS_SIZE)
                && within_page(start) <= mapped_len - len
        })?;
        let mmap_offset = Command::DeviceMemory.offset(page_index, page_size);
        Ok(DeviceMemory {
            pages: host.map(mmap_offset, mapped_len, Protection::ReadWrite)?,
            offset: within_page(start),
            start,
        })
    }
}

impl Adapter for Device {
    fn alloc_pd(&self, submit: Submit<'_, u32>) -> Result<Box<dyn Domain>> {
        let (_, response): (_, AllocPdResponse) = exchange(&(), submit)?;
        Ok(Box::new(ProtectionDomain {
            context: Arc::clone(&self.context),
            number: response.pdn,
            lender: Lender::default(),
        }))
    }

    fn create_cq(&self, request: &CqRequest, submit: SubmitCq<'_>) -> Result<NewCq> {
        cq::create(&self.context, Lender::default(), request, submit)
    }

    fn alloc_td(&self) -> Result<Option<ThreadDomain>> {
        let register = self.context.uars.for_thread(&*self.context.host)?;
        Ok(register.map(|register| ThreadDomain(register)))
    }

    /// The command's own field has 16 bits. Kernels before 6.11 have no other way.
    fn create_cq_attribute(&self) -> Option<(u16, u32)> {
        let id = self.context.uars.cq.uar_id?;
        (id > u16::MAX.into()).then_some((CREATE_CQ_UAR_INDEX, id))
    }

    fn alloc_dm(
        &self,
        len: usize,
        submit: &mut dyn FnMut(&mut [Attribute<'_>]) -> Result<()>,
    ) -> Result<DeviceMemory> {
        let (mut start, mut page_index) = (0_u64, 0_u16);
        submit(&mut [
            Attribute::Output(dm::ALLOC_START_OFFSET, start.as_mut_bytes()),
            Attribute::Output(dm::ALLOC_PAGE_INDEX, page_index.as_mut_bytes()),
        ])?;
        self.map_dm(len, start, page_index)
    }

    fn extensions(&self) -> Result<&dyn Extensions> {
        Ok(self)
    }

    fn read_clock(&self) -> Result<u64> {
        self.cycles()
    }
}
