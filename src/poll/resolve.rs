//! The general path of polling: matches any CQE with the slot of its request.

#![allow(unsafe_code)]

use std::iter;

use uverbs_providers::{AnyView, CompletionRing, Entry, Provider, Quirks};

use super::route::Rest;
use super::routes::Routes;
use super::{Completion, Owner, Route, Status, late_reads};
use crate::Level;
use crate::memory::Held;
use crate::slots::{Claim, Consumer, Release, SendSlot};

/// A decoded CQE, ready to consume.
pub(super) struct Decoded<'r> {
    view: &'r AnyView,
    slot: Option<Release<'r>>,
    shared_slot: Option<Claim<'r>>,
}

impl Decoded<'_> {
    /// For a CQE that frees no slot. Without a view, one that stands for a chain of WQEs is
    /// consumed whole.
    const ALONE: Self = Self {
        view: &AnyView::None,
        slot: None,
        shared_slot: None,
    };

    /// Moves the ring on, which may read the WQE once more, and with `PUBLISH` hands the CQE back.
    /// Only then is the slot free: a request that took it sooner could overrun the CQ.
    #[inline(always)]
    pub(super) fn consume<const PUBLISH: bool>(self, ring: &mut impl CompletionRing) {
        ring.consume(self.view);
        if PUBLISH {
            ring.publish();
        }
        drop((self.slot, self.shared_slot));
    }
}

/// What a CQE comes to.
pub(super) enum Resolved<'r, L: Level> {
    /// Its own request's completion.
    Own(Completion<L>, Decoded<'r>),
    /// That of an older request of the same queue, which it retires too. The CQE stays.
    Older(Completion<L>),
    /// Nothing yet: its request was posted again, or waits for [`late_reads`].
    HeldBack(Decoded<'r>),
}

#[inline(always)]
pub(super) fn resolve<'r, A: Provider, L: Level>(
    routes: &'r mut Routes<Route<L::Held>>,
    search: &mut TagSearch,
    entry: impl Entry,
) -> Resolved<'r, L> {
    let (qp_number, is_send) = (entry.qp_number(), entry.is_send());
    let mut owner = Owner::Qp(qp_number);
    if !is_send
        && !routes.get(owner).has_receives()
        && let Some(number) = entry.srq_number()
    {
        owner = Owner::Srq(number);
    }
    let route = routes.get(owner);
    let found = match is_send {
        true => resolve_send::<A, L>(route, search, qp_number, &entry),
        false => resolve_recv::<A, L>(route, qp_number, &entry),
    };
    found.unwrap_or_else(|| Resolved::Own(Completion::unmatched(qp_number), Decoded::ALONE))
}

#[inline(always)]
fn resolve_send<'r, A: Provider, L: Level>(
    route: &'r mut Route<L::Held>,
    search: &mut TagSearch,
    qp_number: u32,
    entry: &impl Entry,
) -> Option<Resolved<'r, L>> {
    let (rest, tag) = (route.rest.as_deref_mut()?, entry.tag());
    let (slot, release) = if A::QUIRKS.contains(Quirks::ANY_ORDER) {
        let sends = rest.unordered_sends.as_mut()?;
        (sends.take(tag)?, sends.release())
    } else {
        let sends = route.sends.as_mut()?;
        let Some(slot) = sends.take_if(|slot| slot.label.has_tag(tag)) else {
            // Nothing is given back for a CQE that names no outstanding request.
            let older = search.count_older(sends, tag)?;
            if A::QUIRKS.contains(Quirks::SENDS_PASS_READS)
                && entry.failure().is_none()
                && late_reads::hold_back(A::QUIRKS, sends, rest, older)
            {
                return Some(Resolved::HeldBack(Decoded::ALONE));
            }
            let slot = pop_older(sends, older)?;
            // A request that was to get a CQE is passed over only after an overrun or a failure.
            let status = match slot.label.is_signaled()
                || late_reads::is_late(A::QUIRKS, rest.typed, &slot)
            {
                true => Status::Flushed,
                false => Status::Success,
            };
            return Some(Resolved::Older(Completion::of_send(
                qp_number, slot, status,
            )));
        };
        (slot, sends.release())
    };
    let view = &rest.view;
    // SAFETY: the slot is not released yet.
    let scattered = !rest.is_gone && unsafe { scatter::<L>(entry, view, tag) };
    let mut completion = Completion::of_send(qp_number, slot, Status::Success);
    finish(&mut completion, entry, scattered);
    Some(Resolved::Own(
        completion,
        Decoded {
            view,
            slot: Some(release),
            shared_slot: None,
        },
    ))
}

/// Remembers which request a CQE names, while the older ones that it retires are given out.
#[derive(Debug, Default)]
pub(super) struct TagSearch {
    /// Only a guess, which is checked before use.
    named: u32,
}

impl TagSearch {
    /// How many outstanding requests come before that of `tag`.
    #[inline]
    fn count_older<H>(&mut self, sends: &Consumer<SendSlot<H>>, tag: u32) -> Option<u32> {
        let is_named = |offset: &u32| {
            sends
                .peek(*offset)
                .is_some_and(|slot| slot.label.has_tag(tag))
        };
        let guess = self.named.wrapping_sub(sends.tail());
        let offset = iter::once(guess)
            .chain(0..sends.outstanding())
            .find(is_named)?;
        self.named = sends.tail().wrapping_add(offset);
        Some(offset)
    }
}

/// Takes the first of the `count` oldest slots that has something to report, or else the last.
#[inline]
fn pop_older<H: Held>(sends: &mut Consumer<SendSlot<H>>, mut count: u32) -> Option<SendSlot<H>> {
    loop {
        count = count.checked_sub(1)?;
        let slot = sends.pop()?;
        if count == 0 || slot.label.is_signaled() || !H::holds_nothing(&slot.held) {
            return Some(slot);
        }
    }
}

#[inline(always)]
fn resolve_recv<'r, A: Provider, L: Level>(
    route: &'r mut Route<L::Held>,
    qp_number: u32,
    entry: &impl Entry,
) -> Option<Resolved<'r, L>> {
    let Rest {
        unordered_receives,
        shared,
        view,
        is_gone,
        ..
    } = route.rest.as_deref_mut()?;
    let (slot, release, claim) = if let Some(receives) = &mut route.receives {
        let Some(slot) = receives.take_if(|slot| entry.names_receive(slot.tag)) else {
            // If it names a later request, the oldest one's CQE was lost in an overrun.
            let is_named = |offset| {
                receives
                    .peek(offset)
                    .is_some_and(|slot| entry.names_receive(slot.tag))
            };
            let is_lost =
                A::QUIRKS.contains(Quirks::DROPS_CQES) && (0..receives.outstanding()).any(is_named);
            let oldest = is_lost.then(|| receives.pop())??;
            return Some(Resolved::Older(Completion::flushed(qp_number, oldest)));
        };
        (slot, Some(receives.release()), None)
    } else if let Some(receives) = unordered_receives {
        (receives.take(entry.tag())?, Some(receives.release()), None)
    } else {
        let shared = shared.as_ref()?;
        let (slot, claim) = shared.table.take(entry.shared_slot(view))?;
        if !entry.lacked_pages() {
            (slot, None, Some(claim))
        } else if let Some(slot) = shared.post_again(slot, claim) {
            (slot, None, None)
        } else {
            return Some(Resolved::HeldBack(Decoded::ALONE));
        }
    };
    // SAFETY: the slot is not released yet.
    let scattered = !*is_gone && unsafe { scatter::<L>(entry, view, slot.tag) };

    let mut completion = Completion::<L>::of_recv(qp_number, slot, Status::Success);
    if finish(&mut completion, entry, scattered) {
        completion.arrive(entry.arrival());
    }
    Some(Resolved::Own(
        completion,
        Decoded {
            view,
            slot: release,
            shared_slot: claim,
        },
    ))
}

/// At the raw level, copies bytes that came in the CQE to where the WQE says.
///
/// # Safety
/// The WQE at `index` was posted, and the poster cannot reuse it yet.
#[inline(always)]
unsafe fn scatter<L: Level>(entry: &impl Entry, view: &AnyView, index: u32) -> bool {
    // SAFETY: whoever posts raw requests with scatter to CQE promises writable pointers.
    !L::HOLDS_BUFFERS && entry.payload().is_some() && unsafe { entry.scatter(view, index) }
}

/// Fills in what sends and receives have in common, and says whether the request succeeded.
#[inline(always)]
fn finish<L: Level>(completion: &mut Completion<L>, entry: &impl Entry, scattered: bool) -> bool {
    if let Some(failure) = entry.failure() {
        completion.fail(Status::of_failure(failure.status));
        completion.vendor_error = failure.vendor_error;
        return false;
    }
    if let Some(bytes) = entry.payload()
        && !scattered
    {
        // By value, so that the common path need not keep the buffers in memory.
        let mut held = std::mem::take(&mut completion.held);
        let delivered = Held::deliver(&mut held, bytes);
        completion.held = held;
        if !delivered {
            completion.fail(Status::LocalLength);
            return false;
        }
    }
    (completion.byte_len, completion.timestamp) = (entry.byte_len(), entry.timestamp());
    true
}
