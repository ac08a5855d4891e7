//! What never changes about a queue pair, and how its slot tables join and leave its CQs.

use std::sync::Arc;

use uverbs_abi::verbs::{ExModifyQp, QpAttrMask, QpType};
use uverbs_providers::{AnyView, Ops, Quirks, RateLimit};

use super::{QpChanges, QpLimits, QpState};
use crate::command::{self, Handle};
use crate::poll::{Backlog, Ending, Owner, Receives, Route};
use crate::slots::{Producer, RecvSlot, SendSlot, Table};
use crate::{Context, CqHandle, Level, ObjectId, ProtectionDomain, Result, SrqHandle};

pub(super) type SendSlots<L> = Producer<SendSlot<<L as crate::level::sealed::Level>::Held>>;
pub(super) type RecvSlots<L> = Producer<RecvSlot<<L as crate::level::sealed::Level>::Held>>;

#[derive(Debug)]
pub(super) struct Identity<L: Level> {
    pub(super) id: ObjectId,
    pub(super) number: u32,
    pub(super) transport: QpType,
    /// False for the C interface, whose queues take requests when the stock provider's do.
    pub(super) typed: bool,
    pub(super) limits: QpLimits,
    pub(super) ops: Ops,
    pub(super) view: AnyView,
    pub(super) srq: Option<SrqHandle<L>>,
    /// A half that the transport lacks has no CQ, and a depth of zero.
    pub(super) send_cq: Option<CqHandle<L>>,
    pub(super) recv_cq: Option<CqHandle<L>>,
    pub(super) pd: ProtectionDomain,
}

#[derive(Debug)]
pub(super) struct Tables<L: Level> {
    pub(super) sends: Arc<Table<SendSlot<L::Held>>>,
    pub(super) receives: Arc<Table<RecvSlot<L::Held>>>,
}

impl<L: Level> Identity<L> {
    pub(super) fn context(&self) -> &Context {
        self.pd.context()
    }

    pub(super) fn has(&self, quirk: Quirks) -> bool {
        self.context().quirks().contains(quirk)
    }

    /// The CQs that know it, each once. Their order is the same for all QPs, so locks can be taken in it.
    pub(super) fn cqs(&self) -> Vec<&CqHandle<L>> {
        if !self.typed && self.has(Quirks::UNSLOTTED) {
            return Vec::new();
        }
        let mut cqs: Vec<_> = self.send_cq.iter().chain(&self.recv_cq).collect();
        cqs.sort_by_key(|cq| cq.id());
        cqs.dedup_by_key(|cq| cq.id());
        cqs
    }

    /// Makes empty slot tables, and tells the pollers of them.
    pub(super) fn attach(&self) -> (Tables<L>, SendSlots<L>, RecvSlots<L>) {
        let quirks = self.context().quirks();
        let (sends, send_slots, send_end) = Table::new(self.limits.send_depth, quirks);
        let (receives, recv_slots, recv_end) = Table::new(self.limits.recv_depth, quirks);
        let takes_early_posts = !self.typed
            && !self.has(Quirks::NO_EARLY_POSTS)
            && !self.has(Quirks::POSTS_ONLY_WHEN_READY);
        sends.set_open(takes_early_posts);
        receives.set_open(takes_early_posts);

        let mut send_end = Some(send_end);
        let mut recv_end = Some(match &self.srq {
            Some(srq) => Receives::Shared(srq.receives()),
            None => Receives::Own(recv_end),
        });
        for cq in self.cqs() {
            let serves =
                |half: &Option<CqHandle<L>>| half.as_ref().is_some_and(|it| it.id() == cq.id());
            let sends = send_end.take_if(|_| serves(&self.send_cq));
            let receives = recv_end.take_if(|_| serves(&self.recv_cq));
            let route = Route::new(sends, receives, self.view.clone(), self.typed);
            cq.attach(Owner::Qp(self.number), route);
        }
        (Tables { sends, receives }, send_slots, recv_slots)
    }

    /// As [`CqHandle::detach`].
    pub(super) fn detach(&self, tables: &Tables<L>, ending: Ending) -> Vec<Backlog<L>> {
        tables.close();
        let detach = |cq: &CqHandle<L>| cq.detach(Owner::Qp(self.number), ending);
        self.cqs().into_iter().filter_map(detach).collect()
    }

    /// Whether the CQEs of a flush would fit. A program that never uses the error state may have
    /// left no room for those of its unsignalled sends.
    pub(super) fn has_room_for_flush(&self, tables: &Tables<L>) -> bool {
        let receives = u32::from(self.cqs().len() == 1);
        let fits = |cq: &CqHandle<L>| cq.make_room() >= tables.sends.outstanding() + receives;
        tables.sends.outstanding() == 0 || self.send_cq.as_ref().is_none_or(fits)
    }

    pub(super) fn submit(
        &self,
        handle: &Handle,
        changes: &QpChanges,
        limit: RateLimit,
    ) -> Result<()> {
        let (context, mut base) = (self.context(), changes.0);
        base.qp_handle = handle.id();
        let has_offer =
            (context.provider().extensions()).is_ok_and(|it| it.has_ece_offer(&self.view));
        if !has_offer && !changes.mask().contains(QpAttrMask::RATE_LIMIT) {
            return command::modify_qp(context.channel(), &base);
        }
        let command = ExModifyQp {
            base,
            rate_limit: limit.rate,
            reserved: 0,
        };
        Ok(context
            .extensions()?
            .modify_qp(&self.view, limit, &mut |data| {
                Ok(command::modify_qp_ex(context.channel(), &command, data)?)
            })?)
    }

    pub(super) fn move_to(&self, handle: &Handle, state: QpState) -> Result<()> {
        self.submit(handle, &QpChanges::new().state(state), RateLimit::default())
    }
}

impl<L: Level> Tables<L> {
    pub(super) fn close(&self) {
        self.sends.set_open(false);
        self.receives.set_open(false);
    }
}
