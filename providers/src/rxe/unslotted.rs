//! rxe's rings as its stock provider uses them, for the C programs that were written on that.
//!
//! A request's 64-bit id travels through the kernel, so nobody keeps a slot for it. Its place in
//! the ring is free once the kernel is done with it, even if it is never signalled or polled.
//! A ring is used either in this way or through the traits, never both.

use uverbs_abi::rxe::Cqe;

use super::{CompletionQueue, RecvQueue, Rxe, SendQueue, SharedQueue};
use crate::{AnyCompletionRing, AnyRecvRing, AnySendRing, AnySharedRing, Listed, Segments};

/// The send queue behind `ring`, if it can do without slots.
#[inline(always)]
pub fn sends(ring: &mut AnySendRing) -> Option<&mut SendQueue> {
    Rxe::send_ring(ring)
}

/// Posts a receive, and says whether there was room. Its segments must be few enough.
pub fn receive(ring: &mut AnyRecvRing, id: u64, segments: Segments<'_>) -> bool {
    Rxe::recv_ring(ring).is_some_and(|queue| RecvQueue::post(queue, id, segments))
}

/// The same, on a shared queue.
pub fn receive_shared(ring: &mut AnySharedRing, id: u64, segments: Segments<'_>) -> bool {
    Rxe::shared_ring(ring).is_some_and(|queue| SharedQueue::post(queue, id, segments))
}

/// Consumes the next completion, as the kernel wrote it.
pub fn poll(ring: &mut AnyCompletionRing) -> Option<Cqe> {
    match ring {
        AnyCompletionRing::Rxe(ring) => CompletionQueue::take(ring),
        _ => None,
    }
}
