//! Memory regions: those that aren't registered here, re-registration, and advice.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use uverbs::internal::ImportedMr;
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, Advice, AdviseFlags};
use uverbs_abi::verbs as kernel;

use crate::boundary::{Failure, Result, array, guard, or_errno, or_null, required};
use crate::c;
use crate::domain::Pd;
use crate::object::{Doomed, Object, Registry, locked};

#[repr(C)]
pub(crate) struct Mr {
    pub(crate) c: c::Mr,
    region: Region,
    registry: Registry,
}

enum Region {
    /// Re-registration changes both parts.
    Own(Mutex<(uverbs::memory::Mr, Arc<Pd>)>),
    Imported(Mutex<ImportedMr>),
    Null,
}

impl Mr {
    pub(crate) fn is_own(&self) -> bool {
        matches!(self.region, Region::Own(_))
    }
}

impl Object for Mr {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn retire(&self) -> Result<()> {
        match &self.region {
            Region::Own(state) => Ok(locked(state).0.dereg_in_place()?),
            Region::Imported(region) => Ok(locked(region).dereg()?),
            Region::Null => Ok(()),
        }
    }

    fn abandon(&self) {
        match &self.region {
            Region::Own(state) => locked(state).0.abandon(),
            Region::Imported(region) => locked(region).abandon(),
            Region::Null => {}
        }
    }
}

fn publish(
    pd: &Pd,
    (addr, length): (usize, usize),
    [handle, lkey, rkey]: [u32; 3],
    region: Region,
) -> *const Mr {
    pd.registry().adopt(Mr {
        c: c::Mr {
            context: pd.c.context.clone(),
            pd: pd.into(),
            addr: addr.into(),
            length: length.into(),
            handle,
            lkey: lkey.into(),
            rkey: rkey.into(),
        },
        region,
        registry: pd.registry().clone(),
    })
}

/// `addr` is what the program reads back: a pointer, or an offset into what was registered.
pub(super) fn adopt(pd: &Pd, addr: usize, region: uverbs::memory::Mr) -> Result<*const Mr> {
    let (extent, names) = (
        (addr, region.len()),
        [region.handle(), region.lkey().get(), region.rkey().get()],
    );
    Ok(publish(
        pd,
        extent,
        names,
        Region::Own(Mutex::new((region, pd.share()?))),
    ))
}

pub(crate) extern "C" fn alloc_null_mr(pd: &Pd) -> *const Mr {
    or_null(|| {
        let lkey = pd.domain().context().extensions()?.null_key()?;
        Ok(publish(pd, (0, usize::MAX), [0, lkey, 0], Region::Null))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_import_mr(pd: Option<&Pd>, handle: u32) -> *const Mr {
    or_null(|| {
        let pd = required(pd)?;
        let region = ImportedMr::new(pd.domain().context(), handle)?;
        let (lkey, rkey, len) = region.describe();
        Ok(publish(
            pd,
            (0, len as usize),
            [handle, lkey, rkey],
            Region::Imported(Mutex::new(region)),
        ))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_unimport_mr(mr: Doomed<Mr>) {
    mr.unimport();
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
            let Region::Own(state) = &mr.region else {
                return Err(Failure::invalid(
                    "a null or imported region can't be changed",
                ));
            };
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
                    let (region, owner) = &mut *locked(state);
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
            None => return Err(Failure::invalid("there is no such advice")),
        };
        // SAFETY: the program passes a valid array.
        let ranges = unsafe { array(ranges, count as usize) }?;
        Ok(pd
            .domain()
            .advise_mr(advice, AdviseFlags::from_bits_retain(flags), ranges)?)
    })
}
