//! The common case of polling, which is inlined: a plain success, for which the caller asked, on
//! a QP's own queue where no older request has anything to report.

use uverbs_providers::{CompletionRing, Entry, unlikely};

use super::routes::Routes;
use super::{Completion, Mailbox, Route, Status};
use crate::Level;
use crate::memory::Held;
use crate::slots::SendSlot;

/// What a look at the ring came to.
pub(crate) enum Glance<T> {
    Empty,
    Plain(T),
    /// Something that takes the long way. Nothing has changed.
    Other,
}

/// Consumes the ring's first CQE if it is a plain one, and gives its completion to `deliver`,
/// which each branch inlines for itself. With `PUBLISH`, the CQE is handed back to the adapter.
///
/// That comes before the slot is emptied: a request that took it sooner could overrun the CQ.
#[inline(always)]
pub(super) fn glance<const PUBLISH: bool, L: Level, T>(
    ring: &mut impl CompletionRing,
    mailbox: &Mailbox<L::Held>,
    routes: &mut Routes<Route<L::Held>>,
    deliver: impl FnOnce(Completion<L>) -> T,
) -> Glance<T> {
    macro_rules! or_leave {
        ($option:expr) => {
            match $option {
                Some(value) => value,
                None => {
                    unlikely();
                    return Glance::Other;
                }
            }
        };
    }
    let Some(entry) = ring.peek() else {
        unlikely();
        or_leave!((!mailbox.is_raised()).then_some(()));
        return Glance::Empty;
    };
    or_leave!((!mailbox.is_raised()).then_some(()));
    let qp_number = entry.qp_number();
    let route = routes.get(qp_number);

    if entry.is_plain_send() {
        let tag = entry.tag();
        let is_silent =
            |slot: &SendSlot<_>| !slot.label.is_signaled() && Held::owns_nothing(&slot.held);
        let sends = or_leave!(route.sends.as_mut());
        let slot = or_leave!(sends.find(|slot| slot.label.awaits(tag), is_silent));
        let measures = (entry.byte_len(), entry.timestamp());
        move_on::<PUBLISH>(ring);
        let mut completion = Completion::of_send(qp_number, slot.pop(), Status::Success);
        (completion.byte_len, completion.timestamp) = measures;
        return Glance::Plain(deliver(completion));
    }
    let receives = or_leave!(route.receives.as_mut().filter(|_| entry.is_plain()));
    let slot = or_leave!(receives.find(|_| true, |_| false));
    let (measures, arrival) = ((entry.byte_len(), entry.timestamp()), entry.arrival());
    move_on::<PUBLISH>(ring);
    let mut completion = Completion::of_recv(qp_number, slot.pop(), Status::Success);
    (completion.byte_len, completion.timestamp) = measures;
    completion.arrive(arrival);
    Glance::Plain(deliver(completion))
}

#[inline(always)]
fn move_on<const PUBLISH: bool>(ring: &mut impl CompletionRing) {
    ring.consume_plain();
    if PUBLISH {
        ring.publish();
    }
}
