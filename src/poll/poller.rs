//! Reads a CQ's ring and its mailbox, in the right order.

use std::collections::VecDeque;
use std::convert::identity;
use std::sync::Arc;
use std::{iter, mem};

use uverbs_providers::{
    AnyCompletionRing, CompletionRing, Entry, Listed, Position, Provider, Quirks, dispatch,
    unlikely,
};

use super::fast::{self, FastPoll};
use super::mailbox::Notification;
use super::resolve::{Resolved, TagSearch, resolve};
use super::routes::Routes;
use super::{Completion, Ending, Mailbox, Owner, Route, Status, late_reads};
use crate::Level;
use crate::memory::Held;
use crate::slots::{Consumer, Unordered};

/// All of a CQ's polling state but the ring, so that the code can be generic over that.
#[derive(Debug)]
pub(crate) struct Poller<L: Level> {
    mailbox: Arc<Mailbox<L::Held>>,
    routes: Routes<Route<L::Held>>,
    search: TagSearch,
    /// Completions that come before the ring's. The mailbox's flag stays up while there are any.
    backlog: VecDeque<Completion<L>>,
    /// What the general path found. Were it returned, the fast path would have to build its
    /// own result in the same memory, and not in registers.
    found: Option<Completion<L>>,
}

impl<L: Level> Poller<L> {
    pub(crate) fn new(mailbox: Arc<Mailbox<L::Held>>) -> Self {
        Self {
            mailbox,
            routes: Routes::new(),
            search: TagSearch::default(),
            backlog: VecDeque::new(),
            found: None,
        }
    }

    /// The next completion. With `PUBLISH`, its CQE is handed back to the adapter too.
    #[inline(always)]
    pub(crate) fn next<const PUBLISH: bool>(
        &mut self,
        ring: &mut AnyCompletionRing,
    ) -> Option<Completion<L>> {
        dispatch!(AnyCompletionRing, &mut *ring, ring: A => {
            if !A::IS_FIRST {
                unlikely();
            }
            match self.try_fast::<A, PUBLISH, _>(ring, identity) {
                FastPoll::Empty => return None,
                FastPoll::Found(completion) => return Some(completion),
                FastPoll::Declined => {}
            }
        }, else => unlikely());
        self.find::<PUBLISH>(ring);
        self.found.take()
    }

    #[inline(always)]
    pub(crate) fn is_idle(&self, ring: &mut impl CompletionRing) -> bool {
        ring.peek().is_none() && self.mailbox.is_quiet()
    }

    /// As [`fast::poll`].
    #[inline(always)]
    pub(crate) fn try_fast<A: Provider, const PUBLISH: bool, T>(
        &mut self,
        ring: &mut A::Cq,
        deliver: impl FnOnce(Completion<L>) -> T,
    ) -> FastPoll<T> {
        fast::poll::<A, PUBLISH, L, T>(ring, &self.mailbox, &mut self.routes, deliver)
    }

    #[inline(never)]
    fn find<const PUBLISH: bool>(&mut self, ring: &mut AnyCompletionRing) {
        dispatch!(AnyCompletionRing, ring, ring: A => self.found = self.next_of_any_kind::<A, PUBLISH>(ring));
    }

    /// The general path.
    #[inline(always)]
    pub(super) fn next_of_any_kind<A: Provider, const PUBLISH: bool>(
        &mut self,
        ring: &mut A::Cq,
    ) -> Option<Completion<L>> {
        let mut has_idled = false;
        loop {
            let entry = ring.peek();
            if self.mailbox.is_raised() {
                self.settle::<A>(ring);
                match self.backlog.pop_front() {
                    Some(completion) => return Some(completion),
                    None => continue,
                }
            }
            if entry.is_none() && !mem::replace(&mut has_idled, true) && self.mailbox.idle() {
                continue;
            }
            let (qp_number, entry) = (entry?.qp_number(), entry?);
            let resolved = resolve::<A, L>(&mut self.routes, &mut self.search, entry);
            let completion = conclude::<PUBLISH, L>(resolved, ring);
            self.release_held_back::<A>(qp_number);
            if completion.is_some() {
                return completion;
            }
        }
    }

    /// Moves the sends that no longer wait for a read to the backlog.
    #[inline(always)]
    fn release_held_back<A: Provider>(&mut self, qp_number: u32) {
        if A::QUIRKS.contains(Quirks::SENDS_PASS_READS) {
            let route = self.routes.get(Owner::Qp(qp_number));
            let released = iter::from_fn(|| late_reads::release(A::QUIRKS, route, qp_number));
            self.backlog.extend(released.filter(Completion::is_wanted));
            self.flag_backlog();
        }
    }

    fn flag_backlog(&self) {
        if !self.backlog.is_empty() {
            self.mailbox.raise();
        }
    }

    /// Acts on the notifications that have come.
    #[cold]
    #[inline(never)]
    pub(crate) fn settle<A: Provider>(&mut self, ring: &mut A::Cq) {
        let notifications = self.mailbox.collect().0;
        self.apply::<A>(notifications, ring);
    }

    /// Runs `resize` with notifications drained and blocked, since they hold positions in the old ring.
    pub(crate) fn while_settled<A: Provider, T>(
        &mut self,
        ring: &mut A::Cq,
        resize: impl FnOnce(&mut A::Cq) -> T,
    ) -> T {
        let mailbox = Arc::clone(&self.mailbox);
        let (notifications, _blocked) = mailbox.collect();
        self.apply::<A>(notifications, ring);
        resize(ring)
    }

    fn apply<A: Provider>(&mut self, notifications: Vec<Notification<L::Held>>, ring: &mut A::Cq) {
        for notification in notifications {
            match notification {
                Notification::Attached { owner, route } => self.routes.insert(owner, route),
                Notification::Detached { owner, ending, end } => {
                    self.drain_to::<A>(&end, ring);
                    // An SRQ's requests stay in its own table.
                    if let Owner::Qp(qp_number) = owner {
                        self.flush(qp_number);
                    }
                    if ending == Ending::Gone {
                        self.forget(owner);
                    }
                }
            }
        }
        self.flag_backlog();
    }

    /// Moves the completions before `end` from the ring to the backlog.
    fn drain_to<A: Provider>(&mut self, end: &Position, ring: &mut A::Cq) {
        while ring.seek_before(end) {
            let Some(entry) = ring.peek() else { break };
            let qp_number = entry.qp_number();
            let resolved = resolve::<A, L>(&mut self.routes, &mut self.search, entry);
            self.backlog.extend(conclude::<true, L>(resolved, ring));
            self.release_held_back::<A>(qp_number);
        }
    }

    /// Completes the requests that the adapter will never report.
    fn flush(&mut self, qp_number: u32) {
        let Route {
            sends,
            receives,
            rest: Some(rest),
        } = self.routes.get(Owner::Qp(qp_number))
        else {
            return;
        };
        let sends = outstanding(sends, &mut rest.unordered_sends);
        self.backlog
            .extend(sends.map(|slot| Completion::of_send(qp_number, slot, Status::Flushed)));
        let receives = outstanding(receives, &mut rest.unordered_receives);
        self.backlog
            .extend(receives.map(|slot| Completion::flushed(qp_number, slot)));
    }

    /// Drops a queue pair's completions, except as far as buffers and waiters need them.
    fn forget(&mut self, owner: Owner) {
        self.routes.remove(owner);
        self.backlog.retain_mut(|completion| {
            if Owner::Qp(completion.qp_number) != owner {
                return true;
            }
            let posted = completion.status != Status::Unmatched;
            completion.status = Status::Cancelled;
            L::HOLDS_BUFFERS
                && posted
                && (completion.signaled || !Held::holds_nothing(&completion.held))
        });
    }
}

/// Consumes the CQE if it is finished with, and gives the completion if the caller wants it.
#[inline(always)]
fn conclude<const PUBLISH: bool, L: Level>(
    resolved: Resolved<'_, L>,
    ring: &mut impl CompletionRing,
) -> Option<Completion<L>> {
    let (completion, decoded) = match resolved {
        Resolved::Own(completion, decoded) => (Some(completion), Some(decoded)),
        Resolved::Older(completion) => (Some(completion), None),
        Resolved::HeldBack(decoded) => (None, Some(decoded)),
    };
    if let Some(decoded) = decoded {
        decoded.consume::<PUBLISH>(ring);
    }
    completion.filter(Completion::is_wanted)
}

/// Takes every request of a queue, whichever kind its table is.
fn outstanding<'a, E>(
    ordered: &'a mut Option<Consumer<E>>,
    unordered: &'a mut Option<Unordered<E>>,
) -> impl Iterator<Item = E> {
    iter::from_fn(|| ordered.as_mut()?.pop()).chain(unordered.iter_mut().flat_map(Unordered::drain))
}
