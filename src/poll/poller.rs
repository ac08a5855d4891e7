//! Turns a CQ's entries into completions, and clears up after a QP that has ended.

use std::iter;

use uverbs_providers::{CompletionRing, Entry, Position, Provider, Quirks};

use super::fast::{self, FastPoll};
use super::resolve::{Resolved, TagSearch, resolve};
use super::routes::Routes;
use super::{Backlog, Completion, Owner, Route, Status, late_reads};
use crate::Level;
use crate::slots::{Consumer, Unordered};

/// Why the adapter has stopped using a QP's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It still exists. Its completions count, and the rest of its requests are flushed.
    Aborted,
    /// It was reset or destroyed. Its completions are dropped.
    Gone,
}

/// All of a CQ's polling state but the ring, so that the code can be generic over that.
#[derive(Debug)]
pub(crate) struct Poller<L: Level> {
    routes: Routes<Route<L::Held>>,
    search: TagSearch,
    /// Completions that come before the ring's. The fast path doesn't look here.
    pub(super) backlog: Backlog<L>,
}

impl<L: Level> Poller<L> {
    pub(super) fn new() -> Self {
        Self {
            routes: Routes::new(),
            search: TagSearch::default(),
            backlog: Backlog::default(),
        }
    }

    /// As [`fast::poll`].
    #[inline(always)]
    pub(crate) fn try_fast<A: Provider, const PUBLISH: bool, T>(
        &mut self,
        ring: &mut A::Cq,
        deliver: impl FnOnce(Completion<L>) -> T,
    ) -> FastPoll<T> {
        fast::poll::<A, PUBLISH, L, T>(ring, &mut self.routes, deliver)
    }

    /// The general path. With `PUBLISH`, the completion's CQE is handed back to the adapter too.
    #[inline(always)]
    pub(crate) fn next_of_any_kind<A: Provider, const PUBLISH: bool>(
        &mut self,
        ring: &mut A::Cq,
    ) -> Option<Completion<L>> {
        loop {
            if !self.backlog.is_empty()
                && let Some(completion) = self.backlog.pop()
            {
                return Some(completion);
            }
            let entry = ring.peek()?;
            let qp_number = entry.qp_number();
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
        }
    }

    pub(crate) fn attach(&mut self, owner: Owner, route: Route<L::Held>) {
        self.routes.insert(owner, route);
    }

    /// The adapter has stopped using the owner's requests, and all of its CQEs lie before `end`.
    pub(super) fn detach<A: Provider>(
        &mut self,
        ring: &mut A::Cq,
        end: &Position,
        owner: Owner,
        ending: Ending,
    ) {
        if let Some(rest) = &mut self.routes.get(owner).rest {
            rest.is_gone = ending == Ending::Gone;
        }
        self.drain_to::<A>(end, ring);
        // An SRQ's requests stay in its own table.
        if let Owner::Qp(qp_number) = owner {
            self.flush(qp_number);
            if ending == Ending::Gone {
                self.backlog.cancel(qp_number);
            }
        }
        if ending == Ending::Gone {
            self.routes.remove(owner);
        }
    }

    /// Moves the completions before `end` from the ring to the backlog.
    pub(super) fn drain_to<A: Provider>(&mut self, end: &Position, ring: &mut A::Cq) {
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
