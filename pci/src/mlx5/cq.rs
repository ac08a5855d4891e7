//! Completion queues.

use std::sync::Arc;

use uverbs_abi::mlx5::cqe::Cqe;
use uverbs_abi::mlx5::firmware::{self, CreateCq, ModifyCq};
use uverbs_emulator::hca::{CompletionRing, Cq};
use uverbs_emulator::memory::Pinned;
use uverbs_emulator::mlx5::{CqContext, CqRing};

use super::Mlx5;
use super::capabilities::LOG_MAX_ENTRIES;
use super::objects::Kind;
use super::request::{Pages, Request, Result, record};
use crate::Guest;

/// The modifiers of `ModifyCq`.
const MODERATE: u16 = 0;
const RESIZE: u16 = 1;

/// The ring that a context describes, and the size of its entries.
fn ring(guest: &Guest, context: &firmware::CqContext, addresses: &[u8]) -> Result<(Pinned, usize)> {
    let (log_count, wide) = (context.log_cq_size, context.cqe_sz);
    require!(
        log_count <= LOG_MAX_ENTRIES,
        BadParameter,
        "log_cq_size is {log_count}"
    );
    require!(wide <= 1, BadParameter, "cqe_sz is {wide}");
    let entry_size = size_of::<Cqe>() << wide;
    let pages = Pages {
        addresses,
        log_size: context.log_page_size,
        offset: context.page_offset,
    };
    Ok((pages.pin(guest, entry_size << log_count)?, entry_size))
}

impl Mlx5 {
    pub(super) fn create_cq(&mut self, request: Request<'_>) -> Result<u32> {
        let (CreateCq { context }, addresses) = request.split()?;
        let is_plain = !context.cc && !context.cqe_comp_en;
        require!(
            is_plain,
            BadParameter,
            "collapsed and compressed CQEs were not offered"
        );
        self.objects.check(Kind::Uar, context.uar_page)?;
        let (slots, entry_size) = ring(&self.guest, &context, addresses)?;
        let ring = CqRing::new(CqContext {
            slots,
            entry_size,
            record: record(&self.guest, context.dbr_addr)?,
            uar: context.uar_page,
            ignore_overrun: context.oi,
            clock: Arc::clone(&self.clock),
        });
        let number = self.objects.next(Kind::Cq)?;
        self.objects
            .insert(Kind::Cq, number, vec![(Kind::Eq, context.eqn)])?;
        self.hca
            .cqs
            .insert(number, Cq::new(number, Box::new(ring), context.eqn));
        Ok(number)
    }

    pub(super) fn modify_cq(&mut self, request: Request<'_>) -> Result<()> {
        let (ModifyCq { cqn, context }, addresses) = request.split()?;
        let cq = self.hca.cqs.get_mut(&cqn);
        let old = cq.and_then(|cq| cq.ring.downcast::<CqRing>());
        let old = old.ok_or_else(|| refusal!(BadResource, "there is no Cq {cqn:#x}"))?;
        match request.modifier {
            // Moderation only allows an event to be late, and none is.
            MODERATE => Ok(()),
            RESIZE => {
                let (slots, entry_size) = ring(&self.guest, &context, addresses)?;
                require!(
                    entry_size == old.entry_size(),
                    BadParameter,
                    "cqe_sz can't change"
                );
                let fits = old.can_resize(1 << context.log_cq_size);
                require!(fits, BadSize, "the queue holds more completions than that");
                old.resize(slots);
                Ok(())
            }
            modifier => Err(refusal!(BadParameter, "the modifier is {modifier}")),
        }
    }

    pub(super) fn destroy_cq(&mut self, number: u32) -> Result<()> {
        self.objects.remove(Kind::Cq, number)?;
        self.hca.cqs.remove(&number);
        Ok(())
    }
}
