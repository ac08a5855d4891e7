//! Where rings and doorbell records come from: the program's allocator, or else our own pages.

#![allow(unsafe_code)]

use std::sync::Arc;

use uverbs_abi::DriverId;

use super::context::Context;
use super::record::Record;
use crate::{Host, Pages, Result, RingAllocator};

/// What memory is for, with the codes of `MLX5DV_RES_TYPE_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Qp = 1,
    Record = 3,
    Srq = 4,
    Cq = 5,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Lender(pub(super) Option<Arc<dyn RingAllocator>>);

impl Lender {
    fn borrow(&self, len: usize, alignment: usize, purpose: Purpose) -> Result<Option<Pages>> {
        let Some(allocator) = &self.0 else {
            return Ok(None);
        };
        let code = u64::from(DriverId::MLX5.0) << u32::BITS | purpose as u64;
        let pages = allocator.allocate(len, alignment, code)?;
        // A QP's WQEs are written before they are read, and the CPU may not reach them at all.
        if let Some(pages) = pages.as_ref().filter(|_| purpose != Purpose::Qp) {
            // SAFETY: the memory is ours now, and no adapter knows of it yet.
            unsafe { pages.start().write_bytes(0, pages.size()) };
        }
        Ok(pages)
    }

    pub(super) fn ring(&self, host: &dyn Host, len: usize, purpose: Purpose) -> Result<Pages> {
        let page_size = host.page_size();
        let lent = self.borrow(len.next_multiple_of(page_size), page_size, purpose)?;
        lent.map_or_else(|| host.allocate(len), Ok)
    }

    pub(super) fn record(&self, context: &Context) -> Result<Record> {
        let line = context.records.line();
        match self.borrow(line, line, Purpose::Record)? {
            Some(memory) => Ok(Record::alone_in(memory)),
            None => context.records.allocate(&*context.host),
        }
    }
}
