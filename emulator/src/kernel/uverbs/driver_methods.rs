//! The methods and attributes that `mlx5_ib` adds to the common ones: UARs, device memory, ports.

use rustix::param::page_size;
use uverbs_abi::ioctl::method::alloc_dm;
use uverbs_abi::ioctl::{AttrId, AttrKind, AttrSpec, MethodId};
use uverbs_abi::mlx5::command::PortInfo;
use uverbs_abi::mlx5::ioctl::{dm, query_port, uar};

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
    match method {
        QUERY_PORT => PORT,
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
