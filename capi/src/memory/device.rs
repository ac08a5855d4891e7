//! Memory on the adapter.

use std::ffi::c_int;
use std::slice;

use uverbs::internal::prelude::*;
use uverbs::memory::DeviceMemory;

use crate::boundary::{Failure, Result, array, or_errno, or_null, required};
use crate::c;
use crate::context::Context;
use crate::object::{Doomed, Object, Registry};

#[repr(C)]
pub(crate) struct Dm {
    c: c::Dm,
    pub(crate) memory: DeviceMemory,
    registry: Registry,
}

impl Object for Dm {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn retire(&self) -> Result<()> {
        if self.memory.is_shared() {
            return Err(Failure::Errno(
                libc::EBUSY,
                "the device memory is still registered",
            ));
        }
        Ok(())
    }
}

pub(crate) extern "C" fn alloc_dm(
    context: &Context,
    attributes: Option<&c::AllocDmAttr>,
) -> *const Dm {
    or_null(|| {
        let attributes = required(attributes)?;
        let alignment = 1_usize
            .checked_shl(attributes.log_align_req)
            .filter(|_| attributes.comp_mask == 0);
        let alignment = alignment.ok_or(Failure::invalid(
            "device memory takes no comp_mask, and an alignment that fits in a word",
        ))?;
        let memory = context.context.alloc_dm(attributes.length, alignment)?;
        let c = c::Dm {
            context: context.into(),
            memcpy_to_dm,
            memcpy_from_dm,
            comp_mask: c::IBV_DM_MASK_HANDLE,
            handle: memory.handle(),
        };
        Ok(context.registry.adopt(Dm {
            c,
            memory,
            registry: context.registry.clone(),
        }))
    })
}

pub(crate) extern "C" fn free_dm(dm: Doomed<Dm>) -> c_int {
    dm.destroy()
}

unsafe extern "C" fn memcpy_to_dm(dm: &Dm, offset: u64, from: *const u8, length: usize) -> c_int {
    or_errno(|| {
        // SAFETY: the program passes `length` readable bytes.
        let source = unsafe { array(from, length) }?;
        Ok(dm.memory.write_at(offset as usize, source)?)
    })
}

unsafe extern "C" fn memcpy_from_dm(to: *mut u8, dm: &Dm, offset: u64, length: usize) -> c_int {
    or_errno(|| {
        if to.is_null() || length > dm.memory.len() {
            return Err(Failure::Errno(
                libc::EFAULT,
                "the copy is longer than the device memory, or has no target",
            ));
        }
        // SAFETY: the program passes `length` writable bytes, which this initialises.
        let target = unsafe {
            to.write_bytes(0, length);
            slice::from_raw_parts_mut(to, length)
        };
        Ok(dm.memory.read_at(offset as usize, target)?)
    })
}
