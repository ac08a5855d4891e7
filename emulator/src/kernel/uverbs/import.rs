//! Describing what exists already, to a library that was handed the open file.

use uverbs_abi::ioctl::AttrId;
use uverbs_abi::ioctl::method::{query_context, query_mr};
use uverbs_abi::mlx5::ioctl::{context, dm, pd};
use uverbs_abi::verbs::CoreSupport;

use super::COMPLETION_VECTORS;
use super::arguments::Command;
use super::handles::Object;
use crate::{Errno, Result};

impl Command<'_> {
    pub(super) fn query_context(&mut self) -> Result<()> {
        let description = self.session.driver()?.describe()?;
        let support = CoreSupport::OPTIONAL_MR_ACCESS.bits();
        self.output(query_context::NUM_COMP_VECTORS, &COMPLETION_VECTORS)?;
        self.output(query_context::CORE_SUPPORT, &support)?;
        self.output(AttrId(context::QUERY_RESPONSE), &description[..])
    }

    pub(super) fn query_pd(&mut self) -> Result<()> {
        let number = self.pd(AttrId(pd::QUERY_HANDLE))?.number;
        self.output(AttrId(pd::QUERY_PDN), &number)
    }

    pub(super) fn query_mr(&mut self) -> Result<()> {
        let handle = self.handle(query_mr::HANDLE)?;
        let key = self.session.handles.region(handle)?.number;
        let extent = self.hca.memory.keys.region(key).ok_or(Errno::NOENT)?.extent;
        self.output(query_mr::RESP_LKEY, &key)?;
        self.output(query_mr::RESP_RKEY, &key)?;
        self.output(query_mr::RESP_LENGTH, &extent.length)?;
        self.output(query_mr::RESP_IOVA, &extent.iova)
    }

    pub(super) fn query_dm(&mut self) -> Result<()> {
        let handle = self.handle(AttrId(dm::QUERY_HANDLE))?;
        let Object::DeviceMemory(memory) = self.session.handles.get(handle)?.clone() else {
            return Err(Errno::INVAL);
        };
        self.output(AttrId(dm::QUERY_START_OFFSET), &0u64)?;
        self.output(AttrId(dm::QUERY_PAGE_INDEX), &memory.page_index)?;
        self.output(AttrId(dm::QUERY_LENGTH), &memory.length)
    }
}
