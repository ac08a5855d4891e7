//! Keeps a send queue's completions in order where [sends pass reads](Quirks::SENDS_PASS_READS).
//!
//! On iWARP a send is complete once TCP has taken it, while an earlier read may still be filling
//! its buffer. Such a send's CQE is consumed and its completion held back. Sends complete in order
//! among themselves, so the number of the latest is all that has to be remembered.

use uverbs_providers::Quirks;

use super::route::Rest;
use super::{Completion, Route, Status};
use crate::Level;
use crate::slots::{Consumer, Operation, SendSlot};

/// Whether `slot` is that of a read whose own CQE is still to come.
///
/// The C interface's unsignalled reads have none, and are passed as they are on the stock provider.
#[inline(always)]
pub(super) fn is_late<H>(quirks: Quirks, typed: bool, slot: &SendSlot<H>) -> bool {
    let has_cqe = slot.label.is_signaled() || typed && quirks.contains(Quirks::UNSIGNALED_LINGERS);
    quirks.contains(Quirks::SENDS_PASS_READS) && slot.label.operation == Operation::Read && has_cqe
}

/// Holds back the success of the request that `older` others precede, if it has passed a read.
pub(super) fn hold_back<H>(
    quirks: Quirks,
    sends: &Consumer<SendSlot<H>>,
    rest: &mut Rest<H>,
    older: u32,
) -> bool {
    let is_late = |offset| {
        sends
            .peek(offset)
            .is_some_and(|slot| is_late(quirks, rest.typed, slot))
    };
    let has_passed = !is_late(older) && (0..older).any(is_late);
    if has_passed {
        rest.held_back = Some(sends.tail().wrapping_add(older));
    }
    has_passed
}

/// The next completion that was held back, if no read before it is outstanding any more.
pub(super) fn release<L: Level>(
    quirks: Quirks,
    route: &mut Route<L::Held>,
    qp_number: u32,
) -> Option<Completion<L>> {
    let (sends, rest) = (route.sends.as_mut()?, route.rest.as_mut()?);
    if rest.held_back?.wrapping_sub(sends.tail()).cast_signed() < 0 {
        rest.held_back = None;
        return None;
    }
    let slot = sends.take_if(|slot| !is_late(quirks, rest.typed, slot))?;
    drop(sends.release());
    Some(Completion::of_send(qp_number, slot, Status::Success))
}
