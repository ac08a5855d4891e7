//! Matches one CQE with the slot of its request.

#![allow(unsafe_code)]

use std::iter;

use uverbs_providers::{AnyView, CompletionRing, Entry};

use super::routes::{Rest, Routes};
use super::{Completion, Route, Status};
use crate::Level;
use crate::memory::Held;
use crate::slots::{Claim, Consumer, Release, SendSlot};

/// A CQE that has told all that it had to tell.
pub(super) struct Spent<'r> {
    view: &'r AnyView,
    slot: Option<Release<'r>>,
    shared_slot: Option<Claim<'r>>,
}

impl Spent<'_> {
    /// Moves the ring on, which may take a last look at the WQE, and with `PUBLISH` hands the CQE
    /// back. Only then is the slot free: a request that took it sooner could overrun the CQ.
    #[inline(always)]
    pub(super) fn consume<const PUBLISH: bool>(self, ring: &mut impl CompletionRing) {
        ring.consume(self.view);
        if PUBLISH {
            ring.publish();
        }
        drop((self.slot, self.shared_slot));
    }
}

/// Gives the completion of the CQE's request, which spends the CQE; or else that of an
/// older request of the same queue, which the CQE retires too, and then the CQE stays.
#[inline(always)]
pub(super) fn resolve<'r, L: Level>(
    routes: &'r mut Routes<Route<L::Held>>,
    older: &mut Older,
    entry: impl Entry,
) -> (Completion<L>, Option<Spent<'r>>) {
    let qp_number = entry.qp_number();
    let route = routes.get(qp_number);
    let found = match entry.is_send() {
        true => resolve_send(route, older, qp_number, &entry),
        false => resolve_recv(route, qp_number, &entry),
    };
    // Without a view, a CQE that stands for a chain of WQEs is consumed whole.
    let whole = || Spent {
        view: &AnyView::None,
        slot: None,
        shared_slot: None,
    };
    found.unwrap_or_else(|| (Completion::unmatched(qp_number), Some(whole())))
}

#[inline(always)]
fn resolve_send<'r, L: Level>(
    route: &'r mut Route<L::Held>,
    older: &mut Older,
    qp_number: u32,
    entry: &impl Entry,
) -> Option<(Completion<L>, Option<Spent<'r>>)> {
    let (sends, view) = (route.sends.as_mut()?, &route.rest.as_ref()?.view);
    let tag = entry.tag();
    let Some(slot) = sends.take_if(|slot| slot.label.has_tag(tag)) else {
        let slot = pop_older(sends, older, tag)?;
        // A signalled request is passed over only if its CQE was lost in an overrun.
        let status = match slot.label.is_signaled() {
            true => Status::Flushed,
            false => Status::Success,
        };
        return Some((Completion::of_send(qp_number, slot, status), None));
    };
    let mut completion = Completion::of_send(qp_number, slot, Status::Success);
    // SAFETY: the slot is not released yet.
    finish(&mut completion, entry, unsafe {
        scatter::<L>(entry, view, tag)
    });
    let slot = Some(sends.release());
    Some((
        completion,
        Some(Spent {
            view,
            slot,
            shared_slot: None,
        }),
    ))
}

/// Remembers which request a CQE names, while the older ones that it retires are given out.
#[derive(Debug, Default)]
pub(super) struct Older {
    /// Only a guess, which is checked before use.
    named: u32,
}

impl Older {
    /// How many outstanding requests come before that of `tag`.
    #[inline]
    fn count<H>(&mut self, sends: &Consumer<SendSlot<H>>, tag: u32) -> Option<u32> {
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

/// Takes the next slot before that of `tag` that has something to report, or else the last one.
#[inline]
fn pop_older<H: Held>(
    sends: &mut Consumer<SendSlot<H>>,
    older: &mut Older,
    tag: u32,
) -> Option<SendSlot<H>> {
    // Nothing is given back on the word of a CQE that names no outstanding request.
    let mut left = older.count(sends, tag)?;
    loop {
        left = left.checked_sub(1)?;
        let slot = sends.pop()?;
        if left == 0 || slot.label.is_signaled() || !H::holds_nothing(&slot.held) {
            return Some(slot);
        }
    }
}

#[inline(always)]
fn resolve_recv<'r, L: Level>(
    route: &'r mut Route<L::Held>,
    qp_number: u32,
    entry: &impl Entry,
) -> Option<(Completion<L>, Option<Spent<'r>>)> {
    let Rest { shared, view } = route.rest.as_deref()?;
    let (slot, index, release, claim) = match &mut route.receives {
        Some(receives) => {
            let oldest = receives.tail();
            if let Some(number) = entry.receive_number()
                && number != oldest
            {
                // The oldest request's CQE was lost in an overrun.
                let known = number.wrapping_sub(oldest) < receives.outstanding();
                let mut slot = known.then(|| receives.pop())??;
                Held::set_filled(&mut slot.held, 0);
                return Some((Completion::of_recv(qp_number, slot, Status::Flushed), None));
            }
            let slot = receives.take_if(|_| true)?;
            (slot, oldest, Some(receives.release()), None)
        }
        None => {
            let index = entry.shared_slot(view);
            let (slot, claim) = shared.as_ref()?.take(index)?;
            (slot, index, None, Some(claim))
        }
    };
    // SAFETY: the slot is not released yet.
    let scattered = unsafe { scatter::<L>(entry, view, index) };

    let mut completion = Completion::<L>::of_recv(qp_number, slot, Status::Success);
    if finish(&mut completion, entry, scattered) {
        completion.arrive(entry.arrival());
    } else {
        Held::set_filled(&mut completion.held, 0);
    }
    Some((
        completion,
        Some(Spent {
            view,
            slot: release,
            shared_slot: claim,
        }),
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
        completion.status = Status::of_failure(failure.status);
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
            completion.status = Status::LocalLength;
            return false;
        }
    }
    (completion.byte_len, completion.timestamp) = (entry.byte_len(), entry.timestamp());
    true
}
