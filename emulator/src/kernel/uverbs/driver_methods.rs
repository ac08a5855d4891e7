//! The methods and attributes that drivers add to the common ones: `mlx5_ib` for UARs, device
//! memory and ports, and `efa` for regions.

use rustix::param::page_size;
use uverbs_abi::efa::command::query_mr;
use uverbs_abi::ioctl::method::{alloc_dm, destroy_mr, query_context};
use uverbs_abi::ioctl::{self, AttrId, AttrKind, AttrSpec, MethodId};
use uverbs_abi::mlx5::capability::{AtomicCapabilities, QueryCapabilities};
use uverbs_abi::mlx5::command::{AllocContextResponse, PortInfo};
use uverbs_abi::mlx5::ioctl::{context, devx, dm, pd, query_port, uar};

use super::arguments::Command;
use super::handles::{DeviceMemory, Object};
use crate::{Errno, Mapping, Result};

pub(super) const ALLOC_UAR: MethodId = MethodId {
    object: uar::OBJECT,
    method: uar::ALLOC,
};
pub(super) const FREE_UAR: MethodId = MethodId {
    object: uar::OBJECT,
    method: uar::DESTROY,
};
pub(super) const QUERY_PORT: MethodId = MethodId {
    object: query_port::OBJECT,
    method: query_port::METHOD,
};
pub(super) const QUERY_PD: MethodId = MethodId {
    object: ioctl::Object::Pd.raw(),
    method: pd::QUERY,
};
pub(super) const QUERY_DM: MethodId = MethodId {
    object: ioctl::Object::Dm.raw(),
    method: dm::QUERY,
};
pub(super) const RUN_FIRMWARE_COMMAND: MethodId = MethodId {
    object: devx::OBJECT,
    method: devx::OTHER,
};
pub(super) const QUERY_MR: MethodId = MethodId {
    object: destroy_mr::ID.object,
    method: query_mr::METHOD,
};
pub(super) const UAR_HANDLE: AttrId = AttrId(uar::DESTROY_HANDLE);

const fn attribute(id: u16, name: &'static str, kind: AttrKind, required: bool) -> AttrSpec {
    AttrSpec {
        id: AttrId(id),
        name,
        kind,
        required,
    }
}

/// The attributes that the driver declares for a method.
pub(super) fn attributes(method: MethodId) -> &'static [AttrSpec] {
    use AttrKind as Kind;
    const UAR_IN: &[AttrSpec] = &[
        attribute(
            uar::ALLOC_HANDLE,
            "HANDLE",
            Kind::NewHandle(uar::OBJECT),
            true,
        ),
        attribute(uar::ALLOC_TYPE, "TYPE", Kind::CONSTANT, true),
        attribute(
            uar::ALLOC_MMAP_OFFSET,
            "OFFSET",
            Kind::output::<u64>(),
            true,
        ),
        attribute(
            uar::ALLOC_MMAP_LENGTH,
            "LENGTH",
            Kind::output::<u32>(),
            true,
        ),
        attribute(uar::ALLOC_PAGE_ID, "PAGE_ID", Kind::output::<u32>(), true),
    ];
    const UAR_OUT: &[AttrSpec] = &[attribute(
        UAR_HANDLE.0,
        "HANDLE",
        Kind::Handle(uar::OBJECT),
        true,
    )];
    const DEVICE_MEMORY: &[AttrSpec] = &[
        attribute(dm::ALLOC_START_OFFSET, "START", Kind::output::<u64>(), true),
        attribute(dm::ALLOC_PAGE_INDEX, "PAGE", Kind::output::<u16>(), false),
        attribute(dm::ALLOC_TYPE, "TYPE", Kind::CONSTANT, false),
    ];
    const PORT: &[AttrSpec] = &[
        attribute(query_port::PORT_NUM, "PORT_NUM", Kind::input::<u32>(), true),
        attribute(
            query_port::INFO,
            "INFO",
            Kind::output_from::<PortInfo>(),
            true,
        ),
    ];
    const CONTEXT_QUERY: &[AttrSpec] = &[attribute(
        context::QUERY_RESPONSE,
        "UCTX",
        Kind::output_from::<AllocContextResponse>(),
        true,
    )];
    const PD_QUERY: &[AttrSpec] = &[
        attribute(
            pd::QUERY_HANDLE,
            "HANDLE",
            Kind::handle(ioctl::Object::Pd),
            true,
        ),
        attribute(pd::QUERY_PDN, "PDN", Kind::output::<u32>(), true),
    ];
    const DM_QUERY: &[AttrSpec] = &[
        attribute(
            dm::QUERY_HANDLE,
            "HANDLE",
            Kind::handle(ioctl::Object::Dm),
            true,
        ),
        attribute(dm::QUERY_START_OFFSET, "START", Kind::output::<u64>(), true),
        attribute(dm::QUERY_PAGE_INDEX, "PAGE", Kind::output::<u16>(), true),
        attribute(dm::QUERY_LENGTH, "LENGTH", Kind::output::<u64>(), true),
    ];
    const FIRMWARE_COMMAND: &[AttrSpec] = &[
        attribute(
            devx::OTHER_IN,
            "IN",
            Kind::input_from::<QueryCapabilities>(),
            true,
        ),
        attribute(
            devx::OTHER_OUT,
            "OUT",
            Kind::output_from::<[u32; 4]>(),
            true,
        ),
    ];
    const REGION: &[AttrSpec] = &[
        attribute(
            query_mr::HANDLE,
            "HANDLE",
            Kind::Handle(QUERY_MR.object),
            true,
        ),
        attribute(
            query_mr::OUTPUTS[0],
            "VALIDITY",
            Kind::output::<u16>(),
            true,
        ),
        attribute(query_mr::OUTPUTS[1], "RECV", Kind::output::<u16>(), true),
        attribute(
            query_mr::OUTPUTS[2],
            "RDMA_READ",
            Kind::output::<u16>(),
            true,
        ),
        attribute(
            query_mr::OUTPUTS[3],
            "RDMA_RECV",
            Kind::output::<u16>(),
            true,
        ),
    ];
    match method {
        QUERY_MR => REGION,
        QUERY_PORT => PORT,
        query_context::ID => CONTEXT_QUERY,
        QUERY_PD => PD_QUERY,
        QUERY_DM => DM_QUERY,
        RUN_FIRMWARE_COMMAND => FIRMWARE_COMMAND,
        ALLOC_UAR => UAR_IN,
        FREE_UAR => UAR_OUT,
        alloc_dm::ID => DEVICE_MEMORY,
        _ => &[],
    }
}

/// How much of the adapter's memory an allocation takes.
pub(super) fn device_memory_size(length: u64) -> u64 {
    length
        .checked_next_multiple_of(dm::BLOCK_SIZE)
        .unwrap_or(u64::MAX)
}

impl Command<'_> {
    pub(super) fn alloc_uar(&mut self) -> Result<()> {
        let kind = uar::Kind::from_code(self.number(AttrId(uar::ALLOC_TYPE))?);
        let blue_flame = kind.ok_or(Errno::OPNOTSUPP)? == uar::Kind::BlueFlame;
        let page = self.session.driver()?.alloc_uar(blue_flame)?;
        self.create_as(AttrId(uar::ALLOC_HANDLE), Object::Uar(page.id), Vec::new());
        self.output(AttrId(uar::ALLOC_MMAP_OFFSET), &page.mmap_offset)?;
        self.output(AttrId(uar::ALLOC_MMAP_LENGTH), &(page_size() as u32))?;
        self.output(AttrId(uar::ALLOC_PAGE_ID), &page.id)
    }

    /// The adapter's switch is never offloaded, so there is nothing to tell.
    pub(super) fn query_switch_port(&mut self) -> Result<()> {
        self.session.driver()?;
        let port: u32 = self.number(AttrId(query_port::PORT_NUM))?;
        self.hca.front.ports.check(port)?;
        self.output_struct(AttrId(query_port::INFO), &PortInfo::default())
    }

    /// Of the commands that a context without DevX may run, this firmware answers one.
    pub(super) fn run_firmware_command(&mut self) -> Result<()> {
        self.session.driver()?;
        if self.input::<QueryCapabilities>(AttrId(devx::OTHER_IN)) != Ok(QueryCapabilities::ATOMIC)
        {
            return Err(Errno::INVAL);
        }
        let [fetch_add, swap, compare_swap] = self.hca.front.config.pci_atomics;
        let answer = AtomicCapabilities {
            fetch_add_pci_atomic: fetch_add.into(),
            swap_pci_atomic: swap.into(),
            compare_swap_pci_atomic: compare_swap.into(),
            ..AtomicCapabilities::default()
        };
        self.output_struct(AttrId(devx::OTHER_OUT), &answer)
    }

    /// The adapter reaches no memory through a link of its own, so no id is valid.
    pub(super) fn query_interconnects(&mut self) -> Result<()> {
        self.session
            .handles
            .region(self.handle(AttrId(query_mr::HANDLE))?)?;
        (query_mr::OUTPUTS.iter()).try_for_each(|&id| self.output(AttrId(id), &0u16))
    }

    pub(super) fn alloc_dm(&mut self) -> Result<()> {
        let length: u64 = self.number(alloc_dm::LENGTH)?;
        let log_alignment: u32 = self.number(alloc_dm::ALIGNMENT)?;
        if self.number::<u64>(AttrId(dm::ALLOC_TYPE))? != dm::TYPE_MEMIC {
            return Err(Errno::OPNOTSUPP);
        }
        if length == 0 || log_alignment > page_size().ilog2() {
            return Err(Errno::INVAL);
        }
        let size = device_memory_size(length);
        if size > self.hca.front.config.limits.device_memory - self.hca.front.device_memory {
            return Err(Errno::NOMEM);
        }
        let pages = Mapping::anonymous((size as usize).next_multiple_of(page_size()))?;
        let page_index = self.session.driver()?.expose(pages.clone())?;
        self.hca.front.device_memory += size;
        let memory = DeviceMemory {
            pages,
            length,
            page_index,
        };
        self.create_as(alloc_dm::HANDLE, Object::DeviceMemory(memory), Vec::new());
        self.output(AttrId(dm::ALLOC_PAGE_INDEX), &page_index)?;
        self.output(AttrId(dm::ALLOC_START_OFFSET), &0u64)
    }
}
