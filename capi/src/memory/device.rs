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

    fn abandon(&self) {
        self.memory.abandon();
    }
}

pub(crate) extern "C" fn alloc_dm(
    context: &Context,
    attributes: Option<&c::AllocDmAttr>,
) -> *const Dm {
    or_null(|| {
        let attributes = required(attributes)?;
        if context.context.attributes().max_dm_size() == 0 {
            return Err(Failure::Errno(
                libc::EOPNOTSUPP,
                "the device has no memory of its own",
            ));
        }
        let alignment = 1_usize
            .checked_shl(attributes.log_align_req)
            .filter(|_| attributes.comp_mask == 0);
        let alignment = alignment.ok_or(Failure::invalid(
            "device memory takes no comp_mask, and an alignment that fits in a word",
        ))?;
        Ok(adopt(
            context,
            context.context.alloc_dm(attributes.length, alignment)?,
        ))
    })
}

fn adopt(context: &Context, memory: DeviceMemory) -> *const Dm {
    let c = c::Dm {
        context: context.into(),
        memcpy_to_dm,
        memcpy_from_dm,
        comp_mask: c::IBV_DM_MASK_HANDLE,
        handle: memory.handle(),
    };
    context.registry.adopt(Dm {
        c,
        memory,
        registry: context.registry.clone(),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_import_dm(context: Option<&Context>, handle: u32) -> *const Dm {
    or_null(|| {
        let context = required(context)?;
        Ok(adopt(context, context.context.import_dm(handle)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_unimport_dm(dm: Doomed<Dm>) {
    dm.unimport();
}

pub(crate) extern "C" fn free_dm(dm: Doomed<Dm>) -> c_int {
    dm.destroy()
}

fn check_copy(dm: &Dm, offset: u64, length: usize) -> Result<()> {
    let end = (offset as usize).checked_add(length);
    if end.is_none_or(|end| end > dm.memory.len()) {
        return Err(Failure::Errno(
            libc::EFAULT,
            "the copy reaches past the device memory",
        ));
    }
    if !(offset as usize | length).is_multiple_of(size_of::<u32>()) {
        return Err(Failure::invalid(
            "device memory is copied in aligned words of four bytes",
        ));
    }
    Ok(())
}

unsafe extern "C" fn memcpy_to_dm(dm: &Dm, offset: u64, from: *const u8, length: usize) -> c_int {
    or_errno(|| {
        check_copy(dm, offset, length)?;
        // SAFETY: the program passes `length` readable bytes.
        let source = unsafe { array(from, length) }?;
        Ok(dm.memory.write_at(offset as usize, source)?)
    })
}

unsafe extern "C" fn memcpy_from_dm(to: *mut u8, dm: &Dm, offset: u64, length: usize) -> c_int {
    or_errno(|| {
        check_copy(dm, offset, length)?;
        required(std::ptr::NonNull::new(to))?;
        // SAFETY: the program passes `length` writable bytes, which this initialises.
        let target = unsafe {
            to.write_bytes(0, length);
            slice::from_raw_parts_mut(to, length)
        };
        Ok(dm.memory.read_at(offset as usize, target)?)
    })
}
