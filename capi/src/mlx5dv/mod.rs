//! `libmlx5.so.1`: the direct verbs of `<infiniband/mlx5dv.h>`.
//!
//! That library and `libibverbs.so.1` are separate links of this crate, so each has statics of its
//! own, such as the counter of object ids and the fork state. The work must be done where the
//! objects were made. So the exported functions only call through [`Verbs`], a table that
//! `libibverbs.so.1` puts in each mlx5 device.

mod create;
mod objects;
mod query;

use std::ffi::c_int;

use crate::boundary::{Failure, Result, guard, or_null, required};
use crate::c::{self, Out, mlx5dv};
use crate::context::Context;
use crate::cq::Cq;
use crate::device::Device;
use crate::qp::Qp;

/// The direct verbs that need `libibverbs.so.1`'s own state.
pub(crate) struct Verbs {
    open_device: extern "C" fn(&Device, Option<&mlx5dv::ContextAttr>) -> *const Context,
    query_device: unsafe extern "C" fn(&Context, *mut mlx5dv::Context) -> c_int,
    query_port: unsafe extern "C" fn(&Context, u32, *mut u8, usize) -> c_int,
    get_clock_info: extern "C" fn(&Context, Out<mlx5dv::ClockInfo>) -> c_int,
    create_cq:
        extern "C" fn(&Context, Option<&c::CqInitAttrEx>, Option<&mlx5dv::CqInitAttr>) -> *const Cq,
    create_qp: extern "C" fn(
        &Context,
        Option<&mut c::QpInitAttrEx>,
        Option<&mlx5dv::QpInitAttr>,
    ) -> *const Qp,
    init_obj: unsafe extern "C" fn(*const mlx5dv::Obj, u64) -> c_int,
}

pub(crate) static VERBS: Verbs = Verbs {
    open_device: create::open_device,
    query_device: query::query_device,
    query_port: query::query_port,
    get_clock_info: query::get_clock_info,
    create_cq: create::create_cq,
    create_qp: create::create_qp,
    init_obj: objects::init_obj,
};

fn verbs_of(device: &Device) -> Result<&'static Verbs> {
    device.mlx5dv.ok_or(Failure::Errno(
        libc::EOPNOTSUPP,
        "mlx5dv needs a device of the mlx5 driver",
    ))
}

fn verbs(context: Option<&Context>) -> Result<(&'static Verbs, &Context)> {
    let context = required(context)?;
    // SAFETY: a device is never freed.
    Ok((verbs_of(unsafe { &*context.c.device.get() })?, context))
}

/// Passes on the status of a verb that has reported its own failure.
fn status(verb: impl FnOnce() -> Result<c_int>) -> c_int {
    guard(|errno| errno, verb)
}

#[unsafe(no_mangle)]
extern "C" fn mlx5dv_is_supported(device: Option<&Device>) -> bool {
    device.is_some_and(|device| device.mlx5dv.is_some())
}

#[unsafe(no_mangle)]
extern "C" fn mlx5dv_open_device(
    device: Option<&Device>,
    attributes: Option<&mlx5dv::ContextAttr>,
) -> *const Context {
    or_null(|| {
        let device = required(device)?;
        Ok((verbs_of(device)?.open_device)(device, attributes))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx5dv_query_device(
    context: Option<&Context>,
    attributes: *mut mlx5dv::Context,
) -> c_int {
    status(|| {
        let (verbs, context) = verbs(context)?;
        // SAFETY: the program's promise is passed on.
        Ok(unsafe { (verbs.query_device)(context, attributes) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _mlx5dv_query_port(
    context: Option<&Context>,
    port: u32,
    info: *mut u8,
    size: usize,
) -> c_int {
    status(|| {
        let (verbs, context) = verbs(context)?;
        // SAFETY: the program's promise is passed on.
        Ok(unsafe { (verbs.query_port)(context, port, info, size) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn mlx5dv_get_clock_info(
    context: Option<&Context>,
    info: Out<mlx5dv::ClockInfo>,
) -> c_int {
    status(|| {
        let (verbs, context) = verbs(context)?;
        Ok((verbs.get_clock_info)(context, info))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mlx5dv_create_cq(
    context: Option<&Context>,
    attributes: Option<&c::CqInitAttrEx>,
    own: Option<&mlx5dv::CqInitAttr>,
) -> *const Cq {
    or_null(|| {
        let (verbs, context) = verbs(context)?;
        Ok((verbs.create_cq)(context, attributes, own))
    })
}

#[unsafe(no_mangle)]
extern "C" fn mlx5dv_create_qp(
    context: Option<&Context>,
    attributes: Option<&mut c::QpInitAttrEx>,
    own: Option<&mlx5dv::QpInitAttr>,
) -> *const Qp {
    or_null(|| {
        let (verbs, context) = verbs(context)?;
        Ok((verbs.create_qp)(context, attributes, own))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx5dv_init_obj(objects: *const mlx5dv::Obj, kinds: u64) -> c_int {
    // SAFETY: the program has set the members that `kinds` names.
    status(|| unsafe {
        let (verbs, _) = verbs(objects::context(objects, kinds)?)?;
        Ok((verbs.init_obj)(objects, kinds))
    })
}
