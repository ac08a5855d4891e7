//! What a shared receive queue's poster and its pollers have in common.

#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, Weak};

use uverbs_providers::{AnySharedRing, SharedRing};

use super::Gate;
use crate::slots::{Claim, RecvSlot, SharedProducer, SharedTable};

/// The posting end. It lies behind a gate, since a poller may have to post a request again.
#[derive(Debug)]
pub(crate) struct Poster<H> {
    pub(crate) ring: AnySharedRing,
    pub(crate) slots: SharedProducer<RecvSlot<H>>,
    pub(crate) staged: u32,
}

impl<H> Poster<H> {
    /// Takes back the slots that pollers have emptied, and says how many are still in use.
    #[inline(always)]
    pub(crate) fn reclaim(&mut self) -> u32 {
        let ring = &mut self.ring;
        // SAFETY: a poller gives a slot back only for its CQE, and once.
        self.slots.reclaim(|slot| unsafe { ring.release(slot) });
        self.slots.in_use()
    }

    /// Keeps the request whose WQE was just staged.
    #[inline(always)]
    pub(crate) fn keep(&mut self, request: RecvSlot<H>) {
        self.slots.fill(request.tag, request);
        self.staged += 1;
    }

    #[inline(always)]
    pub(crate) fn ring_doorbell(&mut self) {
        if self.staged != 0 {
            // SAFETY: that many were staged.
            unsafe { self.ring.ring(mem::take(&mut self.staged)) };
        }
    }
}

/// A poller's way to a shared receive queue.
#[derive(Debug)]
pub(crate) struct SharedReceives<H> {
    pub(crate) table: Arc<SharedTable<RecvSlot<H>>>,
    pub(crate) poster: Weak<Gate<Poster<H>>>,
}

impl<H> SharedReceives<H> {
    /// Posts a request again that the adapter handed back unused, or else returns it.
    #[cold]
    pub(super) fn post_again(&self, request: RecvSlot<H>, claim: Claim<'_>) -> Option<RecvSlot<H>> {
        let Some(gate) = self.poster.upgrade() else {
            return Some(request);
        };
        let mut poster = gate.visit();
        // Its slot is freed last, and so reused last: the kernel has yet to read that WQE.
        poster.reclaim();
        drop(claim);
        poster.reclaim();
        // SAFETY: its slot was released just now, and nothing has been staged since.
        let Some(tag) = (unsafe { poster.ring.stage_again(request.tag) }) else {
            return Some(request);
        };
        poster.keep(RecvSlot { tag, ..request });
        poster.ring_doorbell();
        None
    }
}
