//! The fast path of polling, which is inlined: a plain success, for which the caller asked, on a
//! QP's own queue where no older request has anything to report.

use uverbs_providers::{CompletionRing, Entry, Provider, Quirks, unlikely};

use super::routes::Routes;
use super::{Completion, Owner, Route, Status};
use crate::Level;
use crate::memory::Held;
use crate::slots::SendSlot;

/// What the fast path found.
pub(crate) enum FastPoll<T> {
    Empty,
    Found(T),
    /// Something for the general path. Nothing has changed.
    Declined,
}

/// Consumes the ring's first CQE if it is a plain one, and gives its completion to `deliver`,
/// which each branch inlines for itself. With `PUBLISH`, the CQE is handed back to the adapter.
///
/// That comes before the slot is released: a request that took it sooner could overrun the CQ.
#[inline(always)]
pub(super) fn poll<A: Provider, const PUBLISH: bool, L: Level, T>(
    ring: &mut A::Cq,
    routes: &mut Routes<Route<L::Held>>,
    deliver: impl FnOnce(Completion<L>) -> T,
) -> FastPoll<T> {
    macro_rules! or_decline {
        ($option:expr) => {
            match $option {
                Some(value) => value,
                None => {
                    unlikely();
                    return FastPoll::Declined;
                }
            }
        };
    }
    // Takes a slot from `$ordered` or, if requests complete in any order, from `$unordered`.
    // `$decode` is the last use of the CQE.
    macro_rules! take {
        ($route:ident.$ordered:ident, $unordered:ident, $tag:expr, $is_named:expr, $is_silent:expr, $decode:expr) => {
            if A::QUIRKS.contains(Quirks::ANY_ORDER) {
                let slots = or_decline!(or_decline!($route.rest.as_mut()).$unordered.as_mut());
                let (slot, decoded) = (or_decline!(slots.find($tag)), $decode);
                consume::<PUBLISH>(ring);
                (slot.pop(), decoded)
            } else {
                let slots = or_decline!($route.$ordered.as_mut());
                let (slot, decoded) = (or_decline!(slots.find($is_named, $is_silent)), $decode);
                consume::<PUBLISH>(ring);
                (slot.pop(), decoded)
            }
        };
    }
    const {
        assert!(
            !A::QUIRKS.contains(Quirks::SENDS_PASS_READS),
            "only the general path holds sends back"
        )
    };

    let Some(entry) = ring.peek() else {
        unlikely();
        return FastPoll::Empty;
    };
    let qp_number = entry.qp_number();
    let route = routes.get(Owner::Qp(qp_number));

    if entry.is_plain_send() {
        let tag = entry.tag();
        let (slot, measures) = take!(
            route.sends,
            unordered_sends,
            tag,
            |slot| slot.label.awaits(tag),
            |slot: &SendSlot<_>| !slot.label.is_signaled() && Held::owns_nothing(&slot.held),
            (entry.byte_len(), entry.timestamp())
        );
        let mut completion = Completion::of_send(qp_number, slot, Status::Success);
        (completion.byte_len, completion.timestamp) = measures;
        return FastPoll::Found(deliver(completion));
    }
    or_decline!(entry.is_plain().then_some(()));
    let (slot, (measures, arrival)) = take!(
        route.receives,
        unordered_receives,
        entry.tag(),
        |slot| entry.names_receive(slot.tag),
        |_| false,
        ((entry.byte_len(), entry.timestamp()), entry.arrival())
    );
    let mut completion = Completion::of_recv(qp_number, slot, Status::Success);
    (completion.byte_len, completion.timestamp) = measures;
    completion.arrive(arrival);
    FastPoll::Found(deliver(completion))
}

#[inline(always)]
fn consume<const PUBLISH: bool>(ring: &mut impl CompletionRing) {
    ring.consume_plain();
    if PUBLISH {
        ring.publish();
    }
}
