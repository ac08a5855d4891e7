//! Reads a CQ's ring and its letters, in the right order.

use std::collections::VecDeque;
use std::convert::identity;
use std::sync::Arc;

use uverbs_providers::{AnyCompletionRing, CompletionRing, unlikely, with_ring};

use super::mailbox::Letter;
use super::plain::{self, Glance};
use super::resolve::{Older, resolve};
use super::routes::Routes;
use super::{Completion, Ending, Mailbox, Route, Status};
use crate::Level;
use crate::memory::Held;
use crate::slots::Consumer;

/// All of a CQ's polling state but the ring, so that the code can be generic over that.
#[derive(Debug)]
pub(crate) struct Poller<L: Level> {
    mailbox: Arc<Mailbox<L::Held>>,
    routes: Routes<Route<L::Held>>,
    older: Older,
    /// Completions that come before the ring's. The mailbox's flag stays up while there are any.
    backlog: VecDeque<Completion<L>>,
    /// What the outlined search found. Were it returned, the inlined path would have to build its
    /// own result in the same memory, and not in registers.
    found: Option<Completion<L>>,
}

impl<L: Level> Poller<L> {
    pub(crate) fn new(mailbox: Arc<Mailbox<L::Held>>) -> Self {
        Self {
            mailbox,
            routes: Routes::new(),
            older: Older::default(),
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
        macro_rules! glance {
            ($ring:ident) => {
                match self.glance::<PUBLISH, _>($ring, identity) {
                    Glance::Empty => return None,
                    Glance::Plain(completion) => return Some(completion),
                    Glance::Other => {}
                }
            };
        }
        if let AnyCompletionRing::Mlx5(ring) = ring {
            glance!(ring);
        }
        unlikely();
        if let AnyCompletionRing::Mthca(ring) = ring {
            glance!(ring);
        }
        self.search::<PUBLISH>(ring);
        self.found.take()
    }

    #[inline(always)]
    pub(crate) fn is_idle(&self, ring: &impl CompletionRing) -> bool {
        ring.peek().is_none() && !self.mailbox.is_raised()
    }

    /// As [`plain::glance`].
    #[inline(always)]
    pub(crate) fn glance<const PUBLISH: bool, T>(
        &mut self,
        ring: &mut impl CompletionRing,
        deliver: impl FnOnce(Completion<L>) -> T,
    ) -> Glance<T> {
        plain::glance::<PUBLISH, L, T>(ring, &self.mailbox, &mut self.routes, deliver)
    }

    #[inline(never)]
    fn search<const PUBLISH: bool>(&mut self, ring: &mut AnyCompletionRing) {
        with_ring!(AnyCompletionRing, ring, ring => self.found = self.next_of_any_kind::<PUBLISH>(ring));
    }

    #[inline(always)]
    fn next_of_any_kind<const PUBLISH: bool>(
        &mut self,
        ring: &mut impl CompletionRing,
    ) -> Option<Completion<L>> {
        loop {
            let entry = ring.peek();
            if self.mailbox.is_raised() {
                self.settle(ring);
                match self.backlog.pop_front() {
                    Some(completion) => return Some(completion),
                    None => continue,
                }
            }
            let (completion, spent) = resolve(&mut self.routes, &mut self.older, entry?);
            if let Some(spent) = spent {
                spent.consume::<PUBLISH>(ring);
            }
            if is_wanted(&completion) {
                return Some(completion);
            }
        }
    }

    /// Acts on the letters that have come.
    #[cold]
    #[inline(never)]
    pub(crate) fn settle(&mut self, ring: &mut impl CompletionRing) {
        let letters = self.mailbox.collect().0;
        self.read(letters, ring);
    }

    /// Runs `resize` while no letter, with its mark in the old ring, is or can be under way.
    pub(crate) fn while_settled<R: CompletionRing, T>(
        &mut self,
        ring: &mut R,
        resize: impl FnOnce(&mut R) -> T,
    ) -> T {
        let mailbox = Arc::clone(&self.mailbox);
        let (letters, _no_more) = mailbox.collect();
        self.read(letters, ring);
        resize(ring)
    }

    fn read(&mut self, letters: Vec<Letter<L::Held>>, ring: &mut impl CompletionRing) {
        for letter in letters {
            match letter {
                Letter::Arrived { qp_number, route } => self.routes.insert(qp_number, route),
                Letter::Ended {
                    qp_number,
                    ending,
                    mark,
                } => {
                    self.drain_to(mark, ring);
                    self.flush(qp_number);
                    if ending == Ending::Gone {
                        self.forget(qp_number);
                    }
                }
            }
        }
        if !self.backlog.is_empty() {
            self.mailbox.raise();
        }
    }

    /// Moves the completions before `mark` from the ring to the backlog.
    fn drain_to(&mut self, mark: u32, ring: &mut impl CompletionRing) {
        while mark.wrapping_sub(ring.consumed()).cast_signed() > 0 {
            let Some(entry) = ring.peek() else { break };
            let (completion, spent) = resolve(&mut self.routes, &mut self.older, entry);
            if let Some(spent) = spent {
                spent.consume::<true>(ring);
            }
            if is_wanted(&completion) {
                self.backlog.push_back(completion);
            }
        }
    }

    /// Completes the requests that the adapter will never report.
    fn flush(&mut self, qp_number: u32) {
        let route = self.routes.get(qp_number);
        while let Some(slot) = route.sends.as_mut().and_then(Consumer::pop) {
            let completion = Completion::of_send(qp_number, slot, Status::Flushed);
            self.backlog.push_back(completion);
        }
        while let Some(mut slot) = route.receives.as_mut().and_then(Consumer::pop) {
            Held::set_filled(&mut slot.held, 0);
            let completion = Completion::of_recv(qp_number, slot, Status::Flushed);
            self.backlog.push_back(completion);
        }
    }

    /// Drops a queue pair's completions, except as far as buffers and waiters need them.
    fn forget(&mut self, qp_number: u32) {
        self.routes.remove(qp_number);
        self.backlog.retain_mut(|completion| {
            if completion.qp_number != qp_number {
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

/// Whether the caller has a use for this completion.
#[inline(always)]
fn is_wanted<L: Level>(completion: &Completion<L>) -> bool {
    completion.signaled
        || completion.status != Status::Success
        || !Held::holds_nothing(&completion.held)
}
