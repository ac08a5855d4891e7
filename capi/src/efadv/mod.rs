//! `libefa.so.1`: the direct verbs of `<infiniband/efadv.h>`.
//!
//! As with [`mlx5dv`](crate::mlx5dv), the exported functions only call through [`Verbs`], a table
//! that `libibverbs.so.1` puts in each EFA device.

mod create;
mod query;

use std::ffi::c_int;
use std::ptr;

use zerocopy::{FromBytes, IntoBytes};

use crate::ah::Ah;
use crate::boundary::{Failure, Result, array, guard, required, store_sized};
use crate::c::{self, efadv};
use crate::context::Context;
use crate::cq::Cq;
use crate::domain::Pd;
use crate::memory::Mr;
use crate::qp::Qp;

/// Defines each verb's export, and its entry in the table. The first argument leads to the context,
/// and the closure after `else` makes the result of a failure from its errno.
macro_rules! verbs {
    ($(
        fn $name:ident($object:ident: $kind:ty => $context:expr $(, $argument:ident: $type:ty)*) -> $result:ty
            = $work:path, else $failed:expr;
    )+) => {
        pub(crate) struct Verbs {
            $($name: unsafe extern "C" fn(&$kind, $($type),*) -> $result,)+
        }

        pub(crate) static VERBS: Verbs = Verbs {$(
            $name: {
                unsafe extern "C" fn work($object: &$kind, $($argument: $type),*) -> $result {
                    #[allow(unused_unsafe)]
                    // SAFETY: the program's pointers are valid for the sizes that it gives.
                    guard($failed, || unsafe { $work($object, $($argument),*) })
                }
                work
            },
        )+};

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($object: Option<&$kind>, $($argument: $type),*) -> $result {
                guard($failed, || {
                    let $object = required($object)?;
                    // SAFETY: a context outlives its objects, and the program's promise is passed on.
                    unsafe { Ok((verbs($context)?.$name)($object, $($argument),*)) }
                })
            }
        )+
    };
}

verbs! {
    fn efadv_query_device(context: Context => context, out: *mut u8, size: u32) -> c_int
        = query::device, else |errno| errno;
    fn efadv_query_ah(ah: Ah => ah.c.context.get(), out: *mut u8, size: u32) -> c_int
        = query::ah, else |errno| errno;
    fn efadv_query_mr(mr: Mr => mr.c.context.get(), out: *mut u8, size: u32) -> c_int
        = query::mr, else |errno| errno;
    fn efadv_query_cq(cq: Cq => cq.c.context.get(), out: *mut u8, size: u32) -> c_int
        = query::cq, else |errno| errno;
    fn efadv_query_qp_wqs(
        qp: Qp => qp.c.qp_base.context.get(), sends: *mut u8, receives: *mut u8, size: u32
    ) -> c_int = query::work_queues, else |errno| errno;
    fn efadv_get_max_sq_depth(context: Context => context, own: *const u8, size: u32) -> c_int
        = query::max_send_depth, else |errno: c_int| -errno;
    fn efadv_get_max_rq_depth(context: Context => context, own: *const u8, size: u32) -> c_int
        = query::max_recv_depth, else |errno: c_int| -errno;
    fn efadv_create_cq(
        context: Context => context, attributes: Option<&c::CqInitAttrEx>, own: *const u8, size: u32
    ) -> *const Cq = create::cq, else |_| ptr::null();
    fn efadv_create_driver_qp(
        pd: Pd => pd.c.context.get(), attributes: Option<&mut c::QpInitAttr>, kind: u32
    ) -> *const Qp = create::driver_qp, else |_| ptr::null();
    fn efadv_create_qp_ex(
        context: Context => context,
        attributes: Option<&mut c::QpInitAttrEx>, own: *const u8, size: u32
    ) -> *const Qp = create::qp, else |_| ptr::null();
}

#[unsafe(no_mangle)]
extern "C" fn efadv_cq_from_ibv_cq_ex(cq: Option<&Cq>) -> *const efadv::Cq {
    cq.map_or(ptr::null(), Cq::efadv)
}

/// # Safety
///
/// `context` is live.
unsafe fn verbs(context: *const Context) -> Result<&'static Verbs> {
    // SAFETY: the caller's promise; a device is never freed.
    let device = unsafe { &*(*context).c.device.get() };
    let refusal = Failure::Errno(libc::EOPNOTSUPP, "efadv needs a device of the efa driver");
    device.efadv.ok_or(refusal)
}

fn check_size(size: u32, least: usize) -> Result<usize> {
    let size = Some(size as usize).filter(|&size| size >= least);
    size.ok_or(Failure::invalid("an efadv structure is too short"))
}

/// Stores a structure of which the program must have the first `least` bytes.
///
/// # Safety
///
/// `out` is null, or `size` bytes may be written there.
unsafe fn answer<T>(value: T, out: *mut u8, size: u32, least: usize) -> Result<c_int> {
    // SAFETY: the caller's promise.
    unsafe { store_sized(&value, out, check_size(size, least)?) }.map(|()| 0)
}

/// Loads such a structure. Its `comp_mask` comes first, and is zero, as is all that follows it.
///
/// # Safety
///
/// `own` is null, or has `size` bytes.
unsafe fn options<T: FromBytes + IntoBytes>(own: *const u8, size: u32, least: usize) -> Result<T> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { array(own, check_size(size, least)?) }?;
    let mut unknown = bytes
        .iter()
        .take(size_of::<u64>())
        .chain(bytes.iter().skip(size_of::<T>()));
    match unknown.all(|&byte| byte == 0) {
        true => Ok(uverbs_abi::verbs::read_extensible(bytes)),
        false => Err(Failure::invalid("efadv has no such comp_mask or member")),
    }
}
