//! Opening and closing a device, and the function tables that a context carries.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;

use uverbs::internal::prelude::*;
use uverbs::internal::{FastProvider, Quirks, dispatch};

use crate::boundary::{or_minus_one, or_null, required};
use crate::device::Device;
use crate::habits::Habits;
use crate::lock::Threading;
use crate::object::Registry;
use crate::{c, cq, domain, import, memory, qp, query, srq, xrc};

/// The value of `abi_compat` which says that the extended verbs lie before the context.
const EXTENDED: usize = usize::MAX;

#[repr(C)]
pub(crate) struct Context {
    pub(crate) c: c::Context,
    pub(crate) context: uverbs::Context,
    pub(crate) registry: Registry,
    /// The default for its queues.
    pub(crate) threading: Threading,
    pub(crate) habits: &'static Habits,
    /// What `cmd_fd` names, unless the library's context owns that.
    file: Option<OwnedFd>,
}

/// `struct verbs_context`, with our context where it has C's.
#[repr(C)]
struct Opened {
    _extended: c::ExtendedOps,
    context: Context,
}

const _: () = assert!(offset_of!(Opened, context) == size_of::<c::ExtendedOps>());

/// Whether `name` is a variable of the device's stock provider, and has `value`.
pub(crate) fn provider_setting(device: &uverbs::Device, name: &str, value: &str) -> bool {
    device
        .provider()
        .is_some_and(|it| it.settings().contains(&name))
        && std::env::var_os(name).is_some_and(|found| found == value)
}

fn threading(device: &uverbs::Device) -> Threading {
    if provider_setting(device, "MLX5_SINGLE_THREADED", "1") {
        // SAFETY: that is what the variable promises, for every queue of such a device.
        unsafe { Threading::promised() }
    } else {
        Threading::LOCKED
    }
}

/// A provider with a fast path has functions of its own for posting and polling.
fn ops(context: &uverbs::Context) -> c::ContextOps {
    if context.quirks().contains(Quirks::UNSLOTTED) {
        return c::ContextOps {
            poll_cq: Some(cq::poll_unslotted),
            post_recv: Some(qp::post_recv_unslotted),
            post_srq_recv: Some(srq::post_unslotted),
            ..general_ops()
        };
    }
    context.device().provider().map_or_else(
        general_ops,
        |provider| dispatch!(AnyProvider, provider, _: P => fast_ops::<P>(), else => general_ops()),
    )
}

fn fast_ops<P: FastProvider>() -> c::ContextOps {
    c::ContextOps {
        poll_cq: Some(cq::poll_fast::<P>),
        post_send: Some(qp::fast::post_send::<P>),
        post_recv: Some(qp::fast::post_recv::<P>),
        ..general_ops()
    }
}

fn general_ops() -> c::ContextOps {
    c::ContextOps {
        _compat_query_device: Some(query::ibv_query_device),
        _compat_query_port: Some(query::ibv_query_port),
        alloc_mw: Some(memory::alloc_mw),
        bind_mw: Some(qp::bind_mw),
        dealloc_mw: Some(memory::dealloc_mw),
        poll_cq: Some(cq::poll_cq),
        req_notify_cq: Some(cq::req_notify_cq),
        post_srq_recv: Some(srq::post_srq_recv),
        post_send: Some(qp::post_send),
        post_recv: Some(qp::post_recv),
        ..Default::default()
    }
}

fn extended_ops() -> c::ExtendedOps {
    c::ExtendedOps {
        query_port: Some(query::query_port),
        advise_mr: Some(memory::advise_mr),
        reg_dm_mr: Some(memory::reg_dm_mr),
        alloc_dm: Some(memory::alloc_dm),
        free_dm: Some(memory::free_dm),
        alloc_parent_domain: Some(domain::alloc_parent_domain),
        dealloc_td: Some(domain::dealloc_td),
        alloc_td: Some(domain::alloc_td),
        create_cq_ex: Some(cq::create_cq_ex),
        query_device_ex: Some(query::query_device_ex),
        alloc_null_mr: Some(memory::alloc_null_mr),
        modify_cq: Some(cq::modify_cq),
        modify_qp_rate_limit: Some(qp::modify_qp_rate_limit),
        query_rt_values: Some(query::query_rt_values),
        open_qp: Some(xrc::open_qp),
        create_qp_ex: Some(qp::create_qp_ex),
        get_srq_num: Some(xrc::get_srq_num),
        create_srq_ex: Some(xrc::create_srq_ex),
        open_xrcd: Some(xrc::open_xrcd),
        close_xrcd: Some(xrc::close_xrcd),
        sz: size_of::<c::ExtendedOps>() + size_of::<c::Context>(),
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn ibv_open_device(device: Option<&Device>) -> *const Context {
    or_null(|| {
        let device = required(device)?;
        let threading = threading(&device.device);
        let context = match threading {
            Threading::LOCKED => device.device.open()?,
            // SAFETY: the program has promised that.
            _ => unsafe { device.device.open_single_threaded() }?,
        };
        let file = import::stand_in_file(&context)?;
        Ok(publish(device, context, threading, file))
    })
}

/// Gives the program its pointer to a new context.
pub(crate) fn publish(
    device: &Device,
    context: uverbs::Context,
    threading: Threading,
    file: Option<OwnedFd>,
) -> *const Context {
    let command_fd = file.as_ref().map(AsFd::as_fd).or(context.command_fd());
    let c = c::Context {
        device: device.into(),
        ops: ops(&context),
        cmd_fd: command_fd.map_or(-1, |fd| fd.as_raw_fd()),
        async_fd: context.event_fd().as_raw_fd(),
        num_comp_vectors: context.completion_vectors(),
        mutex: Default::default(),
        abi_compat: EXTENDED,
    };
    let opened = Box::into_raw(Box::new(Opened {
        _extended: extended_ops(),
        context: Context {
            c,
            context,
            registry: Registry::default(),
            threading,
            habits: Habits::of(&device.device),
            file,
        },
    }));
    opened
        .wrapping_byte_add(offset_of!(Opened, context))
        .cast_const()
        .cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: Option<NonNull<Context>>) -> c_int {
    or_minus_one(|| {
        let opened = required(context)?
            .as_ptr()
            .wrapping_byte_sub(offset_of!(Opened, context));
        // SAFETY: `ibv_open_device` made this pointer, and the program is done with it.
        let opened = unsafe { Box::from_raw(opened.cast::<Opened>()) };
        if opened.context.file.is_some() {
            import::forget(&opened.context.context);
        }
        opened.context.registry.clear();
        Ok(())
    })
}
