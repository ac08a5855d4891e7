//! Receiving and polling on a device with [`UNSLOTTED`](super::Quirks::UNSLOTTED), whose untyped
//! queue pairs are unknown to their CQs. Their sends go this way by themselves.

#![allow(unsafe_code)]

use uverbs_abi::rxe::Cqe;
use uverbs_providers::{Segments, unslotted};

use super::Untyped;
use crate::{CompletionQueue, PostError, Raw, RecvQueue, SharedReceiveQueue, Target};

/// Posts one receive.
///
/// # Safety
/// As for a raw `post`.
pub unsafe fn receive<P: Target<Raw>>(
    queue: &mut RecvQueue<Untyped, Raw>,
    cookie: u64,
    target: P,
) -> Result<(), PostError<P>> {
    // SAFETY: the caller's promise.
    unsafe { queue.receiver.post_unslotted(cookie, target) }
}

/// The same, on a shared queue.
///
/// # Safety
/// As for a raw `post`.
pub unsafe fn receive_shared<P: Target<Raw>>(
    queue: &mut SharedReceiveQueue<Raw>,
    cookie: u64,
    target: P,
) -> Result<(), PostError<P>> {
    let (depth, poster) = (queue.depth(), &mut queue.poster);
    let post = |list: Segments<'_>| {
        depth != 0 && poster.hold(|it| unslotted::receive_shared(&mut it.ring, cookie, list))
    };
    queue.gather.post_with(depth, target, post)
}

/// Takes the next completion, as the kernel wrote it.
pub fn poll(cq: &mut CompletionQueue<Raw>) -> Option<Cqe> {
    cq.reader.with(|state| unslotted::poll(&mut state.ring))
}
