//! `mlx5dv_init_obj`: the rings, records and registers behind each object.
//!
//! Its structures have grown with the releases. A program's own may end after `comp_mask` and the
//! members that this asks for, so they are reached by pointer, member by member.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use uverbs::internal::mlx5dv as direct;

use crate::ah::Ah;
use crate::boundary::{Failure, Result, only, or_errno, required};
use crate::c::mlx5dv::{self, InOut};
use crate::context::Context;
use crate::cq::Cq;
use crate::domain::Pd;
use crate::memory::Dm;
use crate::qp::Qp;
use crate::{c, srq::Srq};

/// Runs `$body` for each of the `$kinds`, with that member of `$objects` and its function below.
macro_rules! for_each_object {
    ($objects:ident, $kinds:ident, |$member:ident, $describe:pat_param| $body:expr) => {
        for_each_object!($objects, $kinds, |$member, $describe| $body;
            MLX5DV_OBJ_QP qp, MLX5DV_OBJ_CQ cq, MLX5DV_OBJ_SRQ srq,
            MLX5DV_OBJ_DM dm, MLX5DV_OBJ_AH ah, MLX5DV_OBJ_PD pd)
    };
    ($objects:ident, $kinds:ident, |$member:ident, $describe:pat_param| $body:expr;
     $($kind:ident $name:ident),+) => {
        $(if $kinds & c::$kind != 0 {
            let ($member, $describe) = (&(*$objects).$name, $name);
            $body;
        })+
    };
}

/// The context of the first object that `kinds` names.
///
/// # Safety
///
/// `objects` is null, or has those members set.
pub(super) unsafe fn context<'a>(
    objects: *const mlx5dv::Obj<'a>,
    kinds: u64,
) -> Result<Option<&'a Context>> {
    required(NonNull::new(objects.cast_mut()))?;
    let missing = c::MLX5DV_OBJ_RWQ | c::MLX5DV_OBJ_DEVX;
    only(kinds, !missing, "a work queue or DevX object")?;
    // SAFETY: the caller's promise. Every object of C's begins with a pointer to its context.
    unsafe {
        for_each_object!(objects, kinds, |member, _| {
            return Ok(*ptr::from_ref(required(member.r#in)?).cast());
        });
    }
    Err(Failure::invalid("mlx5dv_init_obj was given no object"))
}

/// # Safety
///
/// `objects` has the members set that `kinds` names.
pub(super) unsafe extern "C" fn init_obj(objects: *const mlx5dv::Obj, kinds: u64) -> c_int {
    or_errno(|| {
        // SAFETY: the caller's promise.
        unsafe {
            for_each_object!(objects, kinds, |member, describe| {
                let InOut { r#in, out } = *member;
                describe(required(r#in)?, required(out)?.as_ptr())?;
            });
        }
        Ok(())
    })
}

fn work_queue(ring: direct::Ring) -> mlx5dv::WorkQueue {
    mlx5dv::WorkQueue {
        buf: ring.start,
        wqe_cnt: ring.entries,
        stride: ring.stride,
    }
}

unsafe fn qp(qp: &Qp, out: *mut mlx5dv::Qp) -> Result<()> {
    let found = qp.with_send_queue(direct::qp)?;
    // SAFETY: these are the members that every release has, and one that was asked for.
    unsafe {
        (*out).dbrec = found.record;
        (*out).sq = work_queue(found.send);
        (*out).rq = work_queue(found.receive);
        (*out).bf = mlx5dv::BlueFlame {
            reg: found.register,
            size: found.blue_flame_size,
        };
        (*out).comp_mask &= c::MLX5DV_QP_MASK_UAR_MMAP_OFFSET;
        if (*out).comp_mask != 0 {
            (*out).uar_mmap_offset = found.mmap_offset;
        }
    }
    Ok(())
}

unsafe fn cq(cq: &Cq, out: *mut mlx5dv::Cq) -> Result<()> {
    let found = cq.with_queue(|queue| direct::cq(queue))?;
    let described = mlx5dv::Cq {
        buf: found.ring.start,
        dbrec: found.record,
        cqe_cnt: found.ring.entries,
        cqe_size: found.ring.stride,
        cq_uar: found.uar,
        cqn: found.number,
        comp_mask: 0,
    };
    // SAFETY: this structure has never grown.
    unsafe { out.write(described) };
    Ok(())
}

unsafe fn srq(srq: &Srq, out: *mut mlx5dv::Srq) -> Result<()> {
    let found = direct::srq(&mut srq.queue.lock())?;
    // SAFETY: these are the members that every release has, and one that was asked for.
    unsafe {
        ((*out).buf, (*out).stride) = (found.ring.start, found.ring.stride);
        ((*out).dbrec, (*out).head, (*out).tail) = (found.record, found.head, found.tail);
        (*out).comp_mask &= c::MLX5DV_SRQ_MASK_SRQN;
        if (*out).comp_mask != 0 {
            (*out).srqn = found.number;
        }
    }
    Ok(())
}

unsafe fn dm(dm: &Dm, out: *mut mlx5dv::Dm) -> Result<()> {
    let (start, on_adapter) = direct::device_memory(&dm.memory)?;
    // SAFETY: these are the members that every release has, and one that was asked for.
    unsafe {
        ((*out).buf, (*out).length) = (start, dm.memory.len() as u64);
        (*out).comp_mask &= c::MLX5DV_DM_MASK_REMOTE_VA;
        if (*out).comp_mask != 0 {
            (*out).remote_va = on_adapter;
        }
    }
    Ok(())
}

unsafe fn ah(ah: &Ah, out: *mut mlx5dv::Ah) -> Result<()> {
    let av = NonNull::from(direct::address_vector(&ah.handle)?).cast();
    // SAFETY: this structure has never grown.
    unsafe { out.write(mlx5dv::Ah { av, comp_mask: 0 }) };
    Ok(())
}

unsafe fn pd(pd: &Pd, out: *mut mlx5dv::Pd) -> Result<()> {
    let pdn = direct::pd_number(&pd.domain())?;
    // SAFETY: this structure has never grown.
    unsafe { out.write(mlx5dv::Pd { pdn, comp_mask: 0 }) };
    Ok(())
}
