//! Protection domains, and the thread and parent domains through which a program sheds locks.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock};

use uverbs::ProtectionDomain;
use uverbs::internal::ThreadDomain;
use uverbs::internal::prelude::*;
use uverbs::internal::providers::RingAllocator;

use crate::allocator::Allocator;
use crate::boundary::{Result, known, or_null, required};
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
    /// A parent domain's allocator, and the stand-in for `domain` that makes queues with it.
    lending: OnceLock<(Arc<dyn RingAllocator>, ProtectionDomain)>,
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

    /// Where to make a queue pair or a shared receive queue.
    pub(crate) fn domain_for_queues(&self) -> ProtectionDomain {
        self.lending
            .get()
            .map_or_else(|| self.domain(), |(_, domain)| domain.clone())
    }

    pub(crate) fn allocator(&self) -> Option<Arc<dyn RingAllocator>> {
        self.lending
            .get()
            .map(|(allocator, _)| Arc::clone(allocator))
    }

    pub(crate) fn is_parent(&self) -> bool {
        self.parts.is_some()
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

    fn abandon(&self) {
        if self.parts.is_none() {
            locked(&self.domain).abandon();
        }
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

fn new_pd(
    context: &Context,
    domain: ProtectionDomain,
    parts: Option<(Arc<Pd>, Option<Arc<Td>>)>,
) -> Arc<Pd> {
    let threading = match parts {
        // SAFETY: that is what a thread domain promises, for the queues that are made in it.
        Some((_, Some(_))) => unsafe { Threading::promised() },
        _ => context.threading,
    };
    Arc::new(Pd {
        c: c::Pd {
            context: context.into(),
            handle: domain.handle(),
        },
        threading,
        domain: Mutex::new(domain),
        lending: OnceLock::new(),
        parts,
        registry: context.registry.clone(),
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: Option<&Context>) -> *const Pd {
    or_null(|| {
        let context = required(context)?;
        Ok(context
            .registry
            .adopt(new_pd(context, context.context.alloc_pd()?, None)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_import_pd(context: Option<&Context>, handle: u32) -> *const Pd {
    or_null(|| {
        let context = required(context)?;
        Ok(context
            .registry
            .adopt(new_pd(context, context.context.import_pd(handle)?, None)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_unimport_pd(pd: Doomed<Pd>) {
    pd.unimport();
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: Doomed<Pd>) -> c_int {
    pd.destroy()
}

pub(crate) extern "C" fn alloc_parent_domain(
    context: &Context,
    attributes: Option<&c::ParentDomainInitAttr>,
) -> *const Pd {
    const DEFINED: u32 = c::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS
        | c::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT
        | c::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC;
    or_null(|| {
        let attributes = required(attributes)?;
        known(attributes.comp_mask, DEFINED)?;
        let pd = context.registry.share(required(attributes.pd)?)?;
        let td = attributes
            .td
            .map(|td| context.registry.share(td))
            .transpose()?;
        let parent = new_pd(context, pd.domain(), Some((pd, td)));
        if let Some(allocator) = Allocator::of(attributes, Arc::as_ptr(&parent).expose_provenance())
        {
            let domain = parent.domain().with_allocator(Arc::clone(&allocator))?;
            parent.lending.get_or_init(|| (allocator, domain));
        }
        Ok(context.registry.adopt(parent))
    })
}

pub(crate) extern "C" fn alloc_td(context: &Context, comp_mask: Option<&u32>) -> *const Td {
    or_null(|| {
        known(*required(comp_mask)?, 0_u32)?;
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
