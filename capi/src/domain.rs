//! Protection domains, and the thread and parent domains through which a program sheds locks.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use uverbs::ProtectionDomain;
use uverbs::internal::ThreadDomain;
use uverbs::internal::prelude::*;

use crate::boundary::{Result, only, or_null, required};
use crate::c;
use crate::context::Context;
use crate::lock::Threading;
use crate::object::{Doomed, Object, Registry, locked};

#[repr(C)]
pub(crate) struct Pd {
    pub(crate) c: c::Pd,
    /// That of the queues that are made on it.
    pub(crate) threading: Threading,
    domain: Mutex<ProtectionDomain>,
    /// What a parent domain stands on.
    parts: Option<(Arc<Pd>, Option<Arc<Td>>)>,
    registry: Registry,
}

impl Pd {
    pub(crate) fn domain(&self) -> ProtectionDomain {
        locked(&self.domain).clone()
    }

    pub(crate) fn thread_domain(&self) -> Option<ThreadDomain> {
        self.parts.as_ref()?.1.as_ref()?.domain.clone()
    }

    /// A hold for an object that is made on it.
    pub(crate) fn share(&self) -> Result<Arc<Self>> {
        self.registry.share(self)
    }
}

impl Object for Pd {
    fn registry(&self) -> &Registry {
        &self.registry
    }

    fn retire(&self) -> Result<()> {
        if self.parts.is_none() {
            locked(&self.domain).try_close()?;
        }
        Ok(())
    }
}

#[repr(C)]
pub(crate) struct Td {
    c: c::Td,
    domain: Option<ThreadDomain>,
    registry: Registry,
}

impl Object for Td {
    fn registry(&self) -> &Registry {
        &self.registry
    }
}

fn adopt(
    context: &Context,
    domain: ProtectionDomain,
    parts: Option<(Arc<Pd>, Option<Arc<Td>>)>,
) -> *const Pd {
    let threading = match parts {
        // SAFETY: that is what a thread domain promises, for the queues that are made in it.
        Some((_, Some(_))) => unsafe { Threading::promised() },
        _ => context.threading,
    };
    context.registry.adopt(Pd {
        c: c::Pd {
            context: context.into(),
            handle: domain.handle(),
        },
        threading,
        domain: Mutex::new(domain),
        parts,
        registry: context.registry.clone(),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: Option<&Context>) -> *const Pd {
    or_null(|| {
        let context = required(context)?;
        Ok(adopt(context, context.context.alloc_pd()?, None))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: Doomed<Pd>) -> c_int {
    pd.destroy()
}

pub(crate) extern "C" fn alloc_parent_domain(
    context: &Context,
    attributes: Option<&c::ParentDomainInitAttr>,
) -> *const Pd {
    or_null(|| {
        let attributes = required(attributes)?;
        only(
            attributes.comp_mask,
            c::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
            "a parent domain with its own allocator",
        )?;
        let pd = context.registry.share(required(attributes.pd)?)?;
        let td = attributes
            .td
            .map(|td| context.registry.share(td))
            .transpose()?;
        Ok(adopt(context, pd.domain(), Some((pd, td))))
    })
}

pub(crate) extern "C" fn alloc_td(context: &Context, comp_mask: Option<&u32>) -> *const Td {
    or_null(|| {
        only(
            *required(comp_mask)?,
            0_u32,
            "a thread domain with a comp_mask",
        )?;
        let c = c::Td {
            context: context.into(),
        };
        Ok(context.registry.adopt(Td {
            c,
            domain: context.context.alloc_td()?,
            registry: context.registry.clone(),
        }))
    })
}

pub(crate) extern "C" fn dealloc_td(td: Doomed<Td>) -> c_int {
    td.destroy()
}
