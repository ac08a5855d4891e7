//! A CQ's ring and polling state behind their gate, and the poller's way to them.

#![allow(unsafe_code)]

use std::convert::identity;
use std::mem;
use std::sync::Arc;

use uverbs_providers::{
    AnyCompletionRing, FastProvider, Listed, Position, Provider, arms, dispatch, providers,
    unlikely,
};

use super::gate::{Inside, KEYS, Pass};
use super::{Backlog, Completion, Ending, FastPoll, Gate, Owner, Poller};
use crate::Level;
use crate::sys::{Channel, IdleHook};

/// What the poller uses, and so does a thread that makes or ends one of the CQ's QPs.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct CqState<L: Level> {
    /// It stays that of one provider.
    pub(crate) ring: AnyCompletionRing,
    pub(crate) poller: Poller<L>,
    pub(crate) capacity: u32,
    /// Whether the `CompletionQueue` has been dropped, so that nobody will poll again.
    pub(crate) is_abandoned: bool,
}

impl<L: Level> CqState<L> {
    /// Moves the completions before `end` out of the ring.
    pub(crate) fn drain_to(&mut self, end: &Position) {
        let poller = &mut self.poller;
        dispatch!(AnyCompletionRing, &mut self.ring, ring: A => poller.drain_to::<A>(end, ring));
    }

    /// As [`Poller::detach`].
    pub(crate) fn detach(&mut self, end: &Position, owner: Owner, ending: Ending) {
        let poller = &mut self.poller;
        dispatch!(AnyCompletionRing, &mut self.ring, ring: A => poller.detach::<A>(ring, end, owner, ending));
    }

    /// The completions that nobody will poll. Dropping them may run the program's code, so that is
    /// left to a caller that holds no lock.
    pub(crate) fn take_unclaimed(&mut self) -> Option<Backlog<L>> {
        (self.is_abandoned).then(|| mem::take(&mut self.poller.backlog))
    }

    /// What opens the gate, unless the fast path would overtake the backlog.
    fn key(&self) -> Option<u8> {
        let key = dispatch!(AnyCompletionRing, &self.ring, _: A => key_of::<A>());
        self.poller.backlog.is_empty().then_some(key)
    }
}

const fn key_of<A: Provider>() -> u8 {
    const { assert!(A::DRIVER.0 < KEYS as u32) };
    A::DRIVER.0 as u8
}

/// The poller's access to a [`CqState`].
#[derive(Debug)]
pub(crate) struct Reader<L: Level> {
    pass: Pass<CqState<L>>,
    /// What the general path found. Were it returned, the fast path would have to build its
    /// own result in the same memory, and not in registers.
    found: Option<Completion<L>>,
    idle_hook: Option<Box<IdleHook>>,
}

impl<L: Level> Reader<L> {
    pub(crate) fn new(ring: AnyCompletionRing, capacity: u32) -> Self {
        let state = CqState {
            ring,
            poller: Poller::new(),
            capacity,
            is_abandoned: false,
        };
        Self {
            pass: Pass::new(state),
            found: None,
            idle_hook: None,
        }
    }

    /// Lets an emulated `device` divert polls to the general path, where an empty one works for
    /// it. The fast path thus has no test for that.
    pub(crate) fn on(mut self, device: &Channel) -> Self {
        let gate = Arc::downgrade(self.gate());
        let divert = move || gate.upgrade().map_or((), |gate| gate.divert());
        self.idle_hook = device.idle_hook(divert).map(Box::new);
        self
    }

    /// Follows a poll that found nothing. Returns whether to look again.
    #[inline(always)]
    pub(crate) fn idle(&self) -> bool {
        self.idle_hook
            .as_ref()
            .is_some_and(|hook| self.gate().is_diverted() && (hook.run)())
    }

    pub(crate) fn gate(&self) -> &Arc<Gate<CqState<L>>> {
        self.pass.gate()
    }

    /// As [`Pass::close`].
    pub(crate) fn close_gate(&mut self) {
        self.pass.close();
    }

    /// The next completion.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Completion<L>> {
        let mut inside = self.pass.enter();
        macro_rules! fast_paths {
            ([$($module:ident::$name:ident: $how:ident,)+]) => {$(arms!($how, {
                type A = uverbs_providers::$name;
                if !A::IS_FIRST {
                    unlikely();
                }
                if let Some((poller, ring)) = fast_parts::<A, L>(&mut inside) {
                    match poller.try_fast::<A, true, _>(ring, identity) {
                        // With an exit of its own, which the hint keeps from being merged with the
                        // others, each goes straight on to the caller's arm.
                        FastPoll::Empty => {
                            drop(inside);
                            unlikely();
                            return None;
                        }
                        FastPoll::Found(completion) => {
                            drop(inside);
                            return Some(completion);
                        }
                        FastPoll::Declined => {}
                    }
                }
            }, {});)+};
        }
        providers!([fast_paths]);
        drop(inside);
        self.find();
        self.found.take()
    }

    #[inline(never)]
    fn find(&mut self) {
        self.look();
        if self.found.is_none() && self.idle() {
            self.look();
        }
    }

    #[inline(never)]
    fn look(&mut self) {
        let found = &mut self.found;
        let general = |CqState { ring, poller, .. }: &mut CqState<L>| {
            dispatch!(AnyCompletionRing, ring, ring: A => *found = poller.next_of_any_kind::<A, true>(ring));
        };
        self.pass.with(general, CqState::key);
    }

    /// Runs `action` if provider `A`'s fast path can be taken now.
    #[inline(always)]
    pub(crate) fn with_fast<A: FastProvider, R>(
        &mut self,
        action: impl FnOnce(&mut Poller<L>, &mut A::Cq) -> R,
    ) -> Option<R> {
        let mut inside = self.pass.enter();
        let Some((poller, ring)) = fast_parts::<A, L>(&mut inside) else {
            unlikely();
            return None;
        };
        Some(action(poller, ring))
    }

    /// Runs `action`, which must add nothing to the backlog of a provider that has a fast path.
    #[inline(always)]
    pub(crate) fn with<R>(&mut self, action: impl FnOnce(&mut CqState<L>) -> R) -> R {
        self.pass.with(action, CqState::key)
    }
}

#[inline(always)]
fn fast_parts<'a, A: FastProvider, L: Level>(
    inside: &'a mut Inside<'_, CqState<L>>,
) -> Option<(&'a mut Poller<L>, &'a mut A::Cq)> {
    let CqState { ring, poller, .. } = inside.get_if(key_of::<A>())?;
    // SAFETY: the gate is opened with the key of the ring's provider, and no two share a driver.
    Some((poller, unsafe { A::completion_ring(ring) }))
}
