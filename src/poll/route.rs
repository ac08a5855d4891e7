//! The poller's ends of the slot tables of one QP or SRQ.

use uverbs_providers::AnyView;

use super::SharedReceives;
use crate::slots::{Consumer, RecvSlot, SendSlot, Unordered};

/// The work queues of one owner that report to this CQ. With its key, it fills a cache line.
#[derive(Debug)]
pub(crate) struct Route<H> {
    /// These two are for queues that complete in order.
    pub(super) sends: Option<Consumer<SendSlot<H>>>,
    pub(super) receives: Option<Consumer<RecvSlot<H>>>,
    pub(super) rest: Option<Box<Rest<H>>>,
}

/// What plain completions of ordered queues don't need.
#[derive(Debug)]
pub(super) struct Rest<H> {
    pub(super) unordered_sends: Option<Unordered<SendSlot<H>>>,
    pub(super) unordered_receives: Option<Unordered<RecvSlot<H>>>,
    pub(super) shared: Option<SharedReceives<H>>,
    pub(super) view: AnyView,
    /// False for the C interface.
    pub(super) typed: bool,
    /// Set while the last CQEs of a reset or destroyed QP are read. Its memory may be freed.
    pub(super) is_gone: bool,
    /// The number of the latest send whose CQE came before that of an earlier read.
    pub(super) held_back: Option<u32>,
}

/// Where an owner's receives come from.
#[derive(Debug)]
pub(crate) enum Receives<H> {
    Own(Consumer<RecvSlot<H>>),
    Shared(SharedReceives<H>),
}

impl<H> Route<H> {
    /// A half that is `None` reports to another CQ, or doesn't exist.
    pub(crate) fn new(
        sends: Option<Consumer<SendSlot<H>>>,
        receives: Option<Receives<H>>,
        view: AnyView,
        typed: bool,
    ) -> Self {
        let (receives, shared) = match receives {
            None => (None, None),
            Some(Receives::Own(own)) => (Some(own), None),
            Some(Receives::Shared(table)) => (None, Some(table)),
        };
        let (sends, unordered_sends) = by_order(sends);
        let (receives, unordered_receives) = by_order(receives);
        let rest = Rest {
            unordered_sends,
            unordered_receives,
            shared,
            view,
            typed,
            is_gone: false,
            held_back: None,
        };
        Self {
            sends,
            receives,
            rest: Some(Box::new(rest)),
        }
    }

    pub(super) fn has_receives(&self) -> bool {
        let elsewhere = |rest: &Rest<H>| rest.shared.is_some() || rest.unordered_receives.is_some();
        self.receives.is_some() || self.rest.as_deref().is_some_and(elsewhere)
    }
}

fn by_order<E>(end: Option<Consumer<E>>) -> (Option<Consumer<E>>, Option<Unordered<E>>) {
    match end.map(Unordered::new) {
        None => (None, None),
        Some(Ok(unordered)) => (None, Some(unordered)),
        Some(Err(ordered)) => (Some(ordered), None),
    }
}

/// The route of an unknown owner, which has no queues.
impl<H> Default for Route<H> {
    fn default() -> Self {
        Self {
            sends: None,
            receives: None,
            rest: None,
        }
    }
}
