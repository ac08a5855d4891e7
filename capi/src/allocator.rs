//! The functions with which a parent domain lends the program's memory for rings.

use std::ptr::NonNull;
use std::sync::Arc;

use uverbs::internal::providers::{self, Pages, RingAllocator};
use uverbs::internal::{dofork_range, dontfork_range, os_error};

use crate::c;

/// `IBV_ALLOCATOR_USE_DEFAULT`.
const USE_DEFAULT: usize = usize::MAX;

/// Whatever it lends to keeps the parent domain alive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allocator {
    alloc: c::AllocFn,
    free: c::FreeFn,
    /// The addresses that both functions get.
    pd: usize,
    pd_context: usize,
}

/// Memory that goes back to the program on drop.
struct Loan {
    lender: Allocator,
    start: usize,
    /// The bytes that are hidden from forked children.
    hidden: usize,
    purpose: u64,
}

impl Allocator {
    /// That of the parent domain at `pd`, if it has one.
    pub(crate) fn of(
        attributes: &c::ParentDomainInitAttr,
        pd: usize,
    ) -> Option<Arc<dyn RingAllocator>> {
        let has = |field| attributes.comp_mask & field != 0;
        if !has(c::IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
            return None;
        }
        Some(Arc::new(Self {
            alloc: attributes.alloc?,
            free: attributes.free?,
            pd,
            pd_context: if has(c::IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) {
                attributes.pd_context
            } else {
                0
            },
        }))
    }
}

impl RingAllocator for Allocator {
    fn allocate(
        &self,
        len: usize,
        alignment: usize,
        purpose: u64,
    ) -> providers::Result<Option<Pages>> {
        // SAFETY: the program gave this function for this use.
        let memory = unsafe { (self.alloc)(self.pd, self.pd_context, len, alignment, purpose) };
        if memory.addr() == USE_DEFAULT {
            return Ok(None);
        }
        let Some(start) = NonNull::new(memory) else {
            let cause = "the parent domain's allocator gave no memory";
            return Err(os_error(cause, libc::ENOMEM).into());
        };
        let mut loan = Loan {
            lender: *self,
            start: memory.expose_provenance(),
            hidden: 0,
            purpose,
        };
        dontfork_range(loan.start, len)?;
        loan.hidden = len;
        // SAFETY: the program leaves the memory to us until the loan ends.
        Ok(Some(unsafe { Pages::new(start, len, loan) }))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.hidden != 0 {
            // If this fails, children merely go on lacking the pages.
            let _ = dofork_range(self.start, self.hidden);
        }
        let Allocator {
            free,
            pd,
            pd_context,
            ..
        } = self.lender;
        // SAFETY: the memory came from the matching function, and the adapter is done with it.
        unsafe { free(pd, pd_context, self.start, self.purpose) };
    }
}
