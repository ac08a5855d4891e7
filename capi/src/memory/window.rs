//! Memory windows. Binding one is a send request.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use uverbs::internal::prelude::*;
use uverbs::memory::{MemoryWindow, WindowType};

use crate::boundary::{Failure, Result, or_null};
use crate::c;
use crate::domain::Pd;
use crate::object::{Doomed, Object, Registry, locked};

#[repr(C)]
pub(crate) struct Mw {
    pub(crate) c: c::Mw,
    window: Mutex<MemoryWindow>,
    pd: Arc<Pd>,
}

impl Object for Mw {
    fn registry(&self) -> &Registry {
        self.pd.registry()
    }

    fn retire(&self) -> Result<()> {
        Ok(locked(&self.window).close_in_place()?)
    }
}

pub(crate) extern "C" fn alloc_mw(pd: &Pd, r#type: u32) -> *const Mw {
    or_null(|| {
        let capabilities = pd.domain().context().attributes().capabilities();
        if !capabilities.contains(uverbs::Capabilities::MEMORY_WINDOWS) {
            return Err(Failure::Errno(
                libc::EOPNOTSUPP,
                "the device has no memory windows",
            ));
        }
        let window = pd.domain().alloc_mw(match r#type {
            c::IBV_MW_TYPE_1 => WindowType::One,
            c::IBV_MW_TYPE_2 => WindowType::Two,
            _ => return Err(Failure::invalid("a window's type is 1 or 2")),
        })?;
        let c = c::Mw {
            context: pd.c.context.clone(),
            pd: pd.into(),
            rkey: window.rkey().get().into(),
            handle: window.handle(),
            r#type,
        };
        Ok(pd.registry().adopt(Mw {
            c,
            window: Mutex::new(window),
            pd: pd.share()?,
        }))
    })
}

pub(crate) extern "C" fn dealloc_mw(mw: Doomed<Mw>) -> c_int {
    mw.destroy()
}
