//! Memory regions: every way to register one, re-registration, and advice.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use uverbs::internal::prelude::*;
use uverbs::memory::{Access, Advice, AdviseFlags};
use uverbs_abi::verbs as kernel;

use super::Dm;
use crate::boundary::{Failure, Result, array, guard, only, or_errno, or_null, required};
use crate::c;
use crate::domain::Pd;
use crate::object::{Doomed, Object, Registry, locked};

#[repr(C)]
pub(crate) struct Mr {
    pub(crate) c: c::Mr,
    /// Re-registration changes both.
    state: Mutex<(uverbs::memory::Mr, Arc<Pd>)>,
    registry: Registry,
}

impl Object for Mr {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn retire(&self) -> Result<()> {
        Ok(locked(&self.state).0.dereg_in_place()?)
    }
}

/// `addr` is what the program reads back: a pointer, or an offset into what was registered.
fn adopt(pd: &Pd, addr: usize, region: uverbs::memory::Mr) -> Result<*const Mr> {
    Ok(pd.registry().adopt(Mr {
        c: c::Mr {
            context: pd.c.context.clone(),
            pd: pd.into(),
            addr: addr.into(),
            length: region.len().into(),
            handle: region.handle(),
            lkey: region.lkey().get().into(),
            rkey: region.rkey().get().into(),
        },
        state: Mutex::new((region, pd.share()?)),
        registry: pd.registry().clone(),
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: Option<&Pd>,
    start: *const u8,
    length: usize,
    iova: u64,
    access: u32,
) -> *const Mr {
    or_null(|| {
        let (pd, access) = (required(pd)?, Access::from_bits_retain(access));
        // SAFETY: the program answers for what the adapter does to its memory.
        let region = unsafe { pd.domain().reg_mr_raw_at(start, length, iova, access) }?;
        adopt(pd, start.addr(), region)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: Option<&Pd>,
    start: *const u8,
    length: usize,
    iova: u64,
    access: u32,
) -> *const Mr {
    // SAFETY: the contract is the same.
    unsafe { ibv_reg_mr_iova2(pd, start, length, iova, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: Option<&Pd>,
    start: *const u8,
    length: usize,
    access: u32,
) -> *const Mr {
    // SAFETY: the contract is the same.
    unsafe { ibv_reg_mr_iova2(pd, start, length, start.addr() as u64, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_dmabuf_mr(
    pd: Option<&Pd>,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: u32,
) -> *const Mr {
    or_null(|| {
        let (pd, access) = (required(pd)?, Access::from_bits_retain(access));
        // NCCL passes -1 to learn from the kernel's errno whether it has the verb. Rust reserves
        // that number, so another that no file has stands in.
        let fd = if fd < 0 { c_int::MAX } else { fd };
        // SAFETY: only the kernel looks at the descriptor, and only during the call.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        adopt(
            pd,
            offset as usize,
            pd.domain()
                .reg_dmabuf_mr(fd, offset, length, iova, access)?,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_ex(
    pd: Option<&Pd>,
    attributes: Option<&c::MrInitAttr>,
) -> *const Mr {
    const POINTER: u64 = c::IBV_REG_MR_MASK_ADDR;
    const POINTER_AT_IOVA: u64 = POINTER | c::IBV_REG_MR_MASK_IOVA;
    const DMA_BUF: u64 =
        c::IBV_REG_MR_MASK_FD | c::IBV_REG_MR_MASK_FD_OFFSET | c::IBV_REG_MR_MASK_IOVA;
    or_null(|| {
        let &c::MrInitAttr {
            length,
            access,
            comp_mask,
            iova,
            addr,
            fd,
            fd_offset,
            ..
        } = required(attributes)?;
        only(
            comp_mask,
            POINTER | DMA_BUF,
            "a region with a DMA handle or an ibv_buf",
        )?;
        // SAFETY: the contracts are the same.
        unsafe {
            match comp_mask {
                POINTER => Ok(ibv_reg_mr(pd, addr, length, access)),
                POINTER_AT_IOVA => Ok(ibv_reg_mr_iova2(pd, addr, length, iova, access)),
                DMA_BUF => Ok(ibv_reg_dmabuf_mr(pd, fd_offset, length, iova, fd, access)),
                _ => Err(Failure::invalid(
                    "a region needs an address, or else a descriptor, an offset and an iova",
                )),
            }
        }
    })
}

pub(crate) extern "C" fn reg_dm_mr(
    pd: &Pd,
    dm: Option<&Dm>,
    offset: u64,
    length: usize,
    access: u32,
) -> *const Mr {
    or_null(|| {
        if access & c::IBV_ACCESS_ZERO_BASED == 0 {
            return Err(Failure::invalid(
                "device memory needs IBV_ACCESS_ZERO_BASED",
            ));
        }
        let (memory, access) = (&required(dm)?.memory, Access::from_bits_retain(access));
        adopt(
            pd,
            0,
            pd.domain()
                .reg_dm_mr(memory, offset as usize, length, access)?,
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_rereg_mr(
    mr: Option<&Mr>,
    flags: u32,
    pd: *const Pd,
    start: *const u8,
    length: usize,
    access: u32,
) -> c_int {
    const ALL: u32 = c::IBV_REREG_MR_CHANGE_TRANSLATION
        | c::IBV_REREG_MR_CHANGE_PD
        | c::IBV_REREG_MR_CHANGE_ACCESS;
    let changes = |flag| flags & flag != 0;
    guard(
        |_| c::IBV_REREG_MR_ERR_INPUT,
        || {
            let mr = required(mr)?;
            let memory = changes(c::IBV_REREG_MR_CHANGE_TRANSLATION).then_some((start, length));
            let rights =
                changes(c::IBV_REREG_MR_CHANGE_ACCESS).then_some(Access::from_bits_retain(access));
            if changes(!ALL)
                || (memory.is_some() && (start.is_null() || length == 0))
                || (rights.is_none() && access != 0)
            {
                return Err(Failure::invalid(
                    "the arguments of ibv_rereg_mr don't fit its flags",
                ));
            }
            // SAFETY: with this flag the program passes a live domain.
            let pd = changes(c::IBV_REREG_MR_CHANGE_PD)
                .then(|| mr.registry.share(required(unsafe { pd.as_ref() })?))
                .transpose()?;

            Ok(guard(
                |_| c::IBV_REREG_MR_ERR_CMD,
                || {
                    let (region, owner) = &mut *locked(&mr.state);
                    // SAFETY: the program answers for what the adapter does to its memory.
                    unsafe {
                        region.rereg(pd.as_deref().map(Pd::domain).as_ref(), memory, rights)
                    }?;
                    mr.c.lkey.store(region.lkey().get(), Relaxed);
                    mr.c.rkey.store(region.rkey().get(), Relaxed);
                    if memory.is_some() {
                        mr.c.addr.store(start.addr(), Relaxed);
                        mr.c.length.store(length, Relaxed);
                    }
                    if let Some(pd) = pd {
                        mr.c.pd.set(Arc::as_ptr(&pd));
                        *owner = pd;
                    }
                    Ok(0)
                },
            ))
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: Doomed<Mr>) -> c_int {
    mr.destroy()
}

pub(crate) unsafe extern "C" fn advise_mr(
    pd: &Pd,
    advice: u32,
    flags: u32,
    ranges: *const c::Sge,
    count: u32,
) -> c_int {
    or_errno(|| {
        let advice = match kernel::Advice::from_raw(advice) {
            Some(kernel::Advice::Prefetch) => Advice::Prefetch,
            Some(kernel::Advice::PrefetchWrite) => Advice::PrefetchWrite,
            Some(kernel::Advice::PrefetchNoFault) => Advice::PrefetchNoFault,
            None => return Err(Failure::Unsupported("this advice")),
        };
        // SAFETY: the program passes a valid array.
        let ranges = unsafe { array(ranges, count as usize) }?;
        Ok(pd
            .domain()
            .advise_mr(advice, AdviseFlags::from_bits_retain(flags), ranges)?)
    })
}
