//! Posting for C programs where the stock provider has no slots: see [`unslotted`].

#![allow(unsafe_code)]

use uverbs_providers::{Segments, unslotted};

use super::{Gather, Payload, PostError, PostErrorKind, Receiver, Request, Sender, Target};
use crate::Raw;
use crate::transport::Untyped;

impl Sender<Raw> {
    /// # Safety
    /// As for [`stage`](Self::stage).
    #[inline(never)]
    pub(crate) unsafe fn stage_unslotted<P: Payload<Raw>>(
        &mut self,
        request: Request<'_, Untyped, P>,
    ) -> Result<(), PostError<P>> {
        let (header, payload) = (request.header, request.payload);
        let signal = self.signaling.decide::<Raw, _>(header.flags, &self.slots);
        let (quirks, depth) = (self.validator.limits.quirks, self.slots.depth());
        let valid = (self.validator)
            .validate::<false, Raw, Untyped, P>(quirks, 0, &header, &signal, &payload);
        let staged = valid.and_then(|request| {
            let ring = unslotted::sends(&mut self.ring).filter(|ring| !ring.is_full());
            let ring = ring.ok_or(PostErrorKind::Full { depth })?;
            // SAFETY: there is room and the limits hold. The memory is the caller's promise.
            unsafe { ring.stage_as(header.cookie, &request) }.map_err(PostErrorKind::of_refusal)
        });
        staged.map_err(|kind| PostError::new(kind, payload))
    }
}

impl Receiver<Raw> {
    /// # Safety
    /// As for [`stage`](Self::stage).
    pub(crate) unsafe fn post_unslotted<P: Target<Raw>>(
        &mut self,
        cookie: u64,
        target: P,
    ) -> Result<(), PostError<P>> {
        let post = |segments: Segments<'_>| unslotted::receive(&mut self.ring, cookie, segments);
        self.gather.post_with(self.slots.depth(), target, post)
    }
}

impl Gather {
    /// Gives a receive's segments to `post`, which says whether its ring of `depth` had room.
    pub(crate) fn post_with<P: Target<Raw>>(
        &mut self,
        depth: u32,
        target: P,
        post: impl FnOnce(Segments<'_>) -> bool,
    ) -> Result<(), PostError<P>> {
        match self.scatter(&target).map(post) {
            Ok(true) => Ok(()),
            Ok(false) => Err(PostError::new(PostErrorKind::Full { depth }, target)),
            Err(kind) => Err(PostError::new(kind, target)),
        }
    }
}
