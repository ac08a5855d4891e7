//! Finds the handler of a method, or of a command of the older `write` interface.

use uverbs_abi::ioctl::method::{self, invoke_write};
use uverbs_abi::ioctl::{AttrSpec, MethodId, UHW_IN, UHW_OUT};
use uverbs_abi::verbs::{WriteCommand, WriteOpcode};

use super::arguments::Command;
use super::driver_methods as driver;
use crate::kernel::model::Features;
use crate::{Errno, Model, Result};

type Handler = fn(&mut Command<'_>) -> Result<()>;

/// The handler of a method, if the device's driver has what it needs.
fn handler(command: &Command<'_>, id: MethodId) -> Option<Handler> {
    let has = |feature| command.require(feature).is_ok();
    let config = &command.hca.front.config;
    let has_dm = config.limits.device_memory != 0;
    let is_mlx5 = config.model == Model::Mlx5;
    let has_uars = is_mlx5 && config.dynamic_uars;
    Some(match id {
        invoke_write::ID => |command| command.invoke_write(),
        method::get_context::ID => |command| command.get_context(),
        method::async_event_alloc::ID => |command| command.alloc_async_events(),
        method::query_port::ID => |command| command.query_port(),
        method::query_port_speed::ID => |command| command.query_port_speed(),
        method::query_context::ID if is_mlx5 => |command| command.query_context(),
        method::query_mr::ID => |command| command.query_mr(),
        method::query_gid_table::ID => |command| command.query_gid_table(),
        method::query_gid_entry::ID => |command| command.query_gid_entry(),
        method::create_cq::ID => |command| command.create_cq(),
        method::create_srq::ID => |command| command.create_srq(),
        method::create_qp::ID => |command| command.create_qp(),
        method::destroy_cq::ID => |command| command.destroy_cq(),
        method::destroy_srq::ID => |command| command.destroy_srq(),
        method::destroy_qp::ID => |command| command.destroy_qp(),
        method::destroy_pd::ID => |command| command.dealloc_pd(),
        method::destroy_mr::ID => |command| command.dereg_mr(),
        method::advise_mr::ID => |command| command.advise_mr(),
        method::reg_dmabuf_mr::ID => |command| command.reg_dmabuf_mr(),
        method::destroy_mw::ID if has(Features::WINDOWS) => |command| command.dealloc_mw(),
        method::destroy_xrcd::ID if has(Features::XRC) => |command| command.close_xrcd(),
        method::destroy_ah::ID => |command| command.destroy_ah(),
        method::alloc_dm::ID if has_dm => |command| command.alloc_dm(),
        method::free_dm::ID if has_dm => |command| command.free_dm(),
        method::reg_dm_mr::ID => |command| command.reg_dm_mr(),
        driver::ALLOC_UAR if has_uars => |command| command.alloc_uar(),
        driver::FREE_UAR if has_uars => |command| command.free_uar(),
        driver::QUERY_PORT if is_mlx5 => |command| command.query_switch_port(),
        driver::QUERY_PD if is_mlx5 => |command| command.query_pd(),
        driver::QUERY_DM if has_dm => |command| command.query_dm(),
        driver::RUN_FIRMWARE_COMMAND if is_mlx5 => |command| command.run_firmware_command(),
        driver::QUERY_MR if config.model == Model::Efa => |command| command.query_interconnects(),
        _ => return None,
    })
}

impl Command<'_> {
    /// Checks the request in the kernel's order, and runs it.
    pub(super) fn run(&mut self) -> Result<()> {
        if self.message.driver().0 != self.hca.front.config.model.profile().driver_id {
            return Err(Errno::INVAL);
        }
        let id = self.message.method();
        let handler = handler(self, id).ok_or(Errno::PROTONOSUPPORT)?;
        let common: &[AttrSpec] = method::find(id).map_or(&[], |spec| spec.attrs);
        let checked = self.message.check(common, driver::attributes(id));
        checked.map_err(super::refusal)?;

        if !common.iter().any(|attr| attr.id == UHW_IN) {
            return handler(self);
        }
        self.data.input = self.bytes(UHW_IN)?;
        self.data.room = self.room(UHW_OUT);
        handler(self)?;
        let reply = std::mem::take(&mut self.data.output);
        self.output(UHW_OUT, &reply[..])
    }

    fn invoke_write(&mut self) -> Result<()> {
        use WriteOpcode as Op;
        let opcode = Op::from_raw(self.number(invoke_write::WRITE_CMD)?);
        match opcode.ok_or(Errno::OPNOTSUPP)? {
            Op::QueryDevice => self.write(Self::query_device),
            Op::ExQueryDevice => self.write(Self::query_device_ex),
            Op::AllocPd => self.write(Self::alloc_pd),
            Op::RegMr => self.write(Self::reg_mr),
            Op::ReregMr => self.write(Self::rereg_mr),
            Op::AllocMw => self.write(Self::alloc_mw),
            Op::CreateCompChannel => self.write(Self::create_comp_channel),
            Op::ResizeCq => self.write(Self::resize_cq),
            Op::ExModifyCq => self.write(Self::modify_cq),
            Op::ModifySrq => self.write(Self::modify_srq),
            Op::QuerySrq => self.write(Self::query_srq),
            Op::ModifyQp => self.write(Self::modify_qp),
            Op::ExModifyQp => self.write(Self::modify_qp_ex),
            Op::QueryQp => self.write(Self::query_qp),
            Op::OpenXrcd => self.write(Self::open_xrcd),
            Op::OpenQp => self.write(Self::open_qp),
            Op::CreateAh => self.write(Self::create_ah),
            Op::AttachMcast => self.write(Self::attach_mcast),
            Op::DetachMcast => self.write(Self::detach_mcast),
            // Posting and arming are doorbells on these adapters.
            _ => Err(Errno::OPNOTSUPP),
        }
    }

    fn write<C: WriteCommand>(
        &mut self,
        handler: fn(&mut Self, C) -> Result<C::Response>,
    ) -> Result<()> {
        let (least_in, least_out) = least_sizes(C::OPCODE);
        if self.room(invoke_write::CORE_IN) < least_in
            || self.room(invoke_write::CORE_OUT) < least_out
        {
            return Err(Errno::NOSPC);
        }
        let command = self.input(invoke_write::CORE_IN)?;
        self.session.driver()?;
        let response = handler(self, command)?;
        self.output_struct(invoke_write::CORE_OUT, &response)
    }

    /// The `response_length` of an extensible response of the type `R`.
    pub(super) fn response_length<R>(&self) -> u32 {
        self.room(invoke_write::CORE_OUT).min(size_of::<R>()) as u32
    }
}

/// The shortest command and response that the kernel takes. Extensible ones may end early.
fn least_sizes(opcode: WriteOpcode) -> (usize, usize) {
    use std::mem::offset_of;
    use uverbs_abi::verbs::{ExModifyQp, ExQueryDeviceResp};

    let (command, response) = opcode.sizes();
    match opcode {
        WriteOpcode::ExQueryDevice => (command, offset_of!(ExQueryDeviceResp, odp_caps)),
        WriteOpcode::ExModifyQp => (offset_of!(ExModifyQp, rate_limit), response),
        _ => (command, response),
    }
}
