//! Every way to register memory.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;

use uverbs::memory::Access;

use super::region::adopt;
use super::{Buf, Dm, Mr};
use crate::boundary::{Failure, known, only, or_null, required};
use crate::c;
use crate::domain::Pd;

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
        if access.contains(Access::ON_DEMAND) && length == usize::MAX && !start.is_null() {
            return Err(Failure::invalid(
                "a region for the whole address space starts at null",
            ));
        }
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
        let attributes = required(attributes)?;
        let &c::MrInitAttr {
            length,
            access,
            mut comp_mask,
            iova,
            addr,
            fd,
            fd_offset,
            ..
        } = attributes;
        known(comp_mask, (c::IBV_REG_MR_MASK_BUF << 1) - 1)?;
        only(
            comp_mask,
            POINTER | DMA_BUF | c::IBV_REG_MR_MASK_BUF,
            "a region with a DMA handle",
        )?;
        if comp_mask & c::IBV_REG_MR_MASK_BUF != 0 && comp_mask & POINTER != 0 {
            // SAFETY: with this flag the structure has the field, and it is a live buffer.
            required(unsafe { attributes.buf.as_ref() })?.check_part(
                required(pd)?,
                addr,
                length,
            )?;
            comp_mask &= !c::IBV_REG_MR_MASK_BUF;
        }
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
unsafe extern "C" fn ibv_reg_buf_mr(
    pd: Option<&Pd>,
    buffer: Option<&Buf>,
    start: *const u8,
    length: usize,
    access: u32,
) -> *const Mr {
    or_null(|| {
        required(buffer)?.check_part(required(pd)?, start, length)?;
        // SAFETY: the contract is the same.
        Ok(unsafe { ibv_reg_mr(pd, start, length, access) })
    })
}
